// Shows which parts of an image a classifier relies on: it hides each in turn, and measures how
// far the probability of the model's answer drops. docs/handlers.md walks through it.
import type { Classifier, Handler, ImageProcessor, Pixels, Session } from 'ortserve/kit'
import { decodeImage, loadClassifier, loadImageProcessor, resizeImage } from 'ortserve/kit'

const grid = 4
const side = 256
const cell = side / grid

let processor: ImageProcessor
let classifier: Classifier

export default {
  async initialize(context) {
    processor = await loadImageProcessor(context)
    classifier = await loadClassifier(context, processor.samples)
  },

  // A list of inputs, which the server runs in batches.
  async preprocess({ bytes, state }, { session }) {
    const image = resizeImage(await decodeImage(bytes), { width: side, height: side })
    const outputs = await (session as Session).run(processor.toTensors(image))
    state.answer = [...classifier.classify(outputs)][0]
    return Array.from({ length: grid * grid }, (_, index) =>
      processor.toTensors(hide(image, index)),
    )
  },

  postprocess(outputs, { state }, _context, index = 0) {
    const [label, probability] = state.answer as [string, number]
    const drop = probability - (classifier.classify(outputs).get(label) ?? 0)
    return { label, ...placeOf(index), drop }
  },
} satisfies Handler

function placeOf(index: number) {
  return { row: Math.floor(index / grid), column: index % grid }
}

/** A copy of the image, with one cell painted white. */
function hide(image: Pixels, index: number): Pixels {
  const { row, column } = placeOf(index)
  const data = new Uint8Array(image.data)
  for (let y = row * cell; y < (row + 1) * cell; y++) {
    const start = (y * side + column * cell) * image.channels
    data.fill(255, start, start + cell * image.channels)
  }
  return { ...image, data }
}
