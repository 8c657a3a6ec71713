import { Block, type Placed, paddedWidth } from './block.js'
import type { Layout, PaddingRule } from './layout.js'

export interface Grouping {
  /** Undefined if each row must run by itself. */
  readonly rule: PaddingRule | undefined
  readonly maxRows: number
  /** Padding would count towards a sliding window, so from this width on there is none. */
  readonly attentionWindow: number
  /** One run reads all the weights, which takes as long as this many cached tokens do. */
  readonly tokensPerRun: number
}

/** Keeps rows in the blocks that are quickest to run: few, but without much padding. */
export class BlockSet<Row> {
  #blocks: Block<Row>[] = []

  constructor(
    private readonly layout: Layout,
    public grouping: Grouping,
  ) {}

  get all(): readonly Block<Row>[] {
    return this.#blocks
  }

  get held(): number {
    return this.#blocks.reduce((sum, block) => sum + block.held, 0)
  }

  ruleFor(longest: number): PaddingRule {
    const { rule = 'exact', attentionWindow } = this.grouping
    return rule === 'masked' && paddedWidth(longest + 1) >= attentionWindow ? 'exact' : rule
  }

  /** Adds rows that each start from a copy of the prompt's cache. */
  add(prompt: Block, rows: readonly Row[]): void {
    const entries = rows.map((row): Placed<Row> => [0, row])
    this.#place(prompt, entries)
  }

  dropWhere(isGone: (row: Row) => boolean): void {
    for (const block of this.#blocks) block.dropWhere(isGone)
    this.#blocks = this.#blocks.filter(({ rows }) => rows.length > 0)
  }

  /** Splits the blocks that may no longer run as one, and joins those that are quicker so. */
  regroup(): void {
    for (const block of [...this.#blocks]) {
      if (this.#mayShare(block.own.lengths)) continue
      this.#blocks.splice(this.#blocks.indexOf(block), 1)
      for (const entry of block.rows.entries()) this.#place(block, [entry])
    }
    const blocks = this.#blocks.sort((one, other) => other.held - one.held)
    this.#blocks = []
    for (const block of blocks) {
      const entries = [...block.rows.entries()]
      const host = this.#bestHost(block, entries)
      if (host === undefined) this.#blocks.push(block)
      else this.#move(host, block, entries)
    }
  }

  #place(from: Block, entries: readonly Placed<Row>[]): void {
    const size = this.grouping.rule === undefined ? 1 : this.grouping.maxRows
    for (let start = 0; start < entries.length; start += size) {
      const some = entries.slice(start, start + size)
      const host = this.#bestHost(from, some) ?? new Block<Row>(this.layout)
      if (host.rows.length === 0) this.#blocks.push(host)
      this.#move(host, from, some)
    }
  }

  #move(host: Block<Row>, from: Block, entries: readonly Placed<Row>[]): void {
    host.take(from, entries, this.ruleFor(Math.max(host.own.longest, from.own.longest)))
  }

  /** The block that these rows slow down least, unless a run of their own is quicker. */
  #bestHost(from: Block, entries: readonly Placed<Row>[]): Block<Row> | undefined {
    const own = entries.map(([position]) => from.own.lengths[position] ?? 0)
    const source = entries.map(([position]) => from.source.lengths[position] ?? 0)
    let [best, least]: [Block<Row> | undefined, number] = [undefined, this.grouping.tokensPerRun]
    for (const block of this.#blocks) {
      if (!this.#mayShare([...block.own.lengths, ...own])) continue
      const padding =
        addedPadding(block.own.lengths, own) + addedPadding(block.source.lengths, source)
      if (padding <= least) [best, least] = [block, padding]
    }
    return best
  }

  #mayShare(lengths: readonly number[]): boolean {
    const { rule, maxRows } = this.grouping
    if (lengths.length > (rule === undefined ? 1 : maxRows)) return false
    const longest = Math.max(...lengths)
    return this.ruleFor(longest) !== 'exact' || lengths.every((length) => length === longest)
  }
}

function addedPadding(some: readonly number[], others: readonly number[]): number {
  const area = (lengths: readonly number[]): number => lengths.length * Math.max(...lengths)
  return area([...some, ...others]) - area(some) - area(others)
}
