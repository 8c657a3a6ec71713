/** The array that holds each element type. */
export interface TensorArrays {
  float32: Float32Array
  float64: Float64Array
  /** IEEE 754 half-precision bit patterns. */
  float16: Uint16Array
  int8: Int8Array
  int16: Int16Array
  int32: Int32Array
  int64: BigInt64Array
  uint8: Uint8Array
  uint16: Uint16Array
  uint32: Uint32Array
  uint64: BigUint64Array
  bool: Uint8Array
  string: string[]
}

export type TensorType = keyof TensorArrays

export const numericArrays = {
  bool: Uint8Array,
  float16: Uint16Array,
  float32: Float32Array,
  float64: Float64Array,
  int8: Int8Array,
  int16: Int16Array,
  int32: Int32Array,
  int64: BigInt64Array,
  uint8: Uint8Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  uint64: BigUint64Array,
} satisfies Record<Exclude<TensorType, 'string'>, unknown>

/** A row-major tensor. A scalar has `dims: []`. */
export type Tensor<Type extends TensorType = TensorType> = {
  [Each in Type]: {
    readonly type: Each
    readonly data: TensorArrays[Each]
    readonly dims: readonly number[]
  }
}[Type]

/** A tensor as a handler may write it: a plain array is checked and converted to `type`. */
export interface TensorInput {
  readonly type: TensorType
  readonly data: TensorArrays[TensorType] | readonly unknown[]
  readonly dims: readonly number[]
}

export type Tensors = Readonly<Record<string, Tensor>>
export type TensorInputs = Readonly<Record<string, TensorInput>>

/** One input or output of a model. */
export interface TensorMetadata {
  readonly name: string
  readonly type: TensorType
  /** A string is a variable axis, `''` if unnamed. `[]` is a scalar or an unknown rank. */
  readonly shape: readonly (number | string)[]
}

export function elementCount(dims: readonly number[]): number {
  return dims.reduce((product, size) => product * size, 1)
}
