// The keys and values of a batch's tokens, kept between the runs of the decoder.
import { sum } from '../../base/core/collections.js'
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

type Values = Float32Array | Uint16Array

interface Layer {
  readonly kvTensor: KvTensor
  readonly heads: number
  values: Values
}

export function bytesPerToken(kvTensors: readonly KvTensor[]): number {
  const bytesOf = ({ type, heads = 1, size }: KvTensor): number =>
    heads * size * (type === 'float32' ? 4 : 2)
  return sum(kvTensors.map(bytesOf))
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

  constructor(kvTensors: readonly KvTensor[]) {
    this.#layers = kvTensors.map((kvTensor) => ({
      kvTensor,
      heads: kvTensor.heads ?? 1,
      values: allocate(kvTensor, 0),
    }))
  }

  get longest(): number {
    return Math.max(0, ...this.lengths)
  }

  /** Views, which are good until the next change. */
  tensors(): Record<string, Tensor> {
    const [rows, width] = [this.lengths.length, this.width]
    const entries = this.#layers.map(({ kvTensor, heads, values }) => {
      const { input, type, size } = kvTensor
      const dims = kvTensor.heads === undefined ? [rows, width, size] : [rows, heads, width, size]
      return [input, { type, dims, data: values.subarray(0, rows * heads * width * size) }]
    })
    return Object.fromEntries(entries)
  }

  /** Makes room for `rows` rows of `width`, which no row may be longer than. */
  reshape(width: number, rows = this.lengths.length): void {
    const before = this.width
    for (const layer of this.#layers) {
      const { kvTensor, heads, values } = layer
      const needed = rows * heads * width * kvTensor.size
      const fits = needed <= values.length && needed * slack ** 4 >= values.length
      if (fits && width === before) continue
      layer.values = fits ? values : allocate(kvTensor, Math.ceil(needed * slack))
      const lines = this.lengths.length * heads
      for (let count = 0; count < lines; count++) {
        // In place, a line must not land on one that has yet to move.
        const line = width > before ? lines - 1 - count : count
        const used = (this.lengths[Math.floor(line / heads)] ?? 0) * kvTensor.size
        const [from, to] = [line * before * kvTensor.size, line * width * kvTensor.size]
        layer.values.set(values.subarray(from, from + used), to)
        layer.values.fill(0, to + used, to + width * kvTensor.size)
      }
    }
    this.width = width
  }

  /** Adds a row with nothing in it. The cache must have no width yet. */
  addEmpty(): void {
    this.lengths.push(0)
  }

  /** Adds copies of another cache's rows. There must be room for them. */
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
    for (const { kvTensor, heads, values } of this.#layers) {
      const { data, dims } = outputs[kvTensor.output] as Tensor<KvTensor['type']>
      const given = dims.at(-2) ?? 0
      for (const [row, length] of this.lengths.entries()) {
        for (let line = row * heads; line < (row + 1) * heads; line++) {
          const from = (line * given + columnOf(row)) * kvTensor.size
          const to = (line * this.width + length) * kvTensor.size
          values.set(data.subarray(from, from + count * kvTensor.size), to)
        }
      }
    }
    for (const [row, length] of this.lengths.entries()) this.lengths[row] = length + count
  }

  #copy(source: KvCache, from: number, to: number): void {
    const length = source.lengths[from] ?? 0
    for (const [index, { kvTensor, heads, values }] of this.#layers.entries()) {
      const given = (source.#layers[index] as Layer).values
      for (let head = 0; head < heads; head++) {
        const start = (from * heads + head) * source.width * kvTensor.size
        const target = (to * heads + head) * this.width * kvTensor.size
        values.set(given.subarray(start, start + length * kvTensor.size), target)
        // A mask does not hide a NaN that an earlier row left.
        values.fill(0, target + length * kvTensor.size, target + this.width * kvTensor.size)
      }
    }
    this.lengths[to] = length
  }
}

function allocate({ type }: KvTensor, length: number): Values {
  return type === 'float32' ? new Float32Array(length) : new Uint16Array(length)
}
