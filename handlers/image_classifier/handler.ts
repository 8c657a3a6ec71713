// An image in, its likeliest classes out. See docs/image-handlers.md.

import { flag } from '../../src/base/core/values.js'
import { classifierSchema, loadClassifier } from '../shared/classification/classifier.js'
import { imageInputOf, type ModelKind } from '../shared/image/model-input.js'
import { imageReader, imageSchema } from '../shared/image/reader.js'
import { explainMissingProcessor, planTransform } from '../shared/image/transform.js'
import { handlerFrom, readSettings, requireSession } from '../shared/loading.js'
import { takeRouteOptions } from '../shared/route-options.js'

const schema = { ...imageSchema, ...classifierSchema, fastShrink: flag }

const kind: ModelKind = {
  handler: 'image_classifier',
  advice: 'Use the tensor handler, or one of your own.',
  threeAxisLayout: 'NHW',
}

export default handlerFrom(async (context) => {
  const settings = { topK: 5, fastShrink: false, ...readSettings(context, schema) }
  const input = imageInputOf(requireSession(context), settings.layout, kind)
  const problem = explainMissingProcessor(context, settings)
  if (problem) context.logger.warn(`${problem} Until then, its results may be wrong.`)
  const reader = imageReader(input, planTransform(context, input, settings), settings)
  const classifier = await loadClassifier(context, settings, reader.samples)
  return {
    declaration: {
      outputs: [classifier.output],
      samples: reader.samples,
      settings: { ...reader.settings, ...classifier.settings },
    },
    preprocess(request) {
      takeRouteOptions(request)
      return reader.readEach(request)
    },
    postprocess: (outputs, request) => classifier.classify(outputs, takeRouteOptions(request)),
  }
})
