// Edits an ONNX graph in its protobuf bytes, without copying its weights.
import { readFile } from 'node:fs/promises'
import { PbfReader } from 'pbf'
import { sum } from '../../base/core/collections.js'
import { elementTypes } from './graph.js'

// Numbered as in onnx.proto.
export const model = { version: 1, graph: 7, opsetImport: 8, metadata: 14 }
export const graph = { node: 1, initializer: 5, input: 11, output: 12, valueInfo: 13, unused: 9 }
export const node = { input: 1, output: 2, operator: 4, attribute: 5, domain: 7, unused: 15 }
export const attribute = {
  name: 1,
  float: 2,
  integer: 3,
  tensor: 5,
  graph: 6,
  integers: 8,
  type: 20,
  reference: 21,
}
export const tensor = {
  dims: 1,
  type: 2,
  floats: 4,
  integers: 7,
  name: 8,
  rawData: 9,
  externalData: 13,
  location: 14,
}
const attributeTypes = { integer: 2, tensor: 4 }

const wireType = { varint: 0, fixed64: 1, delimited: 2 }

/** A field, as views of the message's bytes. */
export interface Field {
  readonly number: number
  /** With its tag and its length. */
  readonly whole: Buffer
  /** Its value alone. A number is left encoded. */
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
    add(output, within(within(field.bytes, node.attribute), attribute.tensor))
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
  return makeAttribute('axis', attributeTypes.integer, numberField(attribute.integer, axis))
}

/** The value of a Constant node. */
export function valueAttribute(type: number, dims: readonly number[], ...data: Buffer[]): Buffer {
  const sizes = dims.map((it) => numberField(tensor.dims, it))
  const value = bytesField(attribute.tensor, ...sizes, numberField(tensor.type, type), ...data)
  return makeAttribute('value', attributeTypes.tensor, value)
}

function makeAttribute(name: string, type: number, value: Buffer): Buffer {
  const label = bytesField(attribute.name, name)
  return bytesField(node.attribute, label, value, numberField(attribute.type, type))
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

export function within(bytes: Buffer | undefined, number: number): Buffer | undefined {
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
    const start = position
    const key = varint()
    const type = key % 8
    const length = type === wireType.delimited ? varint() : type === wireType.fixed64 ? 8 : 4
    const valueStart = position
    if (type === wireType.varint) varint()
    else position += length
    const [whole, bytes] = [
      message.subarray(start, position),
      message.subarray(valueStart, position),
    ]
    fields.push({ number: Math.floor(key / 8), whole, bytes })
  }
  return fields
}

export function textsIn(message: Buffer, number: number): string[] {
  return fieldsOf(message).flatMap((it) => (it.number === number ? [it.bytes.toString()] : []))
}

/** The values of an integer field, whether it is single, repeated or packed. */
export function numbersIn(message: Buffer, number: number): number[] {
  return fieldsOf(message).flatMap((field) => {
    const numbers: number[] = []
    const reader = new PbfReader(field.bytes)
    while (field.number === number && reader.pos < reader.length)
      numbers.push(reader.readVarint(true))
    return numbers
  })
}

/** Gives a field another number, in place. Both must be below 16. */
export function renumber({ whole }: Field, number: number): void {
  whole.writeUInt8(number * 8 + wireType.delimited)
}

export function numberField(number: number, value: number): Buffer {
  return Buffer.from([...varintOf(number * 8), ...varintOf(value)])
}

export function bytesField(number: number, ...parts: readonly (Buffer | string)[]): Buffer {
  const pieces = parts.map((it) => (typeof it === 'string' ? Buffer.from(it) : it))
  return Buffer.concat(nested(number, pieces))
}

/** A field in pieces, so that the weights in it are copied only once, when all are joined. */
export function nested(number: number, pieces: readonly Buffer[]): Buffer[] {
  const length = sum(pieces.map((it) => it.length))
  return [
    Buffer.from([...varintOf(number * 8 + wireType.delimited), ...varintOf(length)]),
    ...pieces,
  ]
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
