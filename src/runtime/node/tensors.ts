import { inspect } from 'node:util'
import { getFloat16, setFloat16 } from '@petamoriken/float16'
import { badRequest } from '../../base/core/errors.js'
import {
  elementCount,
  type Tensor,
  type TensorArrays,
  type TensorInput,
  type TensorInputs,
  type TensorMetadata,
  type Tensors,
  type TensorType,
} from '../../base/core/tensor.js'

/** 1 GiB of float32, in one tensor that a request brings or that joining makes. */
export const maxElements = 2 ** 28

/** An empty tensor costs its sender nothing, however long its other axes, but a model may fill them. */
const maxEmptyPlaces = 2 ** 20

/**
 * Checks a handler's tensors against the model's inputs and converts them. Wrong values and shapes
 * come from the request; wrong names and types are the handler's error.
 */
export function checkInputs(inputs: TensorInputs, signature: readonly TensorMetadata[]): Tensors {
  const names = typeof inputs === 'object' && inputs !== null ? Object.keys(inputs) : []
  if (names.length !== signature.length || !signature.every(({ name }) => names.includes(name))) {
    const wanted = signature.map(({ name }) => name).join(', ')
    throw new Error(
      `The handler gave the inputs [${names.join(', ')}]; the model takes [${wanted}].`,
    )
  }
  const tensors: Record<string, Tensor> = {}
  for (const metadata of signature) {
    tensors[metadata.name] = checkInput(inputs[metadata.name], metadata)
  }
  return tensors
}

function checkInput(input: TensorInput | undefined, { name, type, shape }: TensorMetadata): Tensor {
  if (input?.type !== type || !Array.isArray(input.dims)) {
    throw new Error(`The handler must give "${name}" as { type: '${type}', data, dims }.`)
  }
  const { data, dims } = input
  if (!fitsShape(dims, shape)) {
    const wanted = shape.map((axis) => (axis === '' ? '?' : axis)).join(', ')
    const hint =
      dims.length === shape.length - 1 ? ' Its first axis is missing: add a [ ] around it.' : ''
    throw badRequest(`Input "${name}" has shape [${dims.join(', ')}]; expected [${wanted}].${hint}`)
  }
  checkPlaces(name, dims)
  const length = Array.isArray(data) || ArrayBuffer.isView(data) ? data.length : 'no list of'
  if (length !== elementCount(dims)) {
    throw badRequest(
      `Input "${name}" has ${length} values; expected ${elementCount(dims)}, for shape [${dims.join(', ')}].`,
    )
  }
  return makeTensor(type, toElements(name, input), dims.slice())
}

export function checkPlaces(name: string, dims: readonly number[]): void {
  const places = dims.reduce((product, size) => product * (size || 1), 1)
  if (places <= maxEmptyPlaces) return
  const shape = `Input "${name}" has shape [${dims.join(', ')}]`
  if (dims.includes(0)) {
    throw badRequest(
      `${shape}. It is empty, and its other axes multiply to more than ${maxEmptyPlaces}, which is the limit. Shorten them.`,
    )
  }
  if (places > maxElements) {
    throw badRequest(
      `${shape}, which is over the limit of ${maxElements} elements. Split it into several requests.`,
    )
  }
}

function fitsShape(dims: readonly number[], shape: TensorMetadata['shape']): boolean {
  // The runtime reports an unknown rank as [], just like a scalar.
  if (shape.length > 0 && dims.length !== shape.length) return false
  return dims.every(
    (size, axis) =>
      Number.isInteger(size) &&
      size >= 0 &&
      (typeof shape[axis] !== 'number' || shape[axis] === size),
  )
}

type Element = number | bigint | string

/** What every tensor's array can do, whatever its element type. */
export interface Elements {
  readonly length: number
  [index: number]: Element
  slice(start?: number, end?: number): Elements
  fill(value: Element): unknown
}

interface ElementType {
  readonly array: new (length: number) => Elements
  /** Completes "expected ...". */
  readonly expected: string
  /** Undefined if the value does not fit. Typed arrays would wrap or round it silently. */
  convert(value: unknown): Element | undefined
}

/** No two parts can match the same digits, which would take quadratic time to reject. */
const numeral = /^[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?$/i
const nonFinite = /^([-+]?)(?:(nan)|inf|infinity)$/i

function toNumber(value: unknown): number | undefined {
  if (typeof value === 'number') return value
  if (typeof value === 'bigint') return Number(value)
  if (typeof value !== 'string') return undefined
  const text = value.trim()
  if (numeral.test(text)) return Number(text)
  const [word, sign, nan] = nonFinite.exec(text) ?? []
  if (word === undefined) return undefined
  return nan ? Number.NaN : Number(`${sign}Infinity`)
}

/** `limit` is the least magnitude that would round to infinity. */
function floatType(
  array: ElementType['array'],
  limit: number,
  store = (n: number) => n,
): ElementType {
  return {
    array,
    expected: Number.isFinite(limit) ? `a number within ±${limit.toPrecision(4)}` : 'a number',
    convert(value) {
      const number = toNumber(value)
      if (number === undefined) return undefined
      return Math.abs(number) >= limit && Number.isFinite(number) ? undefined : store(number)
    },
  }
}

function integerType(array: ElementType['array'], min: number, max: number): ElementType {
  return {
    array,
    expected: `a whole number from ${min} to ${max}`,
    convert(value) {
      const number = toNumber(value) ?? Number.NaN
      return Number.isInteger(number) && number >= min && number <= max ? number : undefined
    },
  }
}

function bigIntegerType(array: ElementType['array'], min: bigint, max: bigint): ElementType {
  return {
    array,
    expected: `a whole number from ${min} to ${max}, written out in digits`,
    convert(value) {
      // A spreadsheet writes whole numbers with a point.
      const digits =
        typeof value === 'string' && /^([-+]?\d{1,20})(?:\.0*)?$/.exec(value.trim())?.[1]
      const exact = typeof value === 'bigint' ? value : digits || toNumber(value)
      if (exact === undefined || (typeof exact === 'number' && !Number.isSafeInteger(exact))) {
        return undefined
      }
      const integer = BigInt(exact)
      return integer >= min && integer <= max ? integer : undefined
    },
  }
}

const half = new DataView(new ArrayBuffer(2))

function toHalfBits(value: number): number {
  setFloat16(half, 0, value)
  return half.getUint16(0)
}

export function fromHalfBits(bits: number): number {
  half.setUint16(0, bits)
  return getFloat16(half, 0)
}

const truthValues = new Map<unknown, number>([
  [false, 0],
  [true, 1],
  [0, 0],
  [1, 1],
  ['0', 0],
  ['1', 1],
])

const elementTypes: Readonly<Record<TensorType, ElementType>> = {
  float16: floatType(Uint16Array, 65520, toHalfBits),
  float32: floatType(Float32Array, 2 ** 128 - 2 ** 103),
  float64: floatType(Float64Array, Number.POSITIVE_INFINITY),
  int8: integerType(Int8Array, -(2 ** 7), 2 ** 7 - 1),
  int16: integerType(Int16Array, -(2 ** 15), 2 ** 15 - 1),
  int32: integerType(Int32Array, -(2 ** 31), 2 ** 31 - 1),
  int64: bigIntegerType(BigInt64Array, -(2n ** 63n), 2n ** 63n - 1n),
  uint8: integerType(Uint8Array, 0, 2 ** 8 - 1),
  uint16: integerType(Uint16Array, 0, 2 ** 16 - 1),
  uint32: integerType(Uint32Array, 0, 2 ** 32 - 1),
  uint64: bigIntegerType(BigUint64Array, 0n, 2n ** 64n - 1n),
  bool: {
    array: Uint8Array,
    expected: 'true or false',
    convert: (value) => truthValues.get(value),
  },
  string: {
    array: Array<string>,
    // ONNX Runtime would cut the string there.
    expected: 'a string with no NUL character',
    convert: (value) => (typeof value === 'string' && !value.includes('\0') ? value : undefined),
  },
}

export function isTensorType(type: string): type is TensorType {
  return Object.hasOwn(elementTypes, type)
}

export function allocate(type: TensorType, length: number): Elements {
  return new elementTypes[type].array(length)
}

const unshared = new WeakSet<object>()

/** For one request alone, so that a large one need not be copied again on its way into the model. */
export function allocateUnshared(type: TensorType, length: number): Elements {
  const elements = allocate(type, length)
  if (length >= 1024) unshared.add(elements)
  return elements
}

export function makeTensor(type: TensorType, data: Elements, dims: readonly number[]): Tensor {
  return { type, data: data as TensorArrays[TensorType], dims } as Tensor
}

export function copyInto(target: Elements, source: Elements, offset: number): void {
  if (ArrayBuffer.isView(target)) (target as Uint8Array).set(source as Uint8Array, offset)
  else for (let i = 0; i < source.length; i++) target[offset + i] = source[i] ?? ''
}

export function toElement(type: TensorType, value: unknown, where: () => string): Element {
  const { convert, expected } = elementTypes[type]
  const element = convert(value)
  if (element !== undefined) return element
  const found = inspect(value, { depth: 0, maxArrayLength: 3, maxStringLength: 40 })
  throw badRequest(`${where()} is ${found}; expected ${expected} (${type}).`)
}

/** A copy, so that a handler may fill the same array again for the next request. */
export function toElements(name: string, { type, data }: TensorInput): Elements {
  const { array, convert } = elementTypes[type]
  const isReady = ArrayBuffer.isView(data) && data instanceof array && type !== 'bool'
  if (isReady && unshared.delete(data)) return data
  const elements = new array(data.length)
  if (isReady) {
    copyInto(elements, data, 0)
    return elements
  }
  for (let i = 0; i < data.length; i++) {
    elements[i] =
      convert(data[i]) ?? toElement(type, data[i], () => `Value ${i} of input "${name}"`)
  }
  return elements
}
