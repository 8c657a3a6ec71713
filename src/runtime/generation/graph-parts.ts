// The pieces of an ONNX graph that a patch reads and writes.
import { bytesField, type Field, fieldsOf, numberField, renumber, textsIn } from './protobuf.js'

// Numbered as in onnx.proto.
export const model = { graph: 7 }
export const graph = { node: 1, input: 11, output: 12, valueInfo: 13, unused: 9 }
export const node = { input: 1, output: 2, operator: 4, attribute: 5, unused: 15 }
export const elementTypes = { float32: 1, int64: 7 }

export function nameOf(value: Field): string {
  return textsIn(value.bytes, 1)[0] ?? ''
}

export function makeNode(
  operator: string,
  inputs: string[],
  output: string,
  ...rest: Buffer[]
): Buffer {
  return bytesField(
    graph.node,
    ...inputs.map((name) => bytesField(node.input, name)),
    bytesField(node.output, output),
    bytesField(node.operator, operator),
    ...rest,
  )
}

/** Drops a node, and gives a copy of it that has another first input. */
export function rewired(original: Field, firstInput: string): Buffer {
  const inputs = [firstInput, ...textsIn(original.bytes, node.input).slice(1)]
  for (const it of fieldsOf(original.bytes)) if (it.number === node.input) renumber(it, node.unused)
  renumber(original, graph.unused)
  return bytesField(graph.node, ...inputs.map((it) => bytesField(node.input, it)), original.bytes)
}

/** Each of its axes may have any length. */
export function makeInput(name: string, elementType: number, rank: number): Buffer {
  const axes = Array.from({ length: rank }, (_, at) =>
    bytesField(1, bytesField(2, `${name}.${at}`)),
  )
  const type = bytesField(2, bytesField(1, numberField(1, elementType), bytesField(2, ...axes)))
  return bytesField(graph.input, bytesField(1, name), type)
}

export function holdsFloat32(value: Field): boolean {
  const within = (bytes: Buffer | undefined, number: number): Buffer | undefined =>
    bytes && fieldsOf(bytes).find((it) => it.number === number)?.bytes
  const mark = numberField(1, elementTypes.float32)
  return within(within(value.bytes, 2), 1)?.subarray(0, mark.length).equals(mark) === true
}
