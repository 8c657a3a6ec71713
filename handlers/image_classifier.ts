// An image in, its likeliest classes out. See docs/built-in-handlers.md.
import type { Declaration, Handler, HandlerContext } from '../src/core/handler.js'
import { flag } from '../src/formats/fields.js'
import { classifierSchema, loadClassifier } from './classes/classifier.js'
import { imageInputOf, type ModelKind } from './image/model-input.js'
import { imageReader, imageSchema } from './image/reader.js'
import { planTransform } from './image/transform.js'
import { requireSession } from './shared/session.js'
import { readSettings } from './shared/settings.js'

const schema = { ...imageSchema, ...classifierSchema, fastShrink: flag }

const kind: ModelKind = {
  handler: 'image_classifier',
  advice: 'Use the tensor handler, or one of your own.',
  threeAxes: 'NHW',
}

async function load(context: HandlerContext) {
  const settings = { topK: 5, fastShrink: false, ...readSettings(context, schema) }
  const input = imageInputOf(requireSession(context), settings.layout, kind)
  const reader = imageReader(input, planTransform(context, input, settings), settings)
  const classifier = await loadClassifier(context, settings, reader.samples)
  const declaration: Declaration = {
    outputs: [classifier.output],
    samples: reader.samples,
    settings: { ...reader.settings, ...classifier.settings },
  }
  return { declaration, reader, classifier }
}

let model: Awaited<ReturnType<typeof load>>

export default {
  async initialize(context) {
    model = await load(context)
  },
  declare: () => model.declaration,
  preprocess: (request) => model.reader.readEach(request),
  postprocess: (outputs) => model.classifier.classify(outputs),
} satisfies Handler
