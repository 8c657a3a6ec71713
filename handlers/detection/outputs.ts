// Finds a detector's boxes, scores and labels among its outputs, by type and shape. Names only break
// ties: exporters number the outputs, and since SSD orders them unlike Faster R-CNN, the usual
// output_names list puts "labels" on its scores.
import type { Tensor, Tensors } from '../../src/core/tensor.js'
import { type Fields, text } from '../../src/formats/fields.js'
import type { ModelKind } from '../image/model-input.js'
import { describeTensor } from '../shared/session.js'

export const outputsSchema = { boxesOutput: text, scoresOutput: text, labelsOutput: text }

type Role = 'boxes' | 'scores' | 'labels'
type Test = (tensor: Tensor, name: string) => boolean

export function findOutputs(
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
