// An exported graph takes only a mask of whole columns. This gives it one with a row for each token.
import { elementTypes } from '../../artifacts/onnx/graph.js'
import {
  type Field,
  type GraphNode,
  holdsFloat32,
  makeInput,
  makeNode,
  nameOf,
  rewired,
} from '../../artifacts/onnx/graph-edit.js'

/** Added to every layer's attention scores: [new tokens, all tokens], or [1, 1] for none. */
export const biasInput = 'ortserve.bias'

/** These may stand between attention's softmax and its product with the values. */
const passing = ['Cast', 'Identity', 'IsNaN', 'Where']

/** Nothing, for a graph whose attention is fused, in a branch, or not in float32. */
export function biasAttention(
  nodes: readonly GraphNode[],
  inputs: ReadonlyMap<string, Field>,
): Buffer[] {
  const cache = [...inputs.values()].find((it) => nameOf(it).startsWith('past_key_values'))
  if (cache === undefined || !holdsFloat32(cache) || !inputs.has('position_ids')) return []
  // The softmax that chooses among experts does not.
  const weighsValues = (value: string): boolean =>
    nodes.some(
      ({ operator, inputs, output }) =>
        inputs.includes(value) &&
        (operator === 'MatMul' || (passing.includes(operator) && weighsValues(output))),
    )
  const softmaxes = nodes.filter((it) => it.operator === 'Softmax' && weighsValues(it.output))
  if (softmaxes.length === 0) return []
  const edits = softmaxes.flatMap(({ field, inputs: [scores = ''], output }) => [
    makeNode('Add', [scores, biasInput], `${output}.biased`),
    rewired(field, `${output}.biased`),
  ])
  return [makeInput(biasInput, elementTypes.float32, 2), ...edits]
}
