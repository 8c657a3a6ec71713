import { Float16Array } from '@petamoriken/float16'
import type { Tensor, TensorInput, TensorMetadata } from '../../src/core/tensor.js'
import { badRequest } from '../shared/errors.js'

const highestRank = 32

/** Flattens nested lists. The server checks the values and the shape against the model. */
export function fromNestedLists(
  value: unknown,
  { name, type, shape }: TensorMetadata,
): TensorInput {
  const dims: number[] = []
  for (let level = value; Array.isArray(level); level = level[0]) {
    if (dims.push(level.length) > highestRank) {
      throw badRequest(`Input "${name}" is nested more than ${highestRank} lists deep.`)
    }
  }
  const data: unknown[] = []
  const rank = dims.length
  const collect = (level: unknown, axis: number): void => {
    if (!Array.isArray(level) || level.length !== dims[axis]) {
      throw badRequest(
        `Input "${name}" is ragged; expected ${dims[axis]} items in every list along axis ${axis}.`,
      )
    }
    if (axis === rank - 1) for (const element of level) data.push(element)
    else for (const inner of level) collect(inner, axis + 1)
  }
  if (rank === 0) data.push(value)
  else collect(value, 0)
  // An empty list cannot show the axes inside it.
  if (dims.at(-1) === 0)
    dims.push(...shape.slice(rank).map((axis) => (typeof axis === 'number' ? axis : 0)))
  return { type, data, dims }
}

export function toNestedLists(tensor: Tensor): unknown {
  const { dims } = tensor
  const values = readable(tensor)
  let offset = 0
  const build = (axis: number): unknown => {
    const size = dims[axis]
    if (size === undefined) return values[offset++]
    const list = new Array<unknown>(size)
    if (axis === dims.length - 1) for (let i = 0; i < size; i++) list[i] = values[offset++]
    else for (let i = 0; i < size; i++) list[i] = build(axis + 1)
    return list
  }
  return build(0)
}

function readable({ type, data }: Tensor): ArrayLike<unknown> {
  if (type === 'bool') return Array.from(data, Boolean)
  if (type === 'float16')
    return Array.from(new Float16Array(data.buffer, data.byteOffset, data.length))
  return data
}
