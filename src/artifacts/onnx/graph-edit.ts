// Edits an ONNX graph in its protobuf bytes, without copying its weights.
import { readFile } from 'node:fs/promises'
import { elementTypes } from './graph.js'

// Numbered as in onnx.proto.
export const model = { graph: 7 }
export const graph = { node: 1, initializer: 5, input: 11, output: 12, valueInfo: 13, unused: 9 }
export const node = { input: 1, output: 2, operator: 4, attribute: 5, unused: 15 }
const tensor = { dims: 1, type: 2, name: 8, rawData: 9 }
const attributeTensor = 5

const wireType = { varint: 0, fixed64: 1, delimited: 2 }

/** A length-delimited field, as a view of the message's bytes. */
export interface Field {
  readonly number: number
  /** The byte that holds the tag, if the number is below 16. */
  readonly tag: Buffer
  readonly bytes: Buffer
}

/** A node as it was before any edit. */
export interface GraphNode {
  readonly field: Field
  readonly operator: string
  readonly inputs: readonly string[]
  readonly outputs: readonly string[]
  readonly output: string
}

/** Of a whole model's bytes. Its graph may come in several parts. */
export function graphFieldsOf(bytes: Buffer): Field[] {
  return fieldsOf(bytes)
    .filter((it) => it.number === model.graph)
    .flatMap((it) => fieldsOf(it.bytes))
}

export function nodesOf(fields: readonly Field[]): GraphNode[] {
  return fields
    .filter((it) => it.number === graph.node)
    .map((field) => {
      const inputs = textsIn(field.bytes, node.input)
      const outputs = textsIn(field.bytes, node.output)
      const operator = textsIn(field.bytes, node.operator)[0] ?? ''
      return { field, operator, inputs, outputs, output: outputs[0] ?? '' }
    })
}

/** The graph's short int64 constants, by name. */
export function integersOf(
  fields: readonly Field[],
  nodes: readonly GraphNode[],
): Map<string, number[]> {
  const found = new Map<string, number[]>()
  function add(name: string, bytes: Buffer | undefined): void {
    const raw = within(bytes, tensor.rawData)
    if (raw === undefined || raw.length > 64 || raw.length % 8 !== 0) return
    const values = Array.from({ length: raw.length / 8 }, (_, at) => raw.readBigInt64LE(at * 8))
    found.set(name, values.map(Number))
  }
  for (const { number, bytes } of fields) {
    if (number === graph.initializer) add(textsIn(bytes, tensor.name)[0] ?? '', bytes)
  }
  for (const { operator, output, field } of nodes) {
    if (operator !== 'Constant') continue
    add(output, within(within(field.bytes, node.attribute), attributeTensor))
  }
  return found
}

export function makeIntegers(name: string, values: readonly number[]): Buffer {
  return bytesField(
    graph.initializer,
    numberField(tensor.dims, values.length),
    numberField(tensor.type, elementTypes.int64),
    bytesField(tensor.name, name),
    bytesField(tensor.rawData, Buffer.from(BigInt64Array.from(values, BigInt).buffer)),
  )
}

export function axisAttribute(axis: number): Buffer {
  const isInteger = numberField(20, 2)
  return bytesField(node.attribute, bytesField(1, 'axis'), numberField(3, axis), isInteger)
}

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
  const mark = numberField(1, elementTypes.float32)
  return within(within(value.bytes, 2), 1)?.subarray(0, mark.length).equals(mark) === true
}

function within(bytes: Buffer | undefined, number: number): Buffer | undefined {
  return bytes && fieldsOf(bytes).find((it) => it.number === number)?.bytes
}

export function fieldsOf(message: Buffer): Field[] {
  const fields: Field[] = []
  let position = 0
  const varint = (): number => {
    for (let [value, scale] = [0, 1]; ; scale *= 128) {
      const byte = message.readUInt8(position++)
      value += (byte & 0x7f) * scale
      if (byte < 0x80) return value
    }
  }
  while (position < message.length) {
    const tag = message.subarray(position, position + 1)
    const key = varint()
    const type = key % 8
    if (type === wireType.varint) {
      varint()
    } else if (type === wireType.delimited) {
      const length = varint()
      const bytes = message.subarray(position, position + length)
      fields.push({ number: Math.floor(key / 8), tag, bytes })
      position += length
    } else {
      position += type === wireType.fixed64 ? 8 : 4
    }
  }
  return fields
}

function textsIn(message: Buffer, number: number): string[] {
  return fieldsOf(message).flatMap((it) => (it.number === number ? [it.bytes.toString()] : []))
}

/** Gives a field another number, in place. Both must be below 16. */
export function renumber({ tag }: Field, number: number): void {
  tag.writeUInt8(number * 8 + wireType.delimited)
}

function numberField(number: number, value: number): Buffer {
  return Buffer.from([...varintOf(number * 8), ...varintOf(value)])
}

export function bytesField(number: number, ...parts: readonly (Buffer | string)[]): Buffer {
  const bytes = Buffer.concat(parts.map((it) => (typeof it === 'string' ? Buffer.from(it) : it)))
  const head = [...varintOf(number * 8 + wireType.delimited), ...varintOf(bytes.length)]
  return Buffer.concat([Buffer.from(head), bytes])
}

function varintOf(value: number): number[] {
  return value < 128 ? [value] : [(value % 128) + 128, ...varintOf(Math.floor(value / 128))]
}

/** The model, with each ZipMap output as the tensor that went in: a column for each class. */
export async function withoutZipMap(path: string): Promise<Buffer> {
  const bytes = await readFile(path)
  const fields = graphFieldsOf(bytes)
  const replaced = new Set<string>()
  const additions: Buffer[] = []
  for (const { field, operator, inputs, output } of nodesOf(fields)) {
    const isRenaming = operator === 'Identity' && replaced.has(inputs[0] ?? '')
    if (operator === 'ZipMap' || isRenaming) replaced.add(output)
    if (operator !== 'ZipMap') continue
    renumber(field, graph.unused)
    additions.push(makeNode('Identity', [...inputs], output))
  }
  // All outputs are given again, so that they keep their order. Those without a type get one inferred.
  for (const field of fields.filter((it) => [graph.output, graph.valueInfo].includes(it.number))) {
    const isReplaced = replaced.has(nameOf(field))
    renumber(field, graph.unused)
    if (field.number !== graph.output) continue
    additions.push(
      bytesField(graph.output, isReplaced ? bytesField(1, nameOf(field)) : field.bytes),
    )
  }
  return Buffer.concat([bytes, bytesField(model.graph, ...additions)])
}
