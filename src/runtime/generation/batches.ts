// The batches of sequences that go through the decoder together, and how they are formed.
import { sum } from '../../base/core/collections.js'
import type { CacheLayout, PaddingRule } from './cache-layout.js'
import { KvCache } from './kv-cache.js'

/** A padded batch widens by this much at a time, since that moves all of its cache. */
const widthStep = 32

export function paddedWidth(tokens: number): number {
  return Math.ceil(tokens / widthStep) * widthStep
}

/** A row, and where its cache is in the batch that it comes from. */
type PlacedRow<Row> = readonly [position: number, row: Row]

/** Rows that go through the decoder together, and their caches. */
export class Batch<Row = unknown> {
  readonly rows: Row[] = []
  readonly selfCache: KvCache
  readonly crossCache: KvCache

  constructor(readonly layout: CacheLayout) {
    this.selfCache = new KvCache(layout.selfCache)
    this.crossCache = new KvCache(layout.crossCache)
  }

  /** A batch of one row, for a prompt that has yet to be prefilled. */
  static empty(layout: CacheLayout): Batch {
    const batch = new Batch(layout)
    batch.rows.push(undefined)
    batch.selfCache.addEmpty()
    batch.crossCache.addEmpty()
    return batch
  }

  /** The tokens that it holds, without the padding. */
  get cachedTokens(): number {
    return sum(this.selfCache.lengths) + sum(this.crossCache.lengths)
  }

  /** Adds `rows`, each with a copy of the cache at its position in `other`. */
  take(other: Batch, rows: readonly PlacedRow<Row>[], rule: PaddingRule): void {
    const positions = rows.map(([position]) => position)
    const count = this.rows.length + rows.length
    const longestOf = (mine: KvCache, theirs: KvCache): number =>
      Math.max(mine.longest, ...positions.map((position) => theirs.lengths[position] ?? 0))
    const longest = longestOf(this.selfCache, other.selfCache)
    this.selfCache.reshape(rule === 'exact' ? longest : paddedWidth(longest + 1), count)
    this.selfCache.addFrom(other.selfCache, positions)
    this.crossCache.reshape(longestOf(this.crossCache, other.crossCache), count)
    this.crossCache.addFrom(other.crossCache, positions)
    this.rows.push(...rows.map(([, row]) => row))
  }

  dropWhere(isGone: (row: Row) => boolean): void {
    const count = this.rows.length
    for (let position = count - 1; position >= 0; position--) {
      if (!isGone(this.rows[position] as Row)) continue
      this.selfCache.remove(position)
      this.crossCache.remove(position)
      this.rows.copyWithin(position, -1).pop()
    }
    if (this.rows.length < count) this.crossCache.reshape(this.crossCache.longest)
  }
}

export interface BatchingRules {
  /** Undefined if each row must run by itself. */
  readonly rule: PaddingRule | undefined
  readonly maxRows: number
  /** Padding would count towards a sliding window, so from this width on there is none. */
  readonly attentionWindow: number
  /** One run reads all the weights, which takes as long as this many cached tokens do. */
  readonly tokensPerRun: number
}

/** Keeps rows in the batches that are fastest to run: few, but without much padding. */
export class BatchSet<Row> {
  #batches: Batch<Row>[] = []

  constructor(
    private readonly layout: CacheLayout,
    public rules: BatchingRules,
  ) {}

  get all(): readonly Batch<Row>[] {
    return this.#batches
  }

  get cachedTokens(): number {
    return sum(this.#batches.map(({ cachedTokens }) => cachedTokens))
  }

  ruleFor(longest: number): PaddingRule {
    const { rule = 'exact', attentionWindow } = this.rules
    return rule === 'masked' && paddedWidth(longest + 1) >= attentionWindow ? 'exact' : rule
  }

  /** Adds rows that each start from a copy of the prompt's cache. */
  add(prompt: Batch, rows: readonly Row[]): void {
    const entries = rows.map((row): PlacedRow<Row> => [0, row])
    this.#place(prompt, entries)
  }

  dropWhere(isGone: (row: Row) => boolean): void {
    for (const batch of this.#batches) batch.dropWhere(isGone)
    this.#batches = this.#batches.filter(({ rows }) => rows.length > 0)
  }

  /** Splits the batches that may no longer run as one, and joins those that are faster together. */
  regroup(): void {
    for (const batch of [...this.#batches]) {
      if (this.#mayShare(batch.selfCache.lengths)) continue
      this.#batches.splice(this.#batches.indexOf(batch), 1)
      for (const entry of batch.rows.entries()) this.#place(batch, [entry])
    }
    const batches = this.#batches.sort((one, other) => other.cachedTokens - one.cachedTokens)
    this.#batches = []
    for (const batch of batches) {
      const entries = [...batch.rows.entries()]
      const target = this.#bestTarget(batch, entries)
      if (target === undefined) this.#batches.push(batch)
      else this.#move(target, batch, entries)
    }
  }

  #place(from: Batch, entries: readonly PlacedRow<Row>[]): void {
    const size = this.rules.rule === undefined ? 1 : this.rules.maxRows
    for (let start = 0; start < entries.length; start += size) {
      const some = entries.slice(start, start + size)
      const target = this.#bestTarget(from, some) ?? new Batch<Row>(this.layout)
      if (target.rows.length === 0) this.#batches.push(target)
      this.#move(target, from, some)
    }
  }

  #move(target: Batch<Row>, from: Batch, entries: readonly PlacedRow<Row>[]): void {
    const longest = Math.max(target.selfCache.longest, from.selfCache.longest)
    target.take(from, entries, this.ruleFor(longest))
  }

  /** The batch that these rows slow down least, unless a run of their own is faster. */
  #bestTarget(from: Batch, entries: readonly PlacedRow<Row>[]): Batch<Row> | undefined {
    const selfLengths = entries.map(([position]) => from.selfCache.lengths[position] ?? 0)
    const crossLengths = entries.map(([position]) => from.crossCache.lengths[position] ?? 0)
    let [best, min]: [Batch<Row> | undefined, number] = [undefined, this.rules.tokensPerRun]
    for (const batch of this.#batches) {
      if (!this.#mayShare([...batch.selfCache.lengths, ...selfLengths])) continue
      const padding =
        addedPadding(batch.selfCache.lengths, selfLengths) +
        addedPadding(batch.crossCache.lengths, crossLengths)
      if (padding <= min) [best, min] = [batch, padding]
    }
    return best
  }

  #mayShare(lengths: readonly number[]): boolean {
    const { rule, maxRows } = this.rules
    if (lengths.length > (rule === undefined ? 1 : maxRows)) return false
    const longest = Math.max(...lengths)
    return this.ruleFor(longest) !== 'exact' || lengths.every((length) => length === longest)
  }
}

function addedPadding(some: readonly number[], others: readonly number[]): number {
  const area = (lengths: readonly number[]): number => lengths.length * Math.max(...lengths)
  return area([...some, ...others]) - area(some) - area(others)
}
