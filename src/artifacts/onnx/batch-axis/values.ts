// What is known of a tensor when requests are joined, and what a rule may ask of its node.
import { elementCount } from '../../../base/core/tensor.js'
import { maxNumbers } from '../decode.js'
import type { GraphNode } from '../graph.js'
import {
  broadcast,
  type Dim,
  derived,
  hasBatch,
  isSame,
  MixingError,
  numberOf,
  one,
} from './dims.js'

/** Where the rows lie. The axis may be several folded into one: `outer`, the batch, and the rest. */
export interface Batch {
  readonly axis: number
  readonly outer: Dim
}

export interface Value {
  /** Known for every tensor that has a batch. */
  readonly shape: readonly Dim[] | undefined
  /** With it, each row's part is what that row gives alone. Without, no request's data is in it. */
  readonly batch?: Batch | undefined
  /** The elements of a small tensor, such as a shape. They may hold the size of the batch. */
  readonly items?: readonly Dim[] | undefined
  readonly isFloat?: boolean | undefined
  /** No element is negative, or as large as this. */
  readonly below?: Dim | undefined
  /**
   * Indices by which each row finds itself. To each element, its row's number times this is added.
   * `first` is GatherND's form: the last axis starts with the row's number. `lost` is good only
   * for its shape.
   */
  readonly rowStride?: Dim | 'first' | 'lost' | undefined
}

export interface Shaped extends Value {
  readonly shape: readonly Dim[]
}

export type Rule = (call: NodeCall) => Value | readonly (Value | undefined)[]

export const acrossRows = 'works across the rows of a batch'

/** The same in every run, joined or not. */
export function isShared({ batch, items }: Value): boolean {
  return batch === undefined && !items?.some(hasBatch)
}

/** One node with its inputs. An input that its rule never takes must be shared. */
export class NodeCall {
  readonly taken = new Set<number>()

  constructor(
    readonly node: GraphNode,
    readonly inputs: readonly (Value | undefined)[],
    readonly opset: number,
    /** Tells this node's unknown lengths from those of others. */
    private readonly id: number,
  ) {}

  /** For a rule that carries `items` and `rowStride` on. */
  take(index: number): Shaped {
    this.taken.add(index)
    return { ...this.inputs[index], shape: this.shapeOf(index) }
  }

  /** An input whose elements are computed with. */
  data(index: number): Shaped {
    const { shape, batch, items, rowStride } = this.take(index)
    if (items?.some(hasBatch)) throw new MixingError('computes with the size of the batch')
    if (rowStride) throw new MixingError("computes with a row's position in the batch")
    return { shape, batch }
  }

  /** The indices of the inputs that are given. */
  get given(): number[] {
    return [...this.inputs.keys()].filter((index) => this.inputs[index] !== undefined)
  }

  shapeOf(index: number): readonly Dim[] {
    const shape = this.inputs[index]?.shape
    if (shape === undefined) throw new MixingError('has an input whose shape cannot be worked out')
    return shape
  }

  /** A list of lengths, axes or bounds: an input, or in older opsets the attribute `name`. */
  sizes(index: number, name = ''): readonly Dim[] | undefined {
    const given = this.node.attributes.get(name)?.numbers
    if (given !== undefined) return given.map((factor) => ({ factor, names: [] }))
    if (this.inputs[index] === undefined) return undefined
    const { batch, items, shape } = this.take(index)
    const lengths = numbersOf(shape)
    if (batch !== undefined) throw new MixingError("takes a shape from a request's data")
    if (lengths === undefined || elementCount(lengths) > maxNumbers) throw unknownArguments()
    return (
      items ?? Array.from({ length: elementCount(lengths) }, (_, at) => this.unknown(index, at))
    )
  }

  numbers(index: number, name?: string): number[] | undefined {
    const sizes = this.sizes(index, name)
    const numbers = sizes && numbersOf(sizes)
    if (sizes && !numbers) throw unknownArguments()
    return numbers
  }

  int(name: string, fallback: number): number {
    const attribute = this.node.attributes.get(name)
    // Some writers leave a zero out.
    return attribute === undefined ? fallback : (attribute.numbers[0] ?? 0)
  }

  ints(name: string): readonly number[] | undefined {
    return this.node.attributes.get(name)?.numbers
  }

  text(name: string): string | undefined {
    return this.node.attributes.get(name)?.text
  }

  /** A number that does not depend on the batch. */
  unknown(...place: readonly number[]): Dim {
    return derived('?node', this.id, ...place)
  }

  /** A length that does not depend on the batch. */
  unknownLength(...place: readonly number[]): Dim {
    return derived('node', this.id, ...place)
  }
}

export function unknownArguments(): MixingError {
  return new MixingError('has arguments that cannot be worked out from the graph')
}

export function numbersOf(dims: readonly Dim[]): number[] | undefined {
  const numbers = dims.map(numberOf)
  return numbers.every((it) => it !== undefined) ? numbers : undefined
}

export function axisIn(rank: number, axis: number): number {
  if (axis < -rank || axis >= rank) throw unknownArguments()
  return axis < 0 ? axis + rank : axis
}

export function range(start: number, end: number): number[] {
  return Array.from({ length: end - start }, (_, at) => start + at)
}

export function dimAt({ shape }: Pick<Shaped, 'shape'>, axis: number): Dim {
  return shape[axisIn(shape.length, axis)] as Dim
}

/** For an operator that works along `axes`. Gives them counted from the first. */
export function requireNonBatchAxes({ shape, batch }: Shaped, axes: readonly number[]): number[] {
  const counted = axes.map((axis) => axisIn(shape.length, axis))
  if (batch !== undefined && counted.includes(batch.axis)) throw new MixingError(acrossRows)
  return counted
}

export type Label = number | string
type Operand = readonly [Shaped, readonly Label[]]

/**
 * As Einsum does: each operand names its axes, and the result has those in `kept`. All batch axes
 * must have one name that is kept, and along it no other operand may vary.
 */
export function combine(kept: readonly Label[], ...operands: readonly Operand[]): Shaped {
  const [first, names = []] = operands.find(([{ batch }]) => batch !== undefined) ?? []
  const batchLabel = first?.batch && names[first.batch.axis]
  const lengths = new Map<Label, Dim>()
  for (const [{ shape, batch }, labels] of operands) {
    if (labels.length !== shape.length) throw unknownArguments()
    for (const [axis, label] of labels.entries()) {
      const dim = shape[axis] as Dim
      const isInPlace =
        axis === batch?.axis
          ? label === batchLabel && isSame(batch.outer, first?.batch?.outer)
          : label !== batchLabel || isSame(dim, one)
      if (!isInPlace) throw new MixingError(acrossRows)
      lengths.set(label, broadcast(lengths.get(label) ?? one, dim))
    }
  }
  const shape = kept.map((label) => lengths.get(label) ?? one)
  if (!first?.batch || batchLabel === undefined) return { shape }
  if (!kept.includes(batchLabel)) throw new MixingError(acrossRows)
  return { shape, batch: { axis: kept.indexOf(batchLabel), outer: first.batch.outer } }
}

/** Aligns the operands' last axes, as NumPy does. */
export function broadcastAll(operands: readonly Shaped[]): Shaped {
  const rank = Math.max(...operands.map(({ shape }) => shape.length))
  const labelled = operands.map((it) => [it, range(rank - it.shape.length, rank)] as const)
  return combine(range(0, rank), ...labelled)
}

/** `itemAt` takes a position along each axis. Undefined unless the tensor is small and all known. */
export function itemsOf(
  shape: readonly Dim[],
  itemAt: (position: readonly number[]) => Dim | undefined,
): Dim[] | undefined {
  const lengths = numbersOf(shape)
  if (lengths === undefined || elementCount(lengths) > maxNumbers) return undefined
  const items = range(0, elementCount(lengths)).map((flat) =>
    itemAt(lengths.map((n, axis) => Math.floor(flat / elementCount(lengths.slice(axis + 1))) % n)),
  )
  return items.every((item) => item !== undefined) ? items : undefined
}

/** The position may have more axes than the tensor, which is then broadcast. */
export function itemAt({ shape, items }: Shaped, position: readonly number[]): Dim | undefined {
  const lengths = numbersOf(shape)
  const own = position.slice(position.length - shape.length)
  const flat = lengths?.reduce((at, n, axis) => at * n + (n === 1 ? 0 : (own[axis] ?? 0)), 0)
  return items?.[flat ?? -1]
}

/** `result` with `items`. Where those are not known, the operands must not hold the batch's size. */
export function withItems(
  result: Shaped,
  operands: readonly Shaped[],
  items: readonly Dim[] | undefined,
): Shaped {
  if (!items && operands.some((it) => it.items?.some(hasBatch))) {
    throw new MixingError('computes with the size of the batch')
  }
  return { ...result, items, isFloat: operands.at(-1)?.isFloat }
}
