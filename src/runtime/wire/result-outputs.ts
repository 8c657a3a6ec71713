// Any handler's result as the outputs of an Open Inference response. See docs/open-inference.md.
import { isRecord } from '../../base/core/collections.js'
import type { Tensor } from '../../base/core/tensor.js'
import { toJson } from '../../base/formats/body.js'
import { datatypes, type MessageTensor } from '../../base/formats/open-inference/datatypes.js'
import { tensorsIn } from '../../base/formats/open-inference/message.js'
import { LazyTensorResult } from './tensor-result.js'

const loneName = 'output'

/** `listLength` is that of the list that the handler was given, if it was given one. */
export function outputsOf(result: unknown, listLength?: number): MessageTensor[] {
  const named = namedOutputs(result)
  if (named !== undefined) return named
  const isRows = Array.isArray(result) && result.length === listLength
  const list: readonly unknown[] = isRows ? result : [result]
  return [numbersOf(loneName, list) ?? bytesOf(loneName, list)]
}

function namedOutputs(result: unknown): MessageTensor[] | undefined {
  if (!isRecord(result)) return undefined
  const isLazy = result instanceof LazyTensorResult && result.isUntouched
  const outputs = isLazy ? result.tensors : Object.keys(result).length === 1 && result.outputs
  if (isRecord(outputs)) return Object.entries(outputs).map(([name, it]) => toOutput(name, it))
  // A Python handler with the kservev2 envelope gives a whole response.
  if (Array.isArray(result.outputs) && result.outputs.every((it) => it?.datatype !== undefined))
    return tensorsIn({ document: result, binary: new Uint8Array() }, 'outputs')
  const entries = Object.entries(result)
  if (entries.length === 0 || !entries.every(([, value]) => isTensor(value))) return undefined
  return entries.map(([name, value]) => toOutput(name, value))
}

function toOutput(name: string, value: unknown): MessageTensor {
  if (!isTensor(value)) return numbersOf(name, value) ?? bytesOf(name, [value].flat())
  const { type, dims, data } = value
  const raw = Array.isArray(data)
    ? data
    : new Uint8Array(data.buffer, data.byteOffset, data.byteLength)
  return { name, datatype: datatypes[type], shape: dims, data: raw }
}

function isTensor(value: unknown): value is Tensor {
  return (
    isRecord(value) &&
    Object.hasOwn(datatypes, String(value.type)) &&
    Array.isArray(value.dims) &&
    (Array.isArray(value.data) || ArrayBuffer.isView(value.data))
  )
}

function isList(value: unknown): value is ArrayLike<unknown> {
  if (!ArrayBuffer.isView(value)) return Array.isArray(value)
  return 'length' in value && !(value instanceof Uint8Array)
}

/** Undefined unless it is numbers in lists of even lengths. */
function numbersOf(name: string, value: unknown): MessageTensor | undefined {
  const shape: number[] = []
  let isSingle = false
  for (let level = value; isList(level) && shape.length < 32; level = level[0]) {
    shape.push(level.length)
    isSingle = level instanceof Float32Array
  }
  const data: unknown[] = []
  const collect = (level: unknown, axis: number): boolean => {
    if (axis === shape.length) return data.push(level) > 0 && typeof level === typeof data[0]
    if (!isList(level) || level.length !== shape[axis]) return false
    for (let i = 0; i < level.length; i++) if (!collect(level[i], axis + 1)) return false
    return true
  }
  if (!collect(value, 0)) return undefined
  const kinds = { number: isSingle ? 'FP32' : 'FP64', bigint: 'INT64', boolean: 'BOOL' } as const
  const datatype = kinds[typeof data[0] as keyof typeof kinds]
  return datatype && { name, datatype, shape, data }
}

/** Each element is what `/predictions` would return. */
function bytesOf(name: string, items: readonly unknown[]): MessageTensor {
  const data = items.map((item) => {
    if (item instanceof ArrayBuffer) return new Uint8Array(item)
    return item instanceof Uint8Array || typeof item === 'string' ? item : toJson(item)
  })
  return { name, datatype: 'BYTES', shape: [data.length], data }
}
