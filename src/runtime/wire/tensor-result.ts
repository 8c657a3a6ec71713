import { Float16Array } from '@petamoriken/float16'
import { ServeError } from '../../base/core/errors.js'
import type { TensorResult } from '../../base/core/handler.js'
import type { Tensor, Tensors } from '../../base/core/tensor.js'

/**
 * A model's outputs as a result. `outputs` is an own property, so it is what JSON and copies see,
 * but its lists are built only when it is read. Until then, the tensors can travel as they are.
 */
export class LazyTensorResult implements TensorResult {
  declare outputs: Record<string, unknown>
  readonly #tensors: Tensors
  #lists: Record<string, unknown> | undefined

  static readonly #outputs = {
    enumerable: true,
    get(this: LazyTensorResult): Record<string, unknown> {
      this.#lists ??= mapTensors(this.#tensors)
      return this.#lists
    },
    set(this: LazyTensorResult, lists: Record<string, unknown>): void {
      this.#lists = lists
    },
  }

  constructor(tensors: Tensors) {
    this.#tensors = tensors
    Object.defineProperty(this, 'outputs', LazyTensorResult.#outputs)
  }

  get tensors(): Tensors {
    return this.#tensors
  }

  /** How many values and lists `outputs` has, or would have. */
  get size(): number {
    return sizeOf(this.#tensors)
  }

  get isUntouched(): boolean {
    return this.#lists === undefined && Object.keys(this).length === 1
  }
}

/** A longer array can end the process, where V8 fails to allocate it. */
const maxListedItems = 100_000_000

function sizeOf(tensors: Tensors): number {
  let size = 0
  for (const { dims } of Object.values(tensors)) {
    let items = 1
    for (const length of dims) {
      items *= length
      size += items
    }
  }
  return size
}

function mapTensors(tensors: Tensors): Record<string, unknown> {
  if (sizeOf(tensors) > maxListedItems) {
    throw new ServeError(
      'BAD_REQUEST',
      `The outputs have more than ${maxListedItems} values and lists, which is the limit for JSON. Send fewer rows at a time.`,
    )
  }
  const lists: Record<string, unknown> = {}
  for (const [name, tensor] of Object.entries(tensors)) lists[name] = toNestedLists(tensor)
  return lists
}

function toNestedLists(tensor: Tensor): unknown {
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
