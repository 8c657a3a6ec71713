// Tensors as bytes: the length of a header, the header in JSON, and each tensor's data in turn.
// For small tensors this takes half of the time that a structured clone does.
import { elementCount } from '../../base/core/numbers.js'
import {
  numericArrays,
  type Tensor,
  type Tensors,
  type TensorType,
} from '../../base/core/tensor.js'

type NumericType = Exclude<TensorType, 'string'>

type Header = (
  | readonly [name: string, type: NumericType, dims: readonly number[], byteLength: number]
  | readonly [name: string, type: 'string', dims: readonly number[], data: string[]]
)[]

const lengthBytes = 4

/** Leaves `start` bytes free at the front. */
export function tensorsToBytes(tensors: Tensors, start: number): Uint8Array {
  const header: Header = []
  const parts: Uint8Array[] = []
  for (const [name, { type, dims, data }] of Object.entries(tensors)) {
    if (type === 'string') {
      header.push([name, type, dims, data])
    } else {
      header.push([name, type, dims, data.byteLength])
      parts.push(new Uint8Array(data.buffer, data.byteOffset, data.byteLength))
    }
  }
  const json = JSON.stringify(header)
  const jsonLength = Buffer.byteLength(json)
  let offset = start + lengthBytes + jsonLength
  // Not from the pool, which posting would copy whole.
  const bytes = Buffer.alloc(parts.reduce((sum, part) => sum + part.length, offset))
  bytes.write(json, bytes.writeUInt32LE(jsonLength, start))
  for (const part of parts) {
    bytes.set(part, offset)
    offset += part.length
  }
  return bytes
}

/** The tensors share no memory with `encoded`. Throws if it is not what `tensorsToBytes` gives. */
export function tensorsFromBytes(encoded: Uint8Array, start: number): Tensors {
  const bytes = Buffer.from(encoded.buffer, encoded.byteOffset, encoded.length)
  let offset = start + lengthBytes + bytes.readUInt32LE(start)
  const header: Header = JSON.parse(bytes.toString('utf8', start + lengthBytes, offset))
  const tensors: Record<string, Tensor> = {}
  for (const [name, type, dims, content] of header) {
    if (type === 'string') {
      tensors[name] = whole({ type, dims, data: content })
      continue
    }
    // Past its end lie other clients' values.
    if (!(content >= 0 && offset + content <= encoded.length)) throw new Error('It is cut short.')
    const from = encoded.byteOffset + offset
    const memory = encoded.buffer.slice(from, from + content) as ArrayBuffer
    tensors[name] = whole({ type, dims, data: new numericArrays[type](memory) } as Tensor)
    offset += content
  }
  return tensors
}

function whole(tensor: Tensor): Tensor {
  if (elementCount(tensor.dims) === tensor.data.length) return tensor
  throw new Error("A tensor's data does not fit its shape.")
}
