// A tensor from JSON's nested lists.
import { badRequest } from '../../src/base/core/errors.js'
import type { TensorInput, TensorMetadata } from '../../src/base/core/tensor.js'

const maxRank = 32

/** Flattens nested lists. The server checks the values and the shape against the model. */
export function fromNestedLists(
  value: unknown,
  { name, type, shape }: TensorMetadata,
  maxElements: number,
): TensorInput {
  const dims: number[] = []
  for (let level = value; Array.isArray(level); level = level[0]) {
    if (dims.push(level.length) > maxRank) {
      throw badRequest(`Input "${name}" is nested more than ${maxRank} lists deep.`)
    }
  }
  checkSize(name, dims, maxElements, ', going by its first lists')
  const innermost: unknown[][] = []
  const rank = dims.length
  const collect = (level: unknown, axis: number): void => {
    if (!Array.isArray(level) || level.length !== dims[axis]) {
      throw badRequest(
        `Input "${name}" is ragged; expected ${dims[axis]} items in every list along axis ${axis}.`,
      )
    }
    if (axis === rank - 1) innermost.push(level)
    else for (const inner of level) collect(inner, axis + 1)
  }
  if (rank === 0) innermost.push([value])
  else collect(value, 0)
  const data = (type === 'float32' && toFloat32(innermost)) || concatenate(innermost)
  // An empty list cannot show the axes inside it.
  if (dims.at(-1) === 0)
    dims.push(...shape.slice(rank).map((axis) => (typeof axis === 'number' ? axis : 0)))
  return { type, data, dims }
}

/** The common case, several times faster. Undefined if any value needs a closer look. */
function toFloat32(lists: readonly (readonly unknown[])[]): Float32Array | undefined {
  const data = new Float32Array(lists.length * (lists[0]?.length ?? 0))
  let offset = 0
  for (const list of lists) {
    for (let i = 0; i < list.length; i++) {
      const value = list[i]
      if (typeof value !== 'number' || !(Math.abs(value) < 3e38)) return undefined
      data[offset++] = value
    }
  }
  return data
}

/** `flat()` takes several times as long. */
function concatenate(lists: readonly (readonly unknown[])[]): unknown[] {
  const data: unknown[] = []
  for (const list of lists) for (let i = 0; i < list.length; i++) data.push(list[i])
  return data
}

/** An empty axis counts as 1, since the lists around it are still made. */
export function checkSize(
  name: string,
  dims: readonly number[],
  maxElements: number,
  source = '',
): void {
  if (dims.reduce((count, size) => count * (size || 1), 1) <= maxElements) return
  throw badRequest(
    `Input "${name}" has shape [${dims.join(', ')}]${source}, and the limit is ${maxElements} elements. Split it, or raise the handler setting "maxElements".`,
  )
}
