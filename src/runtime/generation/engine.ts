import { SharedError } from '../../base/core/errors.js'
import type { Candidate, GeneratorSetup, Prompt } from '../../base/core/generation.js'
import { Block, paddedWidth } from './block.js'
import { BlockSet, type Grouping } from './block-set.js'
import { Fork } from './fork.js'
import type { Network } from './network.js'

/** One request, as the engine sees it. */
export interface Work {
  /** Its prompts that have no room in the cache yet. */
  readonly waiting: Prompt[]
  /** Its candidates that have not ended. */
  open: number
  /** Tokens since this was last reset. */
  generated: number
  error: unknown
}

interface Reading {
  readonly work: Work
  readonly prompt: Prompt
  readonly block: Block
  done: number
}

interface Row {
  readonly work: Work
  readonly candidate: Candidate
  readonly mostTokens: number
  /** What it feeds to the next step. Undefined once it has ended. */
  token: number | undefined
}

export interface EngineLimits extends Pick<GeneratorSetup, 'maxCachedTokens' | 'prefillTokens'> {
  readonly readsInPieces: boolean
  /** A prompt's candidates may share its cache. */
  readonly forks: boolean
}

/**
 * An encoder-decoder's rows share a run only if they started together. While this many groups run,
 * newcomers gather for up to this many steps.
 */
const gathering = { groups: 2, steps: 16 }

/** In a fork each candidate's attention passes over all the others' tokens, which many make costly. */
const mostForked = 32

/** Takes prompts through the model a step at a time, within a budget of cached tokens. */
export class Engine {
  readonly #blocks: BlockSet<Row>
  #waiting: Work[] = []
  #readings: Reading[] = []
  /** Each with the tokens that it has reserved. */
  readonly #forks = new Map<Fork<Row>, number>()
  #stepsSinceStart = 0

  constructor(
    private readonly network: Network,
    private readonly limits: EngineLimits,
    grouping: Grouping,
  ) {
    this.#blocks = new BlockSet(network.layout, grouping)
  }

  get held(): number {
    const holders = [this.#blocks, ...this.#forks.keys(), ...this.#readings.map((it) => it.block)]
    return holders.reduce((sum, { held }) => sum + held, 0)
  }

  /** The next prompt has no room, until some rows end. */
  get isFull(): boolean {
    const next = this.#waiting[0]?.waiting[0]
    return next !== undefined && !this.#hasRoomFor(next)
  }

  regroup(change: Partial<Grouping>): void {
    this.#blocks.grouping = { ...this.#blocks.grouping, ...change }
  }

  add(prompts: readonly Prompt[]): Work {
    const open = prompts.reduce((sum, { candidates }) => sum + candidates.length, 0)
    const work: Work = { waiting: [...prompts], open, generated: 0, error: undefined }
    if (prompts.length > 0) this.#waiting.push(work)
    return work
  }

  remove(work: Work): void {
    this.#waiting = this.#waiting.filter((it) => it !== work)
    this.#readings = this.#readings.filter((it) => it.work !== work)
    this.#dropWhere((row) => row.work === work)
  }

  /** Gives every row a token, and reads on in the prompts. Resolves with the tokens read. */
  async step(): Promise<number> {
    this.#blocks.regroup()
    for (const block of this.#blocks.all) {
      const rule = this.#blocks.ruleFor(block.own.longest)
      await advance(block.rows, (ids) => this.network.run(block, ids, rule))
    }
    for (const fork of this.#forks.keys()) {
      await advance(fork.rows, (ids) => fork.step(this.network, ids))
    }
    this.#dropWhere(({ token }) => token === undefined)
    this.#admit()
    return this.#isGathering() ? 0 : this.#readSome()
  }

  #dropWhere(isGone: (row: Row) => boolean): void {
    this.#blocks.dropWhere(isGone)
    for (const fork of this.#forks.keys()) {
      fork.rows = fork.rows.filter((row) => !isGone(row))
      if (fork.rows.length === 0) this.#forks.delete(fork)
    }
  }

  /** In order of arrival. A request with many prompts goes to the back after each. */
  #admit(): void {
    for (let work = this.#waiting[0]; work !== undefined; work = this.#waiting[0]) {
      const prompt = work.waiting[0] as Prompt
      const isHogging = this.#readings.filter((it) => it.work === work).length >= 16
      if (isHogging && this.#waiting.length === 1) return
      if (!this.#hasRoomFor(prompt)) return
      const block = Block.empty(this.network.layout)
      this.#readings.push({ work, prompt, block, done: 0 })
      work.waiting.shift()
      this.#waiting.shift()
      if (work.waiting.length > 0) this.#waiting.push(work)
    }
  }

  /** Each row reserves the most that it can come to hold, so none is ever stopped for room. */
  #hasRoomFor(prompt: Prompt): boolean {
    let reserved = 0
    for (const { mostTokens, candidates } of [prompt, ...this.#readings.map((it) => it.prompt)]) {
      reserved += mostTokens * candidates.length
    }
    for (const { rows } of this.#blocks.all) for (const row of rows) reserved += row.mostTokens
    for (const tokens of this.#forks.values()) reserved += tokens
    return reserved <= this.limits.maxCachedTokens
  }

  #isGathering(): boolean {
    const { rule } = this.#blocks.grouping
    const groups = this.#blocks.all.length
    this.#stepsSinceStart += 1
    if (this.network.graphs.encoder === undefined || rule !== 'exact') return false
    return groups >= gathering.groups && this.#stepsSinceStart < gathering.steps
  }

  /**
   * Reads a piece of the oldest prompt, and as much again of those that end within that. A prompt's
   * pieces are the same under any load, so its logits are too.
   */
  async #readSome(): Promise<number> {
    const { prefillTokens, readsInPieces } = this.limits
    let [read, spare] = [0, prefillTokens]
    for (const [position, reading] of [...this.#readings].entries()) {
      const left = reading.prompt.ids.length - reading.done
      if (position > 0 && left > spare) continue
      if (position > 0) spare -= left
      const count = readsInPieces ? Math.min(left, prefillTokens) : left
      await this.#read(reading, count).catch((error: unknown) => {
        reading.work.error ??= error
      })
      read += count
      this.#stepsSinceStart = 0
    }
    return read
  }

  async #read(reading: Reading, count: number): Promise<void> {
    const { work, prompt, block, done } = reading
    const logits = await this.network.read(block, prompt.ids.slice(done, done + count))
    reading.done += count
    if (reading.done < prompt.ids.length) return
    this.#readings.splice(this.#readings.indexOf(reading), 1)
    const { candidates, mostTokens } = prompt
    const rows = candidates.map((candidate): Row => ({ work, candidate, mostTokens, token: 0 }))
    for (const row of rows) choose(row, logits)
    const going = rows.filter(({ token }) => token !== undefined)
    const forkTokens = prompt.ids.length + going.length * (mostTokens - prompt.ids.length)
    if (this.#shouldFork(going.length, prompt.ids.length, forkTokens)) {
      this.#forks.set(new Fork(block, going), forkTokens)
    } else {
      this.#blocks.add(block, going)
    }
  }

  /** A fork needs a run of its own, so the copies that it saves must be worth a good part of one. */
  #shouldFork(rows: number, promptTokens: number, forkTokens: number): boolean {
    const { rule, attentionWindow, tokensPerRun } = this.#blocks.grouping
    if (!this.limits.forks || rule !== 'masked' || rows > mostForked) return false
    if (paddedWidth(forkTokens) + rows >= attentionWindow) return false
    return (rows - 1) * promptTokens > tokensPerRun / 4
  }
}

async function advance(
  rows: readonly Row[],
  run: (ids: readonly number[]) => Promise<Float32Array[]>,
): Promise<void> {
  try {
    const logits = await run(rows.map(({ token }) => token ?? 0))
    for (const [index, row] of rows.entries()) choose(row, logits[index] as Float32Array)
  } catch (error) {
    const isShared = rows.some(({ work }) => work !== rows[0]?.work)
    for (const { work } of rows) work.error ??= isShared ? new SharedError(error) : error
  }
}

function choose(row: Row, logits: Float32Array): void {
  try {
    row.token = row.candidate.next(logits)
    row.work.generated += 1
    if (row.token === undefined) row.work.open -= 1
  } catch (error) {
    row.work.error ??= error
  }
}
