// What the image handlers share: from a request to the model's input tensor.
import { Float16Array } from '@petamoriken/float16'
import pLimit from 'p-limit'
import { badRequest } from '../../../src/base/core/errors.js'
import type { HandlerRequest } from '../../../src/base/core/handler.js'
import type { TensorInputs } from '../../../src/base/core/tensor.js'
import { count, flag, oneOf } from '../../../src/base/core/values.js'
import type { Fields } from '../../../src/base/formats/fields.js'
import { decodeImage } from './decode.js'
import { type Axes, axesOf, outputSize, type Pixels, type Size, square } from './geometry.js'
import { letterbox } from './letterbox.js'
import { dimsOf, type ImageInput, layouts } from './model-input.js'
import { type ImagePayload, imagesIn, listToTensor } from './request.js'
import { resample } from './resample.js'
import { type Transform, transformSchema } from './transform.js'

export const imageSchema = {
  ...transformSchema,
  layout: oneOf(...layouts),
  maxPixels: count,
  autoOrient: flag,
}

interface ReaderOptions extends Fields<typeof imageSchema> {
  readonly fastShrink?: boolean
  /** Limits the tensor where its size follows the image's. */
  readonly maxTensorPixels?: number
  /** The size of the sample images, where the model takes any. */
  readonly sampleSize?: Size
}

interface ReadImage {
  readonly tensors: TensorInputs
  /** How the image was resized and cropped. Undefined if the request held the tensor itself. */
  readonly axes: Axes | undefined
}

export function imageReader(input: ImageInput, transform: Transform, options: ReaderOptions) {
  const { maxPixels = 64_000_000, maxTensorPixels = 2048 * 2048 } = options
  const { autoOrient = true, fastShrink } = options
  const { resize } = transform
  // At twice the final size, most of the filtering is still done with the model's own kernel.
  const shrinkTo =
    fastShrink && resize ? { height: 2 * resize.height, width: 2 * resize.width } : undefined
  const decodeOptions = { maxPixels, autoOrient, shrinkTo }
  const toTensor = tensorMaker(input, transform)
  function prepare(image: Pixels, pixelLimit = maxTensorPixels): ReadImage {
    const axes = axesOf(image, transform, pixelLimit)
    return { tensors: toTensor(image, axes), axes }
  }
  const sampleSize = outputSize(transform) ?? input.size ?? options.sampleSize ?? square(224)
  const sample = (slope: number, brightest: number): TensorInputs =>
    prepare(stripes(sampleSize, slope, brightest), Number.POSITIVE_INFINITY).tensors

  // Two images at a time, so that one is decoded while the other is resized. A whole batch of
  // decoded photographs could take gigabytes.
  const limit = pLimit(2)
  async function readOne(given: Exclude<ImagePayload, { images: unknown }>): Promise<ReadImage> {
    if ('tensor' in given) return { tensors: listToTensor(given.tensor, input), axes: undefined }
    return limit(async () => prepare(await decodeImage(given.image, decodeOptions)))
  }
  return {
    settings: { ...transform, layout: input.layout, maxPixels, autoOrient, fastShrink },
    prepare,
    samples: [sample(1, 255), sample(37, 96)] as const,
    async read(request: HandlerRequest, given = imagesIn(request)): Promise<ReadImage> {
      if (!('images' in given)) return readOne(given)
      const [name] = Object.entries(request.fields).find(([, it]) => Array.isArray(it)) ?? []
      const list = name === undefined ? 'The list' : `The field "${name}"`
      throw badRequest(
        `${list} has ${given.images.length} images, but this model takes one image in a request, with no list.`,
      )
    },
    /** As `read`, but a list of images gives a list. */
    async readEach(
      request: HandlerRequest,
      given = imagesIn(request),
    ): Promise<TensorInputs | TensorInputs[]> {
      if (!('images' in given)) return (await readOne(given)).tensors
      const all = await Promise.all(given.images.map((image) => readOne({ image })))
      return all.map(({ tensors }) => tensors)
    },
  }
}

function stripes({ height, width }: Size, slope: number, brightest: number): Pixels {
  const data = new Uint8Array(height * width * 3).map((_, index) => (index * slope) % brightest)
  return { height, width, channels: 3, data }
}

const arrays = {
  float32: Float32Array,
  float16: Uint16Array,
  float64: Float64Array,
  uint8: Uint8Array,
  int8: Int8Array,
  int32: Int32Array,
}

/** Gives the function that applies `transform` to decoded pixels. */
function tensorMaker(
  input: ImageInput,
  transform: Transform,
): (image: Pixels, axes: Axes) => TensorInputs {
  const { name, type, layout } = input
  const { channels, channelOrder, interpolation, resize, resizeBackend } = transform
  const tables = Array.from({ length: channels }, (_, channel) =>
    valueTable(type, transform, channel),
  )

  return (image, { horizontal, vertical }) => {
    const source = channels === 1 ? toGrey(image) : image
    const kept =
      resize && resize.fit === 'letterbox'
        ? letterbox(source, horizontal, vertical)
        : resample(source, horizontal, vertical, interpolation, resizeBackend)
    const { data: pixels, channels: pixelStep } = kept
    const area = kept.width * kept.height
    const data = new arrays[type](area * channels)
    const step = layout === 'NHWC' ? channels : 1
    for (const [channel, table] of tables.entries()) {
      // A grey image feeds its one channel to all three.
      let from = (channelOrder === 'BGR' ? 2 - channel : channel) % pixelStep
      let to = layout === 'NHWC' ? channel : channel * area
      for (; from < pixels.length; from += pixelStep, to += step) {
        data[to] = table[pixels[from] as number] as number
      }
    }
    return { [name]: { type, data, dims: dimsOf(layout, channels, kept) } }
  }
}

/** The model's element for each of a channel's 256 levels. */
function valueTable(type: ImageInput['type'], { scale, mean, std }: Transform, channel: number) {
  const values = Array.from(
    { length: 256 },
    (_, level) => (level * scale - (mean[channel] as number)) / (std[channel] as number),
  )
  if (type === 'float16') return new Uint16Array(new Float16Array(values).buffer)
  if (type.startsWith('float')) return new arrays[type](values)
  const table = new arrays[type](values.map(Math.round))
  if (values.every((value, level) => Math.round(value) === table[level])) return table
  throw new Error(`The scale, mean and std give values that do not fit the model's ${type} input.`)
}

/** ITU-R 601 luma of the encoded values, like Pillow's mode L. libvips would use linear light. */
function toGrey(image: Pixels): Pixels {
  if (image.channels === 1) return image
  const { data: rgb } = image
  const data = new Uint8Array(rgb.length / 3)
  for (let from = 0, to = 0; to < data.length; from += 3, to++) {
    const luma =
      (rgb[from] as number) * 19595 +
      (rgb[from + 1] as number) * 38470 +
      (rgb[from + 2] as number) * 7471
    data[to] = (luma + 0x8000) >> 16
  }
  return { ...image, channels: 1, data }
}
