import { WorkerLoss } from '../../base/core/errors.js'
import type { TokenObserver } from '../../base/core/metrics.js'
import type { BatchRunner, Scorer, StepResult, StepRunner } from '../../base/core/worker.js'
import { decideBatch } from './batch-policy.js'
import { QueueScheduler, type Ticket } from './queue-scheduler.js'
import type { Attachment, SchedulerLimits, SchedulerOptions } from './scheduler.js'
import { type Member, StepSlot } from './step-slot.js'
import { unanswered, watched } from './watched-run.js'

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
    return this.#takers().reduce((sum, slot) => sum + this.batchSize - slot.load, 0)
  }

  protected override abandon(ticket: Ticket): void {
    for (const slot of this.#slots) slot.leave(ticket)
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

  #takers(): StepSlot[] {
    return [...this.#slots].filter((it) => it.isOpen && !it.isFull && it.load < this.batchSize)
  }

  /** Gives the worker its share of the queue. Only an idle one waits, for a fuller batch. */
  #fill(slot: StepSlot, limits: SchedulerLimits, now: number): number | undefined {
    const { oldest, length: queued } = this.queue
    const takers = oldest === undefined ? [] : this.#takers()
    if (oldest === undefined || !takers.includes(slot)) return undefined
    const decision = decideBatch(
      { ...limits, maxBatchDelayMs: slot.load === 0 ? limits.maxBatchDelayMs : 0 },
      { queued, running: 0, workers: 1, waitedMs: now - oldest.arrivedAt },
    )
    if ('waitMs' in decision) return decision.waitMs
    const demand = takers.reduce((sum, it) => sum + it.load, queued)
    const share = limits.spread ? Math.ceil(demand / takers.length) : limits.batchSize
    const most = Math.min(share, limits.batchSize) - slot.load
    if (most <= 0) return undefined
    const tickets = this.queue.take(most, this.pace.outlook(now))
    for (const ticket of tickets) slot.join(ticket)
    this.markStarted(tickets, slot.load, now)
    return undefined
  }

  async #step(slot: StepSlot): Promise<void> {
    const [size, startedAt] = [slot.load, this.clock.now()]
    const order = slot.takeOrder()
    slot.isStepping = true
    const { responseTimeoutMs } = this.limits
    const result = await watched(this.clock, responseTimeoutMs, () => slot.runner.step(order))
    if (result instanceof WorkerLoss) {
      const members = slot.clear()
      this.#remove(slot)
      slot.onLost(result)
      for (const { ticket } of members) this.fail(ticket, unanswered(result))
    } else {
      if (size > 0) this.options.observer.batchEnded(size, this.clock.now() - startedAt, result)
      this.#hear(slot, result)
      slot.isStepping = false
    }
    this.dispatch()
  }

  #hear(slot: StepSlot, result: StepResult): void {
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
      this.deliver(member.ticket, outcome, now)
    }
    for (const [key, order] of result.toScore) {
      const member = slot.member(key)
      if (member === undefined) continue
      member.isScoring = true
      member.cancelScoring = this.score(order, member.ticket.request, (ending) => {
        if (slot.member(key) === undefined) return
        if ('answers' in ending) {
          slot.resume(key, ending.answers)
        } else {
          slot.leave(member.ticket)
          this.fail(member.ticket, ending.failure)
        }
        this.dispatchSoon()
      })
    }
  }

  #count(member: Member | undefined, tokens: number, now: number): void {
    if (member === undefined) return
    if (member.firstTokenAt === undefined) {
      member.firstTokenAt = now
      this.tokens.firstToken(now - member.ticket.arrivedAt)
    } else {
      member.laterTokens += tokens
    }
    member.lastTokenAt = now
  }

  #learn({ ticket, firstTokenAt = 0, lastTokenAt, laterTokens }: Member, now: number): void {
    this.pace.batchEnded([ticket], ticket.startedAt, now)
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
