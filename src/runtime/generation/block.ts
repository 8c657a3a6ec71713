import { sum } from '../../base/core/numbers.js'
import { KvCache } from './kv-cache.js'
import type { Layout, PaddingRule } from './layout.js'

/** A padded block widens by this much at a time, since that moves all of its cache. */
const granule = 32

export function paddedWidth(tokens: number): number {
  return Math.ceil(tokens / granule) * granule
}

/** A row, and where its cache is in the block that it comes from. */
export type Placed<Row> = readonly [position: number, row: Row]

/** Rows that go through the decoder together, and their caches. */
export class Block<Row = unknown> {
  readonly rows: Row[] = []
  readonly own: KvCache
  readonly source: KvCache

  constructor(readonly layout: Layout) {
    this.own = new KvCache(layout.own)
    this.source = new KvCache(layout.source)
  }

  /** A block of one row, for a prompt that has yet to be read. */
  static empty(layout: Layout): Block {
    const block = new Block(layout)
    block.rows.push(undefined)
    block.own.addEmpty()
    block.source.addEmpty()
    return block
  }

  /** The tokens that it holds, without the padding. */
  get held(): number {
    return sum(this.own.lengths) + sum(this.source.lengths)
  }

  /** Adds `rows`, each with a copy of the cache at its position in `other`. */
  take(other: Block, rows: readonly Placed<Row>[], rule: PaddingRule): void {
    const positions = rows.map(([position]) => position)
    const count = this.rows.length + rows.length
    const longestOf = (mine: KvCache, theirs: KvCache): number =>
      Math.max(mine.longest, ...positions.map((position) => theirs.lengths[position] ?? 0))
    const longest = longestOf(this.own, other.own)
    this.own.reshape(rule === 'exact' ? longest : paddedWidth(longest + 1), count)
    this.own.addFrom(other.own, positions)
    this.source.reshape(longestOf(this.source, other.source), count)
    this.source.addFrom(other.source, positions)
    this.rows.push(...rows.map(([, row]) => row))
  }

  dropWhere(isGone: (row: Row) => boolean): void {
    const count = this.rows.length
    for (let position = count - 1; position >= 0; position--) {
      if (!isGone(this.rows[position] as Row)) continue
      this.own.remove(position)
      this.source.remove(position)
      this.rows.copyWithin(position, -1).pop()
    }
    if (this.rows.length < count) this.source.reshape(this.source.longest)
  }
}
