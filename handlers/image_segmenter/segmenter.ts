// From each pixel's class scores to TorchServe's height x width x `[class, probability]`.
import type { Session } from '../../src/base/core/handler.js'
import type { Tensor, Tensors } from '../../src/base/core/tensor.js'
import type { Fields } from '../../src/base/formats/fields.js'
import { activationAfter, activations, classifierSchema } from '../shared/classes/classifier.js'
import type { Layout, ModelKind } from '../shared/image/model-input.js'
import { chooseOutput, floatValues } from '../shared/session.js'

const { output, activation } = classifierSchema
export const segmenterSchema = { output, activation }

/** About as fine as float32. More digits would double the size of the answer. */
const precision = 1e7

export function loadSegmenter(
  session: Session,
  settings: Fields<typeof segmenterSchema> & { readonly layout: Layout },
  sample: Tensors,
  { handler, advice }: ModelKind,
) {
  const output = chooseOutput(session, settings.output, ['out', 'logits'])
  const classesLast = settings.layout === 'NHWC'
  const dims = sample[output]?.dims ?? []
  const { classes, height, width } = sizesOf(dims, classesLast)
  if (dims.length !== 4 || dims[0] !== 1 || classes === 0 || height * width <= 1) {
    const expected = classesLast ? 'height, width, classes' : 'classes, height, width'
    throw new Error(
      `${handler} needs scores of shape [1, ${expected}], but for a sample image the output ${output} has shape [${dims.join(', ')}]. Name another with the handler setting "output". Mask R-CNN needs object_detector. ${advice}`,
    )
  }
  const pixels = mapPixels(sample[output], classesLast, (scores) => scores.slice()).flat()
  const activation =
    settings.activation ??
    activationAfter(session.activationOf(output), pixels) ??
    (classes === 1 ? 'sigmoid' : 'softmax')

  return {
    output,
    settings: { output, activation, classes },
    segment: (outputs: Tensors): [index: number, probability: number][][] =>
      mapPixels(outputs[output], classesLast, (scores) => {
        const best = indexOfHighest(scores)
        const probability = activations[activation](scores)(scores[best] as number)
        if (Number.isNaN(probability)) throw new Error('The model gave NaN for this input.')
        return [best, Math.round(probability * precision) / precision]
      }),
  }
}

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
