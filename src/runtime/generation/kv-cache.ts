import type { Tensor } from '../../base/core/tensor.js'

/** One tensor of the cache, as [rows, heads, width, size]. */
export interface KvTensor {
  readonly input: string
  /** Where its entries come from. */
  readonly output: string
  readonly type: 'float32' | 'float16'
  /** Undefined if the tensor has no such axis. */
  readonly heads: number | undefined
  readonly size: number
}

type Cells = Float32Array | Uint16Array

interface Layer {
  readonly plane: KvTensor
  readonly heads: number
  cells: Cells
}

export function bytesPerToken(planes: readonly KvTensor[]): number {
  const bytesOf = ({ type, heads = 1, size }: KvTensor): number =>
    heads * size * (type === 'float32' ? 4 : 2)
  return planes.reduce((sum, plane) => sum + bytesOf(plane), 0)
}

/** Room to grow into, so that most changes of shape need no new memory. */
const slack = 1.25

/** The caches of several rows, laid out as the graph reads them: each at the left, then zeros. */
export class KvCache {
  /** The tokens in each row. */
  readonly lengths: number[] = []
  /** Only `reshape` changes it. */
  width = 0
  readonly #layers: readonly Layer[]

  constructor(planes: readonly KvTensor[]) {
    this.#layers = planes.map((plane) => ({
      plane,
      heads: plane.heads ?? 1,
      cells: allocate(plane, 0),
    }))
  }

  get longest(): number {
    return Math.max(0, ...this.lengths)
  }

  /** Views, which are good until the next change. */
  tensors(): Record<string, Tensor> {
    const [rows, width] = [this.lengths.length, this.width]
    const entries = this.#layers.map(({ plane, heads, cells }) => {
      const { input, type, size } = plane
      const dims = plane.heads === undefined ? [rows, width, size] : [rows, heads, width, size]
      return [input, { type, dims, data: cells.subarray(0, rows * heads * width * size) }]
    })
    return Object.fromEntries(entries)
  }

  /** Makes room for `rows` rows of `width`, which no row may be longer than. */
  reshape(width: number, rows = this.lengths.length): void {
    const before = this.width
    for (const layer of this.#layers) {
      const { plane, heads, cells } = layer
      const needed = rows * heads * width * plane.size
      const fits = needed <= cells.length && needed * slack ** 4 >= cells.length
      if (fits && width === before) continue
      layer.cells = fits ? cells : allocate(plane, Math.ceil(needed * slack))
      const lines = this.lengths.length * heads
      for (let count = 0; count < lines; count++) {
        // In place, a line must not land on one that has yet to move.
        const line = width > before ? lines - 1 - count : count
        const used = (this.lengths[Math.floor(line / heads)] ?? 0) * plane.size
        const [from, to] = [line * before * plane.size, line * width * plane.size]
        layer.cells.set(cells.subarray(from, from + used), to)
        layer.cells.fill(0, to + used, to + width * plane.size)
      }
    }
    this.width = width
  }

  /** Adds a row with nothing in it. The sheet must have no width yet. */
  addEmpty(): void {
    this.lengths.push(0)
  }

  /** Adds copies of another sheet's rows. There must be room for them. */
  addFrom(other: KvCache, rows: readonly number[]): void {
    for (const row of rows) this.#copy(other, row, this.lengths.length)
  }

  /** The last row takes its place. */
  remove(row: number): void {
    const last = this.lengths.length - 1
    if (row !== last) this.#copy(this, last, row)
    this.lengths.pop()
  }

  /** Adds `count` tokens to each row, from the columns of `outputs` that start at `columnOf(row)`. */
  extend(
    outputs: Readonly<Record<string, Tensor>>,
    count: number,
    columnOf: (row: number) => number,
  ): void {
    for (const { plane, heads, cells } of this.#layers) {
      const { data, dims } = outputs[plane.output] as Tensor<KvTensor['type']>
      const given = dims.at(-2) ?? 0
      for (const [row, length] of this.lengths.entries()) {
        for (let line = row * heads; line < (row + 1) * heads; line++) {
          const from = (line * given + columnOf(row)) * plane.size
          const to = (line * this.width + length) * plane.size
          cells.set(data.subarray(from, from + count * plane.size), to)
        }
      }
    }
    for (const [row, length] of this.lengths.entries()) this.lengths[row] = length + count
  }

  #copy(source: KvCache, from: number, to: number): void {
    const length = source.lengths[from] ?? 0
    for (const [index, { plane, heads, cells }] of this.#layers.entries()) {
      const given = (source.#layers[index] as Layer).cells
      for (let head = 0; head < heads; head++) {
        const start = (from * heads + head) * source.width * plane.size
        const target = (to * heads + head) * this.width * plane.size
        cells.set(given.subarray(start, start + length * plane.size), target)
        // A mask does not hide a NaN that an earlier row left.
        cells.fill(0, target + length * plane.size, target + this.width * plane.size)
      }
    }
    this.lengths[to] = length
  }
}

function allocate({ type }: KvTensor, length: number): Cells {
  return type === 'float32' ? new Float32Array(length) : new Uint16Array(length)
}
