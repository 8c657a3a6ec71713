// An image in, its objects out. See docs/image-handlers.md.

import type { HandlerContext } from '../../src/base/core/handler.js'
import { fraction } from '../../src/base/core/values.js'
import { type Axes, outputSize, wholeAxes } from '../shared/image/geometry.js'
import { sizeOf } from '../shared/image/model-input.js'
import { requestReader } from '../shared/image/request.js'
import { handlerFrom, readSettings, requireSession } from '../shared/loading.js'
import { type Detector, type Settings, schema } from './detector.js'
import { isDetr, loadDetr } from './detr.js'
import { givesLabels, loadTorchvision } from './torchvision.js'
import { isYolo, loadYolo } from './yolo.js'

const readRequest = requestReader({ threshold: fraction })

export default handlerFrom(async (context) => {
  const settings = readSettings(context, schema)
  const detector = await loadDetector(context, settings)
  const { input, reader, outputs, complete = (image) => image } = detector
  const threshold = settings.threshold ?? detector.threshold

  return {
    declaration: {
      outputs,
      samples: reader.samples.map(complete),
      // A run of 32 photographs of one size would take gigabytes.
      ...(!outputSize(reader.settings) && { runsAlone: 'its images are large and vary in size' }),
      settings: { ...reader.settings, threshold, ...detector.settings },
    },
    async preprocess(request) {
      const { given, parameters } = readRequest(request)
      request.state.threshold = parameters.threshold ?? threshold
      const { tensors, axes } = await reader.read(request, given)
      request.state.axes = axes ?? wholeAxes(sizeOf(input.layout, tensors[input.name]?.dims ?? []))
      return complete(tensors)
    },
    postprocess: (results, { state }) =>
      detector.detect(results, state.axes as Axes, state.threshold as number),
  }
})

function loadDetector(context: HandlerContext, settings: Settings): Promise<Detector> {
  const session = requireSession(context)
  if (givesLabels(session, settings)) return loadTorchvision(context, settings)
  if (isDetr(session)) return loadDetr(context, settings)
  // What fits no family is refused with the outputs that it lacks.
  return (isYolo(session) ? loadYolo : loadTorchvision)(context, settings)
}
