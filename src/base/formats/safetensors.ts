// Reads a safetensors file: a length, a JSON table of tensors, and their bytes.
import { closeSync, fstatSync, openSync, readSync } from 'node:fs'
import { basename } from 'node:path'
import { isRecord, parseJsonOr } from '../core/collections.js'
import { ServeError } from '../core/errors.js'
import { elementCount } from '../core/tensor.js'
import { widenFloat16 } from './float16.js'
import { explainPlaceholder } from './text-file.js'

export interface StoredTensor {
  readonly dims: readonly number[]
  /** `count` values from `start` on. It reads the file, so that a tensor need not fit in memory. */
  read(start?: number, count?: number): Float32Array
}

/** The format's own limit. */
const maxHeaderBytes = 100_000_000
const copyAgain = 'Download or copy it again.'

const floatTypes: Record<string, [size: number, widen: (bytes: ArrayBuffer) => Float32Array]> = {
  F64: [8, (bytes) => new Float32Array(new Float64Array(bytes))],
  F32: [4, (bytes) => new Float32Array(bytes)],
  F16: [2, (bytes) => widenFloat16(new Uint16Array(bytes))],
  BF16: [2, fromBrainFloats],
}

/** The file's tensors, by name. Throws unless it is whole. */
export function readSafetensors(path: string): Map<string, StoredTensor> {
  const file = basename(path)
  const invalid = (problem: string, fix = copyAgain): ServeError =>
    new ServeError('INVALID_MODEL', `${file} ${problem}`, fix)
  const [head, size] = readBytes(path, 0, 512)
  const headerBytes = size < 8 ? 0 : Number(head.readBigUInt64LE())
  if (headerBytes > maxHeaderBytes || (size > 8 && head[8] !== 0x7b))
    throw invalid('is not a safetensors file', explainPlaceholder(head))
  const dataStart = 8 + headerBytes
  const truncated = (needed: number): ServeError =>
    invalid(`is truncated: it has ${size} bytes, and needs at least ${needed}`)
  if (size < dataStart) throw truncated(dataStart)
  const header = parseJsonOr(readBytes(path, 8, headerBytes)[0].toString(), undefined)
  if (!isRecord(header)) throw invalid('has a damaged table of tensors')

  const tensors = new Map<string, StoredTensor>()
  let dataBytes = 0
  for (const [name, entry] of Object.entries(header)) {
    if (name === '__metadata__') continue
    const { dtype, shape: dims, data_offsets: offsets } = isRecord(entry) ? entry : ({} as never)
    if (!areSizes(dims) || !areSizes(offsets)) throw invalid(`has a damaged entry for ${name}`)
    const [begin = 0, end = 0] = offsets
    dataBytes = Math.max(dataBytes, end)
    const type = Object.hasOwn(floatTypes, String(dtype)) ? floatTypes[String(dtype)] : undefined
    if (type && end - begin !== elementCount(dims) * type[0])
      throw invalid(`has a damaged entry for ${name}`)
    const read = (start = 0, count = elementCount(dims) - start): Float32Array => {
      if (type === undefined)
        throw invalid(`holds ${name} as ${dtype}`, 'Use weights in float32, float16 or bfloat16.')
      const [itemSize, widen] = type
      const [bytes] = readBytes(path, dataStart + begin + start * itemSize, count * itemSize)
      if (bytes.length < count * itemSize) throw invalid('changed while it was being read')
      return widen(bytes.buffer)
    }
    tensors.set(name, { dims, read })
  }
  if (size < dataStart + dataBytes) throw truncated(dataStart + dataBytes)
  return tensors
}

function areSizes(value: unknown): value is number[] {
  return Array.isArray(value) && value.every((it) => Number.isSafeInteger(it) && it >= 0)
}

function readBytes(
  path: string,
  position: number,
  length: number,
): [bytes: Buffer<ArrayBuffer>, fileSize: number] {
  const file = openSync(path, 'r')
  try {
    const bytes = Buffer.allocUnsafeSlow(length)
    return [bytes.subarray(0, readSync(file, bytes, 0, length, position)), fstatSync(file).size]
  } finally {
    closeSync(file)
  }
}

/** A bfloat16 is the upper half of a float32. */
function fromBrainFloats(bytes: ArrayBuffer): Float32Array {
  const bits = new Uint16Array(bytes)
  const wide = new Uint32Array(bits.length)
  for (let at = 0; at < bits.length; at++) wide[at] = (bits[at] as number) << 16
  return new Float32Array(wide.buffer)
}
