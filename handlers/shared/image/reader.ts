// The half that the image handlers share: from a request to the model's input.

import { badRequest } from '../../../src/base/core/errors.js'
import type { HandlerRequest } from '../../../src/base/core/handler.js'
import type { TensorInputs } from '../../../src/base/core/tensor.js'
import { count, type Fields, flag, oneOf } from '../../../src/base/formats/fields.js'
import { decodeImage } from './decode.js'
import { type Axes, axesOf, outputSize, type Pixels, type Size, square } from './geometry.js'
import { type Given, imagesIn, listToTensor } from './input.js'
import { type ImageInput, layouts } from './model-input.js'
import { tensorMaker } from './to-tensor.js'
import { type Transform, transformSchema } from './transform.js'

export const imageSchema = {
  ...transformSchema,
  layout: oneOf(...layouts),
  maxPixels: count,
  autoOrient: flag,
}

interface ReaderOptions extends Fields<typeof imageSchema> {
  readonly fastShrink?: boolean
  /** Bounds the tensor where its size follows the image's. */
  readonly maxFreePixels?: number
}

export interface ReadImage {
  readonly tensors: TensorInputs
  /** How the image was resized and cropped. Undefined if the request held the tensor itself. */
  readonly axes: Axes | undefined
}

export function imageReader(input: ImageInput, transform: Transform, options: ReaderOptions) {
  const { maxPixels = 64_000_000, maxFreePixels = 2048 * 2048 } = options
  const { autoOrient = true, fastShrink } = options
  const { resize } = transform
  // At twice the final size, most of the filtering is still done with the model's own kernel.
  const shrinkTo =
    fastShrink && resize ? { height: 2 * resize.height, width: 2 * resize.width } : undefined
  const toTensor = tensorMaker(input, transform)
  function prepare(image: Pixels, mostPixels = maxFreePixels): ReadImage {
    const axes = axesOf(image, transform, mostPixels)
    return { tensors: toTensor(image, axes), axes }
  }
  const sampleSize = outputSize(transform) ?? input.size ?? square(224)
  const sample = (slope: number, brightest: number): TensorInputs =>
    prepare(stripes(sampleSize, slope, brightest), Number.POSITIVE_INFINITY).tensors

  // Two images at a time, so that one is decoded while the other is resized. A whole batch of
  // decoded photographs could take gigabytes.
  const lanes = [Promise.resolve(), Promise.resolve()]
  async function readOne(given: Exclude<Given, { images: unknown }>): Promise<ReadImage> {
    if ('tensor' in given) return { tensors: listToTensor(given.tensor, input), axes: undefined }
    const prepared = Promise.resolve(lanes.shift())
      .then(() => decodeImage(given.image, { maxPixels, autoOrient, shrinkTo }))
      .then(prepare)
    lanes.push(prepared.then(forget, forget))
    return prepared
  }
  return {
    settings: { ...transform, layout: input.layout, maxPixels, autoOrient, fastShrink },
    samples: [sample(1, 255), sample(37, 96)] as const,
    async read(request: HandlerRequest): Promise<ReadImage> {
      const given = imagesIn(request)
      if (!('images' in given)) return readOne(given)
      const [name] = Object.entries(request.fields).find(([, it]) => Array.isArray(it)) ?? []
      const list = name === undefined ? 'The list' : `The field "${name}"`
      throw badRequest(
        `${list} has ${given.images.length} images, but this model takes one image in a request, with no list.`,
      )
    },
    /** As `read`, but a list of images gives a list. */
    async readEach(request: HandlerRequest): Promise<TensorInputs | TensorInputs[]> {
      const given = imagesIn(request)
      if (!('images' in given)) return (await readOne(given)).tensors
      const all = await Promise.all(given.images.map((image) => readOne({ image })))
      return all.map(({ tensors }) => tensors)
    },
  }
}

function forget(): void {}

function stripes({ height, width }: Size, slope: number, brightest: number): Pixels {
  const data = new Uint8Array(height * width * 3).map((_, index) => (index * slope) % brightest)
  return { height, width, channels: 3, data }
}
