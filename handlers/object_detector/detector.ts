// From a detector's outputs to TorchServe's `[{label: box, score}]`.

import type { HandlerContext } from '../../src/base/core/handler.js'
import type { Tensor, Tensors } from '../../src/base/core/tensor.js'
import { type Fields, fraction, text } from '../../src/base/formats/fields.js'
import { readSomeLabels } from '../shared/classes/labels.js'
import { type Axes, positionInImage } from '../shared/image/geometry.js'
import type { ModelKind } from '../shared/image/model-input.js'
import { describeTensor, floatValues } from '../shared/session.js'

// Finds a detector's boxes, scores and labels among its outputs, by type and shape. Names only break
// ties: exporters number the outputs, and since SSD orders them unlike Faster R-CNN, the usual
// output_names list puts "labels" on its scores.

const outputsSchema = { boxesOutput: text, scoresOutput: text, labelsOutput: text }

type Role = 'boxes' | 'scores' | 'labels'
type Test = (tensor: Tensor, name: string) => boolean

function findOutputs(
  sample: Tensors,
  settings: Fields<typeof outputsSchema>,
  { handler, advice }: ModelKind,
): Record<Role, string> {
  const outputs = Object.entries(sample)
  const taken = new Set<string>()

  function choose(role: Role, expected: string, ...tests: Test[]): string {
    const named = settings[`${role}Output`]
    const open = outputs.filter(([name]) =>
      named === undefined ? !taken.has(name) : name === named,
    )
    for (const fits of tests) {
      const names = open.filter(([name, tensor]) => fits(tensor, name)).map(([name]) => name)
      const chosen = names.find((name) => name.toLowerCase().includes(role)) ?? names[0]
      if (chosen === undefined) continue
      taken.add(chosen)
      return chosen
    }
    const given = outputs.map(([name, { type, dims }]) =>
      describeTensor({ name, type, shape: dims }),
    )
    const fault = `${handler} needs an output of ${role}, ${expected}. For a sample image, this model gives ${given.join(', ')}.`
    throw new Error(
      named === undefined
        ? `${fault} ${advice}`
        : `${fault} Correct the handler setting "${role}Output", which is ${named}.`,
    )
  }

  const boxes = choose('boxes', 'floats of shape [objects, 4] or [1, objects, 4]', holdsBoxes)
  const objects = sample[boxes]?.dims.slice(0, -1).join()
  const isPerObject = ({ dims }: Tensor): boolean => dims.join() === objects
  const holdsIntegers: Test = (tensor) => isPerObject(tensor) && tensor.type.includes('int')
  const holdsFloats: Test = (tensor) => isPerObject(tensor) && tensor.type.startsWith('float')
  // Only a name can tell labels that are floats from scores.
  const holdsFloatLabels: Test = (tensor, name) =>
    holdsFloats(tensor, name) &&
    (name === settings.labelsOutput ||
      (name !== settings.scoresOutput && /label|class(?!.?score)/i.test(name)))
  const labels = choose('labels', 'one integer for each box', holdsIntegers, holdsFloatLabels)
  return { boxes, labels, scores: choose('scores', 'one float for each box', holdsFloats) }
}

function holdsBoxes({ type, dims }: Tensor): boolean {
  const isOneImage = dims.length === 2 || (dims.length === 3 && dims[0] === 1)
  return type.startsWith('float') && isOneImage && dims.at(-1) === 4
}

export const detectorSchema = { threshold: fraction, ...outputsSchema }

type Detection = Record<string, number[] | number>

export function loadDetector(
  context: HandlerContext,
  settings: Fields<typeof detectorSchema>,
  sample: Tensors,
  kind: ModelKind,
) {
  const { threshold = 0.5 } = settings
  const names = findOutputs(sample, settings, kind)
  const labels = readSomeLabels(context)

  function labelOf(index: string): string {
    const label = labels.names.get(index) ?? index
    return label === 'score' ? `score (${index})` : label
  }

  return {
    outputs: Object.values(names),
    hasBatchAxis: sample[names.boxes]?.dims.length === 3,
    settings: {
      threshold,
      boxesOutput: names.boxes,
      scoresOutput: names.scores,
      labelsOutput: names.labels,
      labels: labels.source,
    },
    /** In the model's order. With `axes`, the boxes are taken back to the image's own pixels. */
    detect(outputs: Tensors, axes: Axes | undefined): Detection[] {
      const boxes = floatValues(outputs[names.boxes])
      const scores = floatValues(outputs[names.scores])
      const classes = classesIn(outputs[names.labels])
      if (boxes.length !== 4 * scores.length || classes.length !== scores.length) {
        throw new Error(
          `The model gave ${boxes.length / 4} boxes, ${scores.length} scores and ${classes.length} labels. Name the right outputs with the handler settings "boxesOutput", "scoresOutput" and "labelsOutput".`,
        )
      }
      const found: Detection[] = []
      for (const [at, score] of scores.entries()) {
        // In float32, as PyTorch compares: there, a score of 0.7 is a little below the number 0.7.
        if (!(Math.fround(score) >= Math.fround(threshold))) continue
        const box = Array.from(boxes.subarray(4 * at, 4 * at + 4), (position, side) =>
          axes ? positionInImage(position, side % 2 ? axes.vertical : axes.horizontal) : position,
        )
        found.push({ [labelOf(String(classes[at]))]: box, score })
      }
      return found
    },
  }
}

function classesIn(tensor: Tensor | undefined): ArrayLike<unknown> {
  return tensor?.type.includes('int') ? tensor.data : floatValues(tensor)
}
