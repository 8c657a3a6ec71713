// Continuous batching: which prompts are prefilled and which sequences are decoded at each step.

import { sum } from '../../base/core/collections.js'
import { SharedError } from '../../base/core/errors.js'
import type { Candidate, GeneratorSetup, Prompt } from '../../base/core/generation.js'
import { Batch, type BatchingRules, BatchSet, paddedWidth } from './batches.js'
import { Fork, type ModelRunner } from './model-runner.js'

/** One request, as the engine sees it. */
export interface EngineRequest {
  /** Its prompts that have no room in the cache yet. */
  readonly waiting: Prompt[]
  /** Its candidates that have not ended. */
  open: number
  /** Tokens since this was last reset. */
  generated: number
  error: unknown
}

interface Prefill {
  readonly request: EngineRequest
  readonly prompt: Prompt
  readonly batch: Batch
  done: number
}

interface Sequence {
  readonly request: EngineRequest
  readonly candidate: Candidate
  readonly maxTokens: number
  /** What it feeds to the next step. Undefined once it has ended. */
  token: number | undefined
}

interface EngineLimits extends Pick<GeneratorSetup, 'maxCachedTokens' | 'prefillTokens'> {
  readonly prefillsInChunks: boolean
  /** A prompt's candidates may share its cache. */
  readonly forks: boolean
}

/**
 * An encoder-decoder's rows share a run only if they started together. While this many groups run,
 * new prompts wait for up to this many steps.
 */
const admissionDelay = { groups: 2, steps: 16 }

/** In a fork each candidate's attention passes over all the others' tokens, which many make costly. */
const maxForkRows = 32

/** For a list of prompts that waits alone, so that a later request need not wait for all of them. */
const maxPrefillsPerRequest = 16

/** Admits prompts within a budget of cached tokens. */
export class Engine {
  readonly #batches: BatchSet<Sequence>
  #waiting: EngineRequest[] = []
  #prefills: Prefill[] = []
  /** Each with the tokens that it has reserved. */
  readonly #forks = new Map<Fork<Sequence>, number>()
  #stepsSinceStart = 0

  constructor(
    private readonly runner: ModelRunner,
    private readonly limits: EngineLimits,
    rules: BatchingRules,
  ) {
    this.#batches = new BatchSet(runner.layout, rules)
  }

  get cachedTokens(): number {
    const holders = [this.#batches, ...this.#forks.keys(), ...this.#prefills.map((it) => it.batch)]
    return sum(holders.map(({ cachedTokens }) => cachedTokens))
  }

  /** The next prompt has no room, until some rows end. */
  get isFull(): boolean {
    const next = this.#waiting[0]?.waiting[0]
    return next !== undefined && !this.#hasRoomFor(next)
  }

  regroup(change: Partial<BatchingRules>): void {
    this.#batches.rules = { ...this.#batches.rules, ...change }
  }

  add(prompts: readonly Prompt[]): EngineRequest {
    const open = sum(prompts.map(({ candidates }) => candidates.length))
    const request: EngineRequest = { waiting: [...prompts], open, generated: 0, error: undefined }
    if (prompts.length > 0) this.#waiting.push(request)
    return request
  }

  remove(request: EngineRequest): void {
    this.#waiting = this.#waiting.filter((it) => it !== request)
    this.#prefills = this.#prefills.filter((it) => it.request !== request)
    this.#dropWhere((row) => row.request === request)
  }

  /** Gives every row a token, and prefills more of the prompts. Resolves with the tokens prefilled. */
  async step(): Promise<number> {
    this.#batches.regroup()
    for (const batch of this.#batches.all) {
      const rule = this.#batches.ruleFor(batch.selfCache.longest)
      await advance(batch.rows, (ids) => this.runner.run(batch, ids, rule))
    }
    for (const fork of this.#forks.keys()) {
      await advance(fork.rows, (ids) => fork.step(this.runner, ids))
    }
    this.#dropWhere(({ token }) => token === undefined)
    this.#admit()
    return this.#isDelayingAdmission() ? 0 : this.#prefillSome()
  }

  #dropWhere(isGone: (row: Sequence) => boolean): void {
    this.#batches.dropWhere(isGone)
    for (const fork of this.#forks.keys()) {
      fork.rows = fork.rows.filter((row) => !isGone(row))
      if (fork.rows.length === 0) this.#forks.delete(fork)
    }
  }

  /** In order of arrival. A request with many prompts goes to the back after each. */
  #admit(): void {
    for (let request = this.#waiting[0]; request !== undefined; request = this.#waiting[0]) {
      const prompt = request.waiting[0] as Prompt
      const prefills = this.#prefills.filter((it) => it.request === request).length
      if (prefills >= maxPrefillsPerRequest && this.#waiting.length === 1) return
      if (!this.#hasRoomFor(prompt)) return
      const batch = Batch.empty(this.runner.layout)
      this.#prefills.push({ request, prompt, batch, done: 0 })
      request.waiting.shift()
      this.#waiting.shift()
      if (request.waiting.length > 0) this.#waiting.push(request)
    }
  }

  /** Each row reserves its maximum length, so none is ever preempted. */
  #hasRoomFor(prompt: Prompt): boolean {
    let reserved = 0
    for (const { maxTokens, candidates } of [prompt, ...this.#prefills.map((it) => it.prompt)]) {
      reserved += maxTokens * candidates.length
    }
    for (const { rows } of this.#batches.all) for (const row of rows) reserved += row.maxTokens
    for (const tokens of this.#forks.values()) reserved += tokens
    return reserved <= this.limits.maxCachedTokens
  }

  #isDelayingAdmission(): boolean {
    const { rule } = this.#batches.rules
    const groups = this.#batches.all.length
    this.#stepsSinceStart += 1
    if (this.runner.graphs.encoder === undefined || rule !== 'exact') return false
    return groups >= admissionDelay.groups && this.#stepsSinceStart < admissionDelay.steps
  }

  /**
   * Prefills a chunk of the oldest prompt, and as much again of those that end within that. A prompt's
   * chunks are the same under any load, so its logits are too.
   */
  async #prefillSome(): Promise<number> {
    const { prefillTokens, prefillsInChunks } = this.limits
    let [total, spare] = [0, prefillTokens]
    for (const [position, prefill] of [...this.#prefills].entries()) {
      const left = prefill.prompt.ids.length - prefill.done
      if (position > 0 && left > spare) continue
      if (position > 0) spare -= left
      const count = prefillsInChunks ? Math.min(left, prefillTokens) : left
      await this.#prefill(prefill, count).catch((error: unknown) => {
        prefill.request.error ??= error
      })
      total += count
      this.#stepsSinceStart = 0
    }
    return total
  }

  async #prefill(prefill: Prefill, count: number): Promise<void> {
    const { request, prompt, batch, done } = prefill
    const logits = await this.runner.prefill(batch, prompt.ids.slice(done, done + count))
    prefill.done += count
    if (prefill.done < prompt.ids.length) return
    this.#prefills.splice(this.#prefills.indexOf(prefill), 1)
    const { candidates, maxTokens } = prompt
    const rows: Sequence[] = candidates.map((candidate) => ({
      request,
      candidate,
      maxTokens,
      token: 0,
    }))
    for (const row of rows) choose(row, logits)
    const unfinished = rows.filter(({ token }) => token !== undefined)
    const forkTokens = prompt.ids.length + unfinished.length * (maxTokens - prompt.ids.length)
    if (this.#shouldFork(unfinished.length, prompt.ids.length, forkTokens)) {
      this.#forks.set(new Fork(batch, unfinished), forkTokens)
    } else {
      this.#batches.add(batch, unfinished)
    }
  }

  /** A fork needs a run of its own, so the copies that it saves must be worth a good part of one. */
  #shouldFork(rows: number, promptTokens: number, forkTokens: number): boolean {
    const { rule, attentionWindow, tokensPerRun } = this.#batches.rules
    if (!this.limits.forks || rule !== 'masked' || rows > maxForkRows) return false
    if (paddedWidth(forkTokens) + rows >= attentionWindow) return false
    return (rows - 1) * promptTokens > tokensPerRun / 4
  }
}

async function advance(
  rows: readonly Sequence[],
  run: (ids: readonly number[]) => Promise<Float32Array[]>,
): Promise<void> {
  try {
    const logits = await run(rows.map(({ token }) => token ?? 0))
    for (const [index, row] of rows.entries()) choose(row, logits[index] as Float32Array)
  } catch (error) {
    const isShared = rows.some(({ request }) => request !== rows[0]?.request)
    for (const { request } of rows) request.error ??= isShared ? new SharedError(error) : error
  }
}

function choose(row: Sequence, logits: Float32Array): void {
  try {
    row.token = row.candidate.next(logits)
    row.request.generated += 1
    if (row.token === undefined) row.request.open -= 1
  } catch (error) {
    row.request.error ??= error
  }
}
