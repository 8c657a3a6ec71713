import type { Cancel } from '../../base/core/clock.js'
import { WorkerLoss } from '../../base/core/errors.js'
import type { TokenObserver } from '../../base/core/metrics.js'
import { deferred } from '../../base/core/mutex.js'
import type {
  BatchRunner,
  CacheUse,
  Scorer,
  StepInput,
  StepResult,
  StepRunner,
} from '../../base/core/worker.js'
import { decideBatch } from './batcher.js'
import {
  type Attachment,
  QueueScheduler,
  type ScheduledRequest,
  type SchedulerLimits,
  type SchedulerOptions,
  withResponseTimeout,
  workerDied,
} from './scheduler.js'

/** For generators: requests join and leave a worker between its steps. */
export class StepScheduler extends QueueScheduler {
  /** Those that are being detached too, until their requests have ended. */
  readonly #slots = new Set<StepSlot>()

  constructor(
    options: SchedulerOptions,
    private readonly tokens: TokenObserver,
    private readonly score: Scorer,
  ) {
    super(options)
  }

  attach(runner: BatchRunner, onLost: (loss: WorkerLoss) => void): Attachment {
    if (!canStep(runner)) throw new Error('This kind of worker cannot generate.')
    const slot = new StepSlot(runner, onLost)
    this.#slots.add(slot)
    this.dispatch()
    return {
      get busy() {
        return !slot.isEmpty
      },
      detach: () => {
        slot.isOpen = false
        this.dispatch()
        return slot.gone.promise
      },
    }
  }

  protected get workers(): number {
    return [...this.#slots].filter((slot) => slot.isOpen).length
  }

  protected get room(): number {
    return this.#slotsWithRoom().reduce((sum, slot) => sum + this.batchSize - slot.load, 0)
  }

  protected override onCancelled(entry: ScheduledRequest): void {
    for (const slot of this.#slots) slot.leave(entry)
    this.dispatchSoon()
  }

  protected startNext(limits: SchedulerLimits, now: number): number | boolean {
    let waitMs: number | false = false
    for (const slot of this.#slots) {
      if (slot.isStepping) continue
      waitMs = this.#fill(slot, limits, now) ?? waitMs
      if (slot.hasWork) void this.#step(slot)
      else if (!slot.isOpen && slot.isEmpty) this.#remove(slot)
    }
    return waitMs
  }

  #slotsWithRoom(): StepSlot[] {
    return [...this.#slots].filter((it) => it.isOpen && !it.isFull && it.load < this.batchSize)
  }

  /** Gives the worker its share of the queue. Only an idle one waits, for a fuller batch. */
  #fill(slot: StepSlot, limits: SchedulerLimits, now: number): number | undefined {
    const { oldest, length: queued } = this.queue
    const withRoom = oldest === undefined ? [] : this.#slotsWithRoom()
    if (oldest === undefined || !withRoom.includes(slot)) return undefined
    const decision = decideBatch(
      { ...limits, maxBatchDelayMs: slot.load === 0 ? limits.maxBatchDelayMs : 0 },
      { queued, running: 0, workers: 1, waitedMs: now - oldest.arrivedAt },
    )
    if ('waitMs' in decision) return decision.waitMs
    const demand = withRoom.reduce((sum, it) => sum + it.load, queued)
    const share = limits.spread ? Math.ceil(demand / withRoom.length) : limits.batchSize
    const max = Math.min(share, limits.batchSize) - slot.load
    if (max <= 0) return undefined
    const entries = this.queue.take(max, this.estimator.at(now))
    for (const entry of entries) slot.join(entry)
    this.markStarted(entries, slot.load, now)
    return undefined
  }

  async #step(slot: StepSlot): Promise<void> {
    const [size, startedAt] = [slot.load, this.clock.now()]
    const input = slot.takeInput()
    slot.isStepping = true
    const { responseTimeoutMs } = this.limits
    const result = await withResponseTimeout(this.clock, responseTimeoutMs, () =>
      slot.runner.step(input),
    )
    if (result instanceof WorkerLoss) {
      const members = slot.clear()
      this.#remove(slot)
      slot.onLost(result)
      for (const { entry } of members) this.fail(entry, workerDied(result))
    } else {
      if (size > 0) this.options.observer.batchEnded(size, this.clock.now() - startedAt, result)
      this.#onStepResult(slot, result)
      slot.isStepping = false
    }
    this.dispatch()
  }

  #onStepResult(slot: StepSlot, result: StepResult): void {
    const now = this.clock.now()
    slot.isFull = result.isFull
    slot.cache = result.cache
    this.#reportCache()
    const generated = result.generated.reduce((sum, [, tokens]) => sum + tokens, 0)
    this.tokens.tokensHandled(result.promptTokens, generated)
    for (const [key, tokens] of result.generated) this.#count(slot.member(key), tokens, now)
    for (const [key, outcome] of result.outcomes) {
      const member = slot.member(key)
      if (member === undefined) continue
      if (outcome.kind !== 'chunk') slot.forget(key)
      if (outcome.kind === 'done') this.#learn(member, now)
      this.deliver(member.entry, outcome, now)
    }
    for (const [key, scoring] of result.toScore) {
      const member = slot.member(key)
      if (member === undefined) continue
      member.isScoring = true
      member.cancelScoring = this.score(scoring, member.entry.request, (ending) => {
        if (slot.member(key) === undefined) return
        if ('rewards' in ending) {
          slot.resume(key, ending.rewards)
        } else {
          slot.leave(member.entry)
          this.fail(member.entry, ending.failure)
        }
        this.dispatchSoon()
      })
    }
  }

  #count(member: HeldRequest | undefined, tokens: number, now: number): void {
    if (member === undefined) return
    if (member.firstTokenAt === undefined) {
      member.firstTokenAt = now
      this.tokens.firstToken(now - member.entry.arrivedAt)
    } else {
      member.laterTokens += tokens
    }
    member.lastTokenAt = now
  }

  #learn({ entry, firstTokenAt = 0, lastTokenAt, laterTokens }: HeldRequest, now: number): void {
    this.estimator.batchEnded([entry], entry.startedAt, now)
    const seconds = (lastTokenAt - firstTokenAt) / 1000
    if (seconds > 0) this.tokens.generationEnded(laterTokens / seconds)
  }

  #remove(slot: StepSlot): void {
    this.#slots.delete(slot)
    this.#reportCache()
    slot.gone.resolve()
  }

  #reportCache(): void {
    const uses = [...this.#slots].map((slot) => slot.cache)
    this.tokens.cacheChanged({
      held: uses.reduce((sum, use) => sum + use.held, 0),
      budget: uses.reduce((sum, use) => sum + use.budget, 0),
    })
  }
}

function canStep(runner: BatchRunner): runner is StepRunner {
  return 'step' in runner
}

/** A request that a generator's worker holds. */
export interface HeldRequest {
  readonly entry: ScheduledRequest
  /** It waits for a reward model, and takes no place in the batch. */
  isScoring: boolean
  cancelScoring?: Cancel
  firstTokenAt?: number
  lastTokenAt: number
  laterTokens: number
}

type Growing<Order> = {
  [Key in keyof Order]: Order[Key] extends readonly (infer It)[] ? It[] : never
}

/** One worker of a generator: whom it holds, and what it has yet to be told. */
export class StepSlot {
  isOpen = true
  isStepping = false
  isFull = false
  cache: CacheUse = { held: 0, budget: 0 }
  readonly gone = deferred()
  readonly #members = new Map<number, HeldRequest>()
  #input = noInput()
  #nextKey = 0
  /** An empty first step reports the cache's budget. */
  #hasStepped = false

  constructor(
    readonly runner: StepRunner,
    readonly onLost: (loss: WorkerLoss) => void,
  ) {}

  get load(): number {
    let load = 0
    for (const { isScoring } of this.#members.values()) if (!isScoring) load += 1
    return load
  }

  get isEmpty(): boolean {
    return this.#members.size === 0
  }

  get hasWork(): boolean {
    return this.load > 0 || this.#input.leaving.length > 0 || !this.#hasStepped
  }

  member(key: number): HeldRequest | undefined {
    return this.#members.get(key)
  }

  join(entry: ScheduledRequest): void {
    const key = this.#nextKey++
    this.#members.set(key, { entry, isScoring: false, lastTokenAt: 0, laterTokens: 0 })
    this.#input.joining.push([key, entry.request])
  }

  /** Does nothing if another worker has it. */
  leave(entry: ScheduledRequest): void {
    for (const [key, member] of this.#members) {
      if (member.entry !== entry) continue
      this.forget(key)
      this.#input.leaving.push(key)
      member.cancelScoring?.()
    }
  }

  /** For a request that the worker has let go of by itself. */
  forget(key: number): void {
    this.#members.delete(key)
  }

  resume(key: number, rewards: readonly string[]): void {
    const member = this.#members.get(key)
    if (member !== undefined) member.isScoring = false
    this.#input.rewards.push([key, rewards])
  }

  takeInput(): StepInput {
    const input = this.#input
    this.#input = noInput()
    this.#hasStepped = true
    return input
  }

  clear(): HeldRequest[] {
    const members = [...this.#members.values()]
    this.#members.clear()
    for (const member of members) member.cancelScoring?.()
    return members
  }
}

function noInput(): Growing<StepInput> {
  return { joining: [], leaving: [], rewards: [] }
}
