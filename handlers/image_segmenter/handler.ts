// An image in, each pixel's likeliest class out. See docs/built-in-handlers.md.
import { flag } from '../../src/base/formats/fields.js'
import { readSomeLabels } from '../shared/classes/labels.js'
import { imageInputOf, type ModelKind, tryModel } from '../shared/image/model-input.js'
import { imageReader, imageSchema } from '../shared/image/reader.js'
import { planTransform } from '../shared/image/transform.js'
import { requireSession } from '../shared/session.js'
import { handlerFrom, readSettings } from '../shared/settings.js'
import { loadSegmenter, segmenterSchema } from './segmenter.js'

const schema = { ...imageSchema, ...segmenterSchema, fastShrink: flag }

const kind: ModelKind = {
  handler: 'image_segmenter',
  advice:
    'Export a torchvision segmenter with torch.onnx.export(model.eval(), (torch.rand(1, 3, 224, 224),), "model.onnx", input_names=["image"], dynamic_axes={"image": [0]}, dynamo=False).',
  threeAxes: 'NHW',
}

export default handlerFrom(async (context) => {
  const session = requireSession(context)
  const settings = { fastShrink: false, ...readSettings(context, schema) }
  const input = imageInputOf(session, settings.layout, kind)
  const reader = imageReader(input, planTransform(context, input, settings), settings)
  const sample = await tryModel(session, reader.samples[0], kind)
  const segmenter = loadSegmenter(session, { ...settings, layout: input.layout }, sample, kind)
  // The answer has TorchServe's class indices, so a client looks their names up here.
  const { names, source } = readSomeLabels(context)
  const labels = { labels: source, classNames: Object.fromEntries(names) }
  return {
    declaration: {
      outputs: [segmenter.output],
      samples: reader.samples,
      settings: { ...reader.settings, ...segmenter.settings, ...labels },
    },
    preprocess: (request) => reader.readEach(request),
    postprocess: (outputs) => segmenter.segment(outputs),
  }
})
