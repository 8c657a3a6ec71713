// An image in, the objects in it out. See docs/built-in-handlers.md.

import { type Axes, outputSize } from '../shared/image/geometry.js'
import { imageInputOf, type ModelKind, tryModel } from '../shared/image/model-input.js'
import { imageReader, imageSchema } from '../shared/image/reader.js'
import { planTransform } from '../shared/image/transform.js'
import { requireSession } from '../shared/session.js'
import { handlerFrom, readSettings } from '../shared/settings.js'
import { detectorSchema, loadDetector } from './detector.js'

const schema = { ...imageSchema, ...detectorSchema }

const kind: ModelKind = {
  handler: 'object_detector',
  advice:
    'Export a torchvision detector on one image: torch.onnx.export(model.eval(), ([image],), "model.onnx", input_names=["image"], dynamic_axes={"image": [1, 2]}, dynamo=False).',
  threeAxes: 'CHW',
}

/** An image that is not resized takes 12 bytes a pixel as a tensor, and the model copies that. */
const maxWholePixels = 25_000_000

export default handlerFrom(async (context) => {
  const session = requireSession(context)
  const settings = readSettings(context, schema)
  const input = imageInputOf(session, settings.layout, kind)
  // torchvision's detectors resize and normalise inside the model.
  const transform = planTransform(context, input, settings, {
    resize: input.size ? { ...input.size, fit: 'stretch' } : false,
    crop: false,
    mean: [0],
    std: [1],
  })
  const maxPixels = settings.maxPixels ?? maxWholePixels
  const wholeImages =
    transform.resize || transform.crop ? {} : { maxPixels, maxFreePixels: maxPixels }
  const reader = imageReader(input, transform, { ...settings, ...wholeImages })
  const [sample] = reader.samples
  const detector = loadDetector(context, settings, await tryModel(session, sample, kind), kind)

  return {
    declaration: {
      outputs: detector.outputs,
      // One sample turns default batching off: whole photographs seldom share a size, and are large.
      samples: detector.hasBatchAxis && !outputSize(transform) ? [sample] : reader.samples,
      settings: { ...reader.settings, ...detector.settings },
    },
    async preprocess(request) {
      const { tensors, axes } = await reader.read(request)
      request.state.axes = axes
      return tensors
    },
    postprocess: (outputs, { state }) => detector.detect(outputs, state.axes as Axes | undefined),
  }
})
