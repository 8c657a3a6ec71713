// Writes ONNX models. Field numbers are from onnx.proto.
import { PbfWriter } from 'pbf'
import { elementTypes } from './graph.js'

type ElementType = keyof typeof elementTypes

/** A name, a type and a shape. Without a shape, the rank is unknown, and without a type, it is inferred. */
export type Value = readonly [string, ElementType?, (readonly (number | string)[])?]

export interface Weight {
  readonly type: ElementType
  readonly dims: readonly number[]
  readonly data?: ArrayBufferView
  /** Refer to the data in this file, which the caller writes, instead of holding it. */
  readonly location?: string
  /** Its bytes in that file. Default: all. */
  readonly range?: { readonly offset: number; readonly length: number }
}

/** Numbers are integers. */
type Attribute = number | string | readonly number[] | { float: number } | { graph: Graph }

/** An operator, after its domain if it has one, and its inputs, its outputs and its attributes. */
export type Node = readonly [
  string,
  readonly string[],
  readonly string[],
  Readonly<Record<string, Attribute>>?,
]

export interface Graph {
  readonly inputs: readonly Value[]
  readonly outputs: readonly Value[]
  readonly nodes: readonly Node[]
  readonly weights?: Readonly<Record<string, Weight>>
  readonly opset?: number
}

export function encodeModel(graph: Graph): Uint8Array {
  const out = new PbfWriter()
  out.writeVarintField(1, 10)
  nest(out, 7, () => writeGraph(out, graph))
  nest(out, 8, () => out.writeVarintField(2, graph.opset ?? 17))
  for (const domain of new Set(graph.nodes.map(([operator]) => domainOf(operator)))) {
    if (domain === '') continue
    nest(out, 8, () => {
      out.writeStringField(1, domain)
      out.writeVarintField(2, 1)
    })
  }
  return out.finish()
}

export function encodeNode(node: Node): Uint8Array {
  const out = new PbfWriter()
  writeNode(out, node)
  return out.finish()
}

export function encodeWeight(name: string, weight: Weight): Uint8Array {
  const out = new PbfWriter()
  writeWeight(out, name, weight)
  return out.finish()
}

export function floats(dims: readonly number[], values: ArrayLike<number>): Weight {
  return { type: 'float32', dims, data: Float32Array.from(values) }
}

export function integers(dims: readonly number[], values: readonly number[]): Weight {
  return { type: 'int64', dims, data: BigInt64Array.from(values, BigInt) }
}

function domainOf(operator: string): string {
  return operator.replace(/\.?\w+$/, '')
}

function nest(out: PbfWriter, field: number, write: () => void): void {
  out.writeMessage(field, write, undefined)
}

function writeGraph(out: PbfWriter, graph: Graph): void {
  for (const node of graph.nodes) nest(out, 1, () => writeNode(out, node))
  out.writeStringField(2, 'graph')
  for (const [name, weight] of Object.entries(graph.weights ?? {})) {
    nest(out, 5, () => writeWeight(out, name, weight))
  }
  for (const input of graph.inputs) nest(out, 11, () => writeValue(out, input))
  for (const output of graph.outputs) nest(out, 12, () => writeValue(out, output))
}

function writeNode(out: PbfWriter, [operator, inputs, outputs, attributes]: Node): void {
  for (const input of inputs) out.writeStringField(1, input)
  for (const output of outputs) out.writeStringField(2, output)
  out.writeStringField(4, operator.replace(/.*\./, ''))
  if (domainOf(operator) !== '') out.writeStringField(7, domainOf(operator))
  for (const [name, value] of Object.entries(attributes ?? {})) {
    nest(out, 5, () => {
      out.writeStringField(1, name)
      out.writeVarintField(20, writeAttribute(out, value))
    })
  }
}

/** Returns the attribute's type code. */
function writeAttribute(out: PbfWriter, value: Attribute): number {
  if (typeof value === 'number') {
    out.writeVarintField(3, value)
    return 2
  }
  if (typeof value === 'string') {
    out.writeStringField(4, value)
    return 3
  }
  if ('float' in value) {
    out.writeFloatField(2, value.float)
    return 1
  }
  if ('graph' in value) {
    nest(out, 6, () => writeGraph(out, value.graph))
    return 5
  }
  for (const item of value) out.writeVarintField(8, item)
  return 7
}

function writeWeight(out: PbfWriter, name: string, weight: Weight): void {
  const { type, dims, data = new Uint8Array(), location, range } = weight
  for (const size of dims) out.writeVarintField(1, size)
  out.writeVarintField(2, elementTypes[type])
  out.writeStringField(8, name)
  if (location === undefined) {
    out.writeBytesField(9, new Uint8Array(data.buffer, data.byteOffset, data.byteLength))
    return
  }
  for (const [key, value] of Object.entries({ location, ...range })) {
    nest(out, 13, () => {
      out.writeStringField(1, key)
      out.writeStringField(2, String(value))
    })
  }
  out.writeVarintField(14, 1)
}

function writeValue(out: PbfWriter, [name, type, shape]: Value): void {
  const writeAxis = (axis: number | string): void =>
    typeof axis === 'number' ? out.writeVarintField(1, axis) : out.writeStringField(2, axis)
  const writeTensorType = (known: ElementType): void => {
    out.writeVarintField(1, elementTypes[known])
    if (shape === undefined) return
    nest(out, 2, () => {
      for (const axis of shape) nest(out, 1, () => writeAxis(axis))
    })
  }
  out.writeStringField(1, name)
  if (type !== undefined) nest(out, 2, () => nest(out, 1, () => writeTensorType(type)))
}
