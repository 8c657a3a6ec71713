// An image in, its likeliest classes out. See docs/built-in-handlers.md.
import type { Declaration, Handler, HandlerContext, HandlerRequest } from '../src/core/handler.js'
import type { TensorInputs } from '../src/core/tensor.js'
import { classifierSchema, loadClassifier } from './classes/classifier.js'
import { decodeImage } from './image/decode.js'
import { outputSize, square } from './image/geometry.js'
import { imageIn, listToTensor } from './image/input.js'
import { imageInputOf, layouts } from './image/model-input.js'
import type { Pixels, Size } from './image/pixels.js'
import { tensorMaker } from './image/to-tensor.js'
import { planTransform, transformSchema } from './image/transform.js'
import { count, flag, oneOf } from './shared/fields.js'
import { requireSession } from './shared/session.js'
import { readSettings } from './shared/settings.js'

const schema = {
  ...transformSchema,
  ...classifierSchema,
  layout: oneOf(...layouts),
  maxPixels: count,
  fastShrink: flag,
}

async function load(context: HandlerContext) {
  const settings = { topK: 5, maxPixels: 64_000_000, ...readSettings(context, schema) }
  const { maxPixels, fastShrink = false } = settings
  const input = imageInputOf(requireSession(context), settings.layout)
  const transform = planTransform(context, input, settings)
  const { resize } = transform
  // At twice the final size, most of the filtering is still done with the model's own kernel.
  const shrinkTo =
    fastShrink && resize ? { height: 2 * resize.height, width: 2 * resize.width } : undefined
  const toTensor = tensorMaker(input, transform)
  const sampleSize = outputSize(transform) ?? input.size ?? square(224)
  const samples = [stripes(sampleSize, 1, 255), stripes(sampleSize, 37, 96)].map(toTensor)
  const classifier = await loadClassifier(context, settings, samples)

  // Two images at a time, so that one is decoded while the other is resized. A whole batch of
  // decoded photographs could take gigabytes.
  const lanes = [Promise.resolve(), Promise.resolve()]
  function prepare(request: HandlerRequest): TensorInputs | Promise<TensorInputs> {
    const image = imageIn(request)
    if (Array.isArray(image)) return listToTensor(image, input)
    const tensors = Promise.resolve(lanes.shift())
      .then(() => decodeImage(image, { maxPixels, shrinkTo }))
      .then(toTensor)
    lanes.push(tensors.then(forget, forget))
    return tensors
  }

  const declaration: Declaration = {
    outputs: [classifier.output],
    samples,
    settings: { ...transform, layout: input.layout, maxPixels, fastShrink, ...classifier.settings },
  }
  return { declaration, prepare, classifier }
}

function forget(): void {}

function stripes({ height, width }: Size, slope: number, brightest: number): Pixels {
  const data = new Uint8Array(height * width * 3).map((_, index) => (index * slope) % brightest)
  return { height, width, channels: 3, data }
}

let model: Awaited<ReturnType<typeof load>>

export default {
  async initialize(context) {
    model = await load(context)
  },
  declare: () => model.declaration,
  preprocess: (request) => model.prepare(request),
  postprocess: (outputs) => model.classifier.classify(outputs),
} satisfies Handler
