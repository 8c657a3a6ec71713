// An image in, each pixel's likeliest class out, as TorchServe's height x width x `[class, probability]`.

import type { Tensor } from '../../src/base/core/tensor.js'
import { flag, text } from '../../src/base/core/values.js'
import {
  activationAfter,
  activations,
  classifierSchema,
} from '../shared/classification/classifier.js'
import { readLabelMap } from '../shared/classification/labels.js'
import { imageInputOf, type ModelKind, runSample } from '../shared/image/model-input.js'
import { imageReader, imageSchema } from '../shared/image/reader.js'
import { planTransform } from '../shared/image/transform.js'
import {
  chooseOutput,
  floatValues,
  handlerFrom,
  readSettings,
  requireSession,
} from '../shared/loading.js'

const schema = {
  ...imageSchema,
  output: text,
  activation: classifierSchema.activation,
  fastShrink: flag,
}

const kind: ModelKind = {
  handler: 'image_segmenter',
  advice:
    'Export a torchvision segmenter with torch.onnx.export(model.eval(), (torch.rand(1, 3, 224, 224),), "model.onnx", input_names=["image"], dynamic_axes={"image": [0]}, dynamo=False).',
  threeAxisLayout: 'NHW',
}

/** About as fine as float32. More digits would double the size of the response. */
const precision = 1e7

export default handlerFrom(async (context) => {
  const session = requireSession(context)
  const settings = { fastShrink: false, ...readSettings(context, schema) }
  const input = imageInputOf(session, settings.layout, kind)
  const reader = imageReader(input, planTransform(context, input, settings), settings)
  const sample = await runSample(session, reader.samples[0], kind)
  const output = chooseOutput(session, settings.output, ['out', 'logits'])
  const classesLast = input.layout === 'NHWC'
  const dims = sample[output]?.dims ?? []
  const { classes, height, width } = sizesOf(dims, classesLast)
  if (dims.length !== 4 || dims[0] !== 1 || classes === 0 || height * width <= 1) {
    const expected = classesLast ? 'height, width, classes' : 'classes, height, width'
    throw new Error(
      `${kind.handler} needs scores of shape [1, ${expected}], but for a sample image the output ${output} has shape [${dims.join(', ')}]. Name another with the handler setting "output". Mask R-CNN needs object_detector. ${kind.advice}`,
    )
  }
  const pixels = mapPixels(sample[output], classesLast, (scores) => scores.slice()).flat()
  const activation =
    settings.activation ??
    activationAfter(session.activationOf(output), pixels) ??
    (classes === 1 ? 'sigmoid' : 'softmax')

  // The response has TorchServe's class indices, so a client looks their names up in the settings.
  const { names, source } = readLabelMap(context)
  const labels = { labels: source, classNames: Object.fromEntries(names) }

  return {
    declaration: {
      outputs: [output],
      samples: reader.samples,
      settings: { ...reader.settings, output, activation, classes, ...labels },
    },
    preprocess: (request) => reader.readEach(request),
    postprocess: (outputs) =>
      mapPixels(outputs[output], classesLast, (scores) => {
        const best = indexOfHighest(scores)
        const probability = activations[activation](scores)(scores[best] as number)
        if (Number.isNaN(probability)) throw new Error('The model gave NaN for this input.')
        return [best, Math.round(probability * precision) / precision]
      }),
  }
})

function sizesOf([, first = 0, second = 0, third = 0]: readonly number[], classesLast: boolean) {
  return classesLast
    ? { height: first, width: second, classes: third }
    : { classes: first, height: second, width: third }
}

/** Row by row. `read` must not keep the scores, since the next pixel's overwrite them. */
function mapPixels<Value>(
  tensor: Tensor | undefined,
  classesLast: boolean,
  read: (scores: Float64Array) => Value,
): Value[][] {
  const values = floatValues(tensor)
  const { classes, height, width } = sizesOf(tensor?.dims ?? [], classesLast)
  const [pixelStep, classStep] = classesLast ? [classes, 1] : [1, height * width]
  const scores = new Float64Array(classes)
  return Array.from({ length: height }, (_, y) =>
    Array.from({ length: width }, (_, x) => {
      let from = (y * width + x) * pixelStep
      for (let index = 0; index < classes; index++, from += classStep) {
        scores[index] = values[from] as number
      }
      return read(scores)
    }),
  )
}

/** The first, if several tie. */
function indexOfHighest(scores: Float64Array): number {
  let best = 0
  for (let index = 1; index < scores.length; index++) {
    if ((scores[index] as number) > (scores[best] as number)) best = index
  }
  return best
}
