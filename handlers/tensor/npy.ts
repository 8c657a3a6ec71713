// One array as numpy.save writes it: a magic string, a version, a Python dict, and the raw values.

import { Float16Array } from '@petamoriken/float16'
import { badRequest } from '../../src/base/core/errors.js'
import { elementCount, type TensorInput, type TensorMetadata } from '../../src/base/core/tensor.js'
import { checkSize } from './nested-lists.js'

const magic = Buffer.from('\x93NUMPY', 'latin1')
const maxHeaderBytes = 10_000

const dtypes = {
  f2: ['float16', Uint16Array],
  f4: ['float32', Float32Array],
  f8: ['float64', Float64Array],
  i1: ['int8', Int8Array],
  i2: ['int16', Int16Array],
  i4: ['int32', Int32Array],
  i8: ['int64', BigInt64Array],
  u1: ['uint8', Uint8Array],
  u2: ['uint16', Uint16Array],
  u4: ['uint32', Uint32Array],
  u8: ['uint64', BigUint64Array],
  b1: ['bool', Uint8Array],
} as const

export function isNpy(value: unknown): value is Buffer {
  return Buffer.isBuffer(value) && magic.equals(value.subarray(0, magic.length))
}

/** The server checks the values and the shape against the model. */
export function fromNpy(
  file: Buffer,
  { name, type }: TensorMetadata,
  maxElements: number,
): TensorInput {
  const { descr, isFortranOrder, dims, values } = readHeader(file)
  const dtype = descr.replace(/^[<|]/, '')
  if (!Object.hasOwn(dtypes, dtype)) {
    throw badRequest(
      `The .npy file has the dtype ${JSON.stringify(descr)}, which is not a little-endian number or bool. Convert it with astype("${type}"), or send JSON.`,
    )
  }
  const [ownType, OwnArray] = dtypes[dtype as keyof typeof dtypes]
  checkSize(name, dims, maxElements)
  const size = OwnArray.BYTES_PER_ELEMENT
  const count = elementCount(dims)
  if (values.length !== count * size) {
    throw badRequest(
      `The .npy file has ${values.length} bytes of values, but ${ownType} of shape [${dims.join(', ')}] takes ${count * size}. ${sendAgain}`,
    )
  }
  let bytes = isFortranOrder ? toRowMajor(values, dims, size) : values
  if (bytes.byteOffset % size !== 0) bytes = new Uint8Array(bytes)
  const buffer = bytes.buffer as ArrayBuffer
  const data = new OwnArray(buffer, bytes.byteOffset, count)
  if (ownType === type || data instanceof BigInt64Array || data instanceof BigUint64Array) {
    return { type, data, dims }
  }
  // As numbers, since a Uint16Array would be taken for the bits of half floats, and the reverse.
  const numbers = ownType === 'float16' ? new Float16Array(buffer, bytes.byteOffset, count) : data
  return { type, data: new Float64Array(numbers), dims }
}

const sendAgain = 'Send the whole file unchanged: with curl, use -T or --data-binary, not -d.'

function readHeader(file: Buffer) {
  const lengthBytes = file[magic.length] === 1 ? 2 : 4
  const start = magic.length + 2 + lengthBytes
  const length = file.length < start ? 0 : file.readUIntLE(start - lengthBytes, lengthBytes)
  const header = file.toString('latin1', start, start + Math.min(length, maxHeaderBytes))
  const descr = /["']descr["']: *(?:["']([^"']{1,20})["']|\[)/.exec(header)
  const order = /["']fortran_order["']: *(True|False)/.exec(header)?.[1]
  const sizes = /["']shape["']: *\(([\d, L]{0,400})\)/.exec(header)?.[1]
  if (descr === null || order === undefined || sizes === undefined) {
    throw badRequest(`The header of the .npy file is damaged or cut short. ${sendAgain}`)
  }
  return {
    descr: descr[1] ?? 'structured',
    isFortranOrder: order === 'True',
    dims: Array.from(sizes.match(/\d+/g) ?? [], Number),
    values: file.subarray(start + length) as Uint8Array,
  }
}

/** A transposed array, or a data frame's values, is saved with its first axis changing fastest. */
function toRowMajor(values: Uint8Array, dims: readonly number[], size: number): Uint8Array {
  const ordered = new Uint8Array(values.length)
  let to = 0
  const copy = (axis: number, from: number, step: number): void => {
    const length = dims[axis]
    if (length === undefined) {
      for (let byte = 0; byte < size; byte++) ordered[to++] = values[from + byte] as number
    } else {
      for (let index = 0; index < length; index++)
        copy(axis + 1, from + index * step, step * length)
    }
  }
  if (values.length > 0) copy(0, 0, size)
  return ordered
}
