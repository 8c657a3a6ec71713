// The Open Inference Protocol's element types, and their raw form: little-endian, with no padding.

import { Float16Array } from '@petamoriken/float16'
import { badRequest } from '../../core/errors.js'
import { elementCount, numericArrays, type TensorType } from '../../core/tensor.js'
import { asBuffer, toJson } from '../body.js'
import { quoted } from '../messages.js'

export const tensorTypes = {
  BOOL: 'bool',
  UINT8: 'uint8',
  UINT16: 'uint16',
  UINT32: 'uint32',
  UINT64: 'uint64',
  INT8: 'int8',
  INT16: 'int16',
  INT32: 'int32',
  INT64: 'int64',
  FP16: 'float16',
  FP32: 'float32',
  FP64: 'float64',
  BYTES: 'string',
} as const satisfies Record<string, TensorType>

export type Datatype = keyof typeof tensorTypes

export const datatypes = Object.fromEntries(
  Object.entries(tensorTypes).map(([datatype, type]) => [type, datatype]),
) as Readonly<Record<TensorType, Datatype>>

/** A tensor in a message. Its data is raw, or a flat list as JSON has it. */
export interface MessageTensor {
  readonly name: string
  readonly datatype: Datatype
  readonly shape: readonly number[]
  readonly data: Uint8Array | readonly unknown[]
}

const arrayOf = (datatype: Exclude<Datatype, 'BYTES'>) =>
  datatype === 'FP16' ? Float16Array : numericArrays[tensorTypes[datatype]]

const lengthBytes = 4

/** Throws unless the data fills the shape exactly. */
export function checkSize(tensor: MessageTensor): MessageTensor {
  const { name, datatype, shape, data } = tensor
  const isCounted = Array.isArray(data) || datatype === 'BYTES'
  const found = isCounted ? valuesOf(tensor).length : data.length
  const needed = elementCount(shape) * (isCounted ? 1 : arrayOf(datatype).BYTES_PER_ELEMENT)
  if (found === needed) return tensor
  throw badRequest(
    `Tensor ${quoted(name)} has ${found} ${isCounted ? 'values' : 'bytes'}, but ${datatype} [${shape.join(', ')}] takes ${needed}.`,
  )
}

/** The elements in order. Those of raw BYTES are views of the data. */
export function valuesOf({ name, datatype, data }: MessageTensor): readonly unknown[] {
  if (!(data instanceof Uint8Array)) return data
  if (datatype === 'BYTES') return splitElements(name, asBuffer(data))
  // A copy, since the data may start at any offset.
  const view: new (buffer: ArrayBuffer) => ArrayLike<unknown> = arrayOf(datatype)
  const values = new view(new Uint8Array(data).buffer)
  return datatype === 'BOOL' ? Array.from(values, Boolean) : Array.from(values)
}

function splitElements(name: string, data: Buffer): Buffer[] {
  const elements: Buffer[] = []
  for (let start = lengthBytes; start < data.length + lengthBytes; ) {
    const end = start <= data.length ? start + data.readUInt32LE(start - lengthBytes) : Infinity
    if (end > data.length) {
      throw badRequest(
        `Element ${elements.length} of tensor ${quoted(name)} is cut short. Each is a length of 4 bytes, and then that many bytes.`,
      )
    }
    elements.push(data.subarray(start, end))
    start = end + lengthBytes
  }
  return elements
}

/** Throws for a value that the datatype cannot hold. */
export function rawOf({ name, datatype, data }: MessageTensor): Uint8Array {
  if (data instanceof Uint8Array) return data
  if (datatype === 'BYTES') return joinElements(data.map(toBytes))
  const array = new (arrayOf(datatype))(data.length)
  const slots: Record<number, number | bigint> = array
  const [isFloat, isLong] = [datatype.startsWith('FP'), datatype.endsWith('INT64')]
  for (const [position, value] of data.entries()) {
    const number = isLong ? toBigInt(value) : Number(value)
    if (number !== undefined) slots[position] = number
    if (isFloat || slots[position] === number) continue
    throw badRequest(`Value ${position} of tensor ${quoted(name)} does not fit ${datatype}.`)
  }
  return new Uint8Array(array.buffer)
}

function toBigInt(value: unknown): bigint | undefined {
  return /^-?\d{1,20}$/.test(String(value)) ? BigInt(String(value)) : undefined
}

export function toBytes(element: unknown): Uint8Array {
  if (element instanceof Uint8Array) return element
  return Buffer.from(typeof element === 'string' ? element : toJson(element))
}

/** Each has its length in front. Leaves `start` bytes free before them. */
export function joinElements(elements: readonly Uint8Array[], start = 0): Uint8Array {
  const raw = Buffer.alloc(elements.reduce((sum, it) => sum + lengthBytes + it.length, start))
  let offset = start
  for (const element of elements) {
    raw.set(element, raw.writeUInt32LE(element.length, offset))
    offset += lengthBytes + element.length
  }
  return raw
}
