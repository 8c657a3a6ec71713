// The CPU fails a run with an index outside its table, but a GPU makes up a row: CUDA's is zeros.
// So each lookup is repeated in an empty table of strings, which only the CPU can hold.

import { elementTypes } from './graph.js'
import {
  attribute,
  bytesField,
  type Field,
  fieldsOf,
  graph,
  makeNode,
  nameOf,
  nested,
  node,
  tensor,
  textsIn,
  valueAttribute,
  within,
} from './graph-edit.js'

/** By operator: its attribute for the axis, and the positions of each table and its indices. */
const lookups = new Map<string, [axis: string, ...pairs: [table: number, indices: number][]]>([
  ['Gather', ['axis', [0, 1]]],
  ['GatherElements', ['axis', [0, 1]]],
  ['ScatterElements', ['axis', [0, 1]]],
  ['com.microsoft.GatherBlockQuantized', ['gather_axis', [0, 1]]],
  ['com.microsoft.EmbedLayerNormalization', ['', [2, 0], [4, 1], [3, 8]]],
])

type Kind = 'model' | 'function' | 'graph' | 'node' | 'attribute'

/** The fields through which each kind of message holds nodes, numbered as in onnx.proto. */
const partsOf: Record<Kind, Partial<Record<number, Kind>>> = {
  model: { 7: 'graph', 25: 'function' },
  function: { 7: 'node' },
  graph: { 1: 'node' },
  node: { 5: 'attribute' },
  attribute: { 6: 'graph' },
}

interface Scope {
  readonly weights: ReadonlyMap<string | undefined, Buffer>
  /** The outputs of Shape, in which the runtime looks up on the CPU anyway. */
  readonly shapes: Set<string | undefined>
  newName(): string
}

/** A copy of the model with the checks, or undefined if it has no lookup. */
export function withIndexChecks(bytes: Buffer): Buffer | undefined {
  let count = 0
  const newName = (): string => `ortserve.check.${count++}`
  const pieces = rewrite(bytes, 'model', { weights: new Map(), shapes: new Set(), newName })
  return count === 0 ? undefined : Buffer.concat(pieces)
}

function rewrite(message: Buffer, kind: Kind, outer: Scope): Buffer[] {
  const fields = fieldsOf(message)
  const scope =
    kind === 'graph' || kind === 'function' ? enter(outer, kind === 'graph' ? fields : []) : outer
  return fields.flatMap((field) => {
    const inner = partsOf[kind][field.number]
    if (inner === undefined) return [field.whole]
    const checks = inner === 'node' ? checksFor(field.bytes, scope) : []
    const added = checks.map((it) => bytesField(field.number, it))
    return [...added, ...nested(field.number, rewrite(field.bytes, inner, scope))]
  })
}

function enter(outer: Scope, fields: readonly Field[]): Scope {
  const weights = new Map(outer.weights)
  for (const { number, bytes } of fields)
    if (number === graph.initializer) weights.set(textsIn(bytes, tensor.name)[0], bytes)
  // An input hides a weight of its name.
  for (const field of fields) if (field.number === graph.input) weights.delete(nameOf(field))
  return { ...outer, weights, shapes: new Set() }
}

function checksFor(bytes: Buffer, { weights, shapes, newName }: Scope): Buffer[] {
  const domain = textsIn(bytes, node.domain).filter((it) => it !== '' && it !== 'ai.onnx')
  const operator = [...domain, ...textsIn(bytes, node.operator)].join('.')
  if (operator === 'Shape') shapes.add(textsIn(bytes, node.output)[0])
  const [axisName, ...pairs] = lookups.get(operator) ?? []
  if (axisName === undefined) return []
  const inputs = textsIn(bytes, node.input)
  const given = fieldsOf(bytes).find(
    (it) => it.number === node.attribute && nameOf(it) === axisName,
  )
  // A function that takes the axis from its caller has none to read.
  if (within(given?.bytes, attribute.reference) !== undefined) return []
  const axis = within(given?.bytes, attribute.integer) ?? Buffer.of(0)

  const nodes: Buffer[] = []
  function add(type: string, from: string[], ...rest: Buffer[]): string {
    const output = newName()
    nodes.push(...fieldsOf(makeNode(type, from, output, ...rest)).map((it) => it.bytes))
    return output
  }
  function integers(encoded: readonly Buffer[]): string {
    // Only the last byte of a number is below 128.
    const count = Buffer.concat(encoded).filter((it) => it < 128).length
    const data = bytesField(tensor.integers, ...encoded)
    return add('Constant', [], valueAttribute(elementTypes.int64, [count], data))
  }
  for (const pair of pairs) {
    const [table, indices] = pair.map((at) => inputs[at])
    // The server's own inputs need no check.
    if (!table || !indices || shapes.has(table) || indices.startsWith('ortserve.')) continue
    // Before opset 21, Shape rejects a table of 4-bit weights.
    const weight = weights.get(table)
    const dims = weight && fieldsOf(weight).filter((it) => it.number === tensor.dims)
    const shape = dims ? integers(dims.map((it) => it.bytes)) : add('Shape', [table])
    const emptyRow = add('Constant', [], valueAttribute(elementTypes.string, [1, 0]))
    const repeats = add('Gather', [shape, integers([axis, axis])])
    add('Gather', [add('Tile', [emptyRow, repeats]), indices])
  }
  return nodes
}
