import type { Cancel, Clock } from '../core/clock.js'
import { callerLeft, type Failure, WorkerLoss } from '../core/errors.js'
import {
  bytesOf,
  deadlineOf,
  type InferenceRequest,
  isAlreadyAccepted,
  type Outcome,
  type OutcomeListener,
  pastDeadline,
} from '../core/inference.js'
import type { BatchRunner, BatchTiming } from '../core/worker.js'
import { adaptBatchSize, decideBatch } from './batch-policy.js'
import { Pace } from './pace.js'
import { type Queued, RequestQueue } from './request-queue.js'
import type { Attachment, Scheduler, SchedulerLimits, SchedulerOptions } from './scheduler.js'
import { runWatched, unanswered } from './watched-run.js'

interface Ticket extends Queued {
  readonly listener: OutcomeListener
  state: 'queued' | 'running' | 'ended'
  startedAt: number
  batchSize: number
  cancelDeadline: Cancel | undefined
}

interface Slot {
  readonly runner: BatchRunner
  readonly onLost: (loss: WorkerLoss) => void
  /** Resolves when the current batch is over. */
  current: Promise<void> | undefined
}

/** The usual scheduler: one queue, from which any free worker takes a batch. */
export class Batcher implements Scheduler {
  readonly #options: SchedulerOptions
  readonly #clock: Clock
  readonly #slots = new Set<Slot>()
  readonly #free: Slot[] = []
  readonly #emptyWaiters: (() => void)[] = []
  readonly #queue = new RequestQueue<Ticket>()
  readonly #pace = new Pace()
  #configured: SchedulerLimits
  /** As configured, but with the batch size that `targetBatchMs` allows just now. */
  #limits: SchedulerLimits
  #running = 0
  #refusalCause: string | undefined
  #isDispatchDue = false
  #cancelWake: Cancel | undefined

  constructor(options: SchedulerOptions) {
    this.#options = options
    this.#clock = options.clock
    this.#configured = options.limits
    this.#limits = startingLimits(options.limits)
  }

  get queued(): number {
    return this.#queue.length
  }

  get running(): number {
    return this.#running
  }

  get batchSize(): number {
    return this.#limits.batchSize
  }

  get refusalCause(): string | undefined {
    return this.#refusalCause
  }

  submit(request: InferenceRequest, listener: OutcomeListener): Cancel {
    const arrivedAt = this.#clock.now()
    const clientTimeoutMs = this.#limits.clientTimeoutMs || Number.POSITIVE_INFINITY
    const expiresAt = Math.min(deadlineOf(request), arrivedAt + clientTimeoutMs)
    const ticket: Ticket = {
      request,
      listener,
      bytes: bytesOf(request),
      arrivedAt,
      expiresAt,
      wantedBy: Math.min(expiresAt, request.node?.wantedBy ?? expiresAt),
      state: 'queued',
      startedAt: 0,
      batchSize: 0,
      cancelDeadline: undefined,
    }
    this.#options.observer.requestArrived(request)
    const refusal = this.#refusalOf(ticket)
    if (refusal === undefined) this.#enqueue(ticket)
    else this.#fail(ticket, refusal)
    return () => this.#hangUp(ticket)
  }

  attach(runner: BatchRunner, onLost: Slot['onLost']): Attachment {
    const slot: Slot = { runner, onLost, current: undefined }
    this.#slots.add(slot)
    this.#free.push(slot)
    this.#dispatch()
    return {
      get busy() {
        return slot.current !== undefined
      },
      detach: async () => {
        this.#remove(slot)
        await slot.current
      },
    }
  }

  setLimits(limits: SchedulerLimits): void {
    this.#configured = limits
    this.#limits = startingLimits(limits)
    this.#dispatch()
  }

  refuse(cause: string | undefined): void {
    this.#refusalCause = cause
    this.#dispatch()
  }

  failQueued(cause: string): void {
    for (const ticket of this.#queue.takeAll()) {
      this.#fail(ticket, this.#options.refusal(ticket.request, cause))
    }
    this.#dispatch()
  }

  emptied(): Promise<void> {
    if (this.#queue.length === 0) return Promise.resolve()
    return new Promise((resolve) => this.#emptyWaiters.push(resolve))
  }

  #refusalOf({ request, bytes }: Ticket): Failure | undefined {
    const { refusal } = this.#options
    if (this.#refusalCause !== undefined) return refusal(request, this.#refusalCause)
    const cause = isAlreadyAccepted(request) ? undefined : this.#overflowCause(bytes)
    if (cause === undefined) return undefined
    const batches = this.queued / (this.batchSize * Math.max(1, this.#slots.size))
    // Once half of the queue has run, a caller who comes back finds room.
    return { ...refusal(request, cause), retryAfterMs: (batches * this.#pace.runMs) / 2 }
  }

  #overflowCause(bytes: number): string | undefined {
    const { queueSize, queueBytes, batchSize } = this.#limits
    const advice = 'Try again later, add workers, or raise'
    if (this.#queue.callers >= queueSize + this.#free.length * batchSize) {
      return `Its queue is full (${queueSize}). ${advice} jobQueueSize.`
    }
    if (this.queued > 0 && this.#queue.bytes + bytes > queueBytes) {
      return `Its queue is full (${queueBytes} bytes). ${advice} jobQueueBytes.`
    }
    return undefined
  }

  #enqueue(ticket: Ticket): void {
    const { batchSize } = this.#limits
    if (Number.isFinite(ticket.expiresAt)) {
      ticket.cancelDeadline = this.#clock.after(ticket.expiresAt - ticket.arrivedAt, () =>
        this.#withdraw(ticket, this.#expired(ticket)),
      )
    }
    this.#queue.push(ticket)
    if (this.#free.length === 0) return
    if (this.#queue.length >= batchSize) this.#dispatch()
    else if (this.#cancelWake === undefined) this.#dispatchSoon()
  }

  /** Lets the requests that have already reached the machine join the batch first. */
  #dispatchSoon(): void {
    if (this.#isDispatchDue) return
    this.#isDispatchDue = true
    this.#clock.soon(() => {
      this.#isDispatchDue = false
      this.#dispatch()
    })
  }

  #dispatch(): void {
    // Once requests are refused, no batch can grow any fuller.
    const limits =
      this.#refusalCause === undefined ? this.#limits : { ...this.#limits, maxBatchDelayMs: 0 }
    let waitMs: number | undefined
    while (waitMs === undefined) {
      const now = this.#clock.now()
      // A deadline's timer may fire late, and its request must not start in the meantime.
      for (const ticket of this.#queue.takeExpired(now)) this.#fail(ticket, this.#expired(ticket))
      const { oldest } = this.#queue
      const slot = this.#free.at(-1)
      if (oldest === undefined || slot === undefined) break
      const decision = decideBatch(limits, {
        queued: this.#queue.length,
        running: this.#running,
        workers: this.#slots.size,
        waitedMs: now - oldest.arrivedAt,
      })
      if ('waitMs' in decision) {
        waitMs = decision.waitMs
      } else {
        this.#free.pop()
        // A batch size that the user has set is obeyed.
        const most = limits.spread ? Math.min(decision.take, this.#pace.fittingSize) : decision.take
        this.#start(slot, this.#queue.take(most, this.#pace.outlook(now)), now)
      }
    }
    this.#cancelWake?.()
    this.#cancelWake =
      waitMs === undefined ? undefined : this.#clock.after(waitMs, () => this.#dispatch())
    if (this.#queue.length === 0) for (const resolve of this.#emptyWaiters.splice(0)) resolve()
  }

  #start(slot: Slot, batch: readonly Ticket[], now: number): void {
    for (const ticket of batch) {
      ticket.state = 'running'
      ticket.startedAt = now
      ticket.batchSize = batch.length
      ticket.request.node?.onStart()
    }
    this.#running += batch.length
    slot.current = this.#run(slot.runner, batch).then((result) => {
      const loss = result instanceof WorkerLoss ? result : undefined
      slot.current = undefined
      if (result instanceof WorkerLoss) {
        this.#remove(slot)
        slot.onLost(result)
      } else {
        this.#learn(batch, now, result)
        if (this.#slots.has(slot)) this.#free.push(slot)
      }
      for (const ticket of batch) if (ticket.state !== 'ended') this.#fail(ticket, unanswered(loss))
      if (this.#queue.length >= this.#limits.batchSize) this.#dispatch()
      else if (this.#queue.length > 0) this.#dispatchSoon()
    })
  }

  #run(runner: BatchRunner, batch: readonly Ticket[]): Promise<BatchTiming | WorkerLoss> {
    const timeoutMs = batch.reduce(
      (longest, { request }) => Math.max(longest, request.node?.timeoutMs ?? 0),
      this.#limits.responseTimeoutMs,
    )
    const report = (index: number, outcome: Outcome): boolean => {
      const ticket = batch[index]
      if (ticket !== undefined) this.#deliver(ticket, outcome, this.#clock.now())
      return ticket?.state === 'running'
    }
    const requests = batch.map((ticket) => ticket.request)
    return runWatched(runner, requests, report, this.#clock, timeoutMs)
  }

  #learn(batch: readonly Ticket[], startedAt: number, timing: BatchTiming): void {
    const [size, now] = [batch.length, this.#clock.now()]
    const roundTripMs = now - startedAt
    this.#pace.batchEnded(batch, startedAt, now)
    this.#options.observer.batchEnded(size, roundTripMs, timing)
    if (this.#configured.targetBatchMs === undefined) return
    const batchSize = adaptBatchSize(this.#configured, this.batchSize, {
      size,
      ms: timing.workerMs,
      queued: this.queued,
    })
    if (batchSize !== this.batchSize) this.#limits = { ...this.#configured, batchSize }
  }

  #remove(slot: Slot): void {
    this.#slots.delete(slot)
    const position = this.#free.indexOf(slot)
    if (position !== -1) this.#free.splice(position, 1)
  }

  #hangUp(ticket: Ticket): void {
    if (ticket.state !== 'ended' && !isAlreadyAccepted(ticket.request)) {
      const now = this.#clock.now()
      this.#pace.patience.hungUp(now - ticket.arrivedAt, now)
    }
    this.#withdraw(ticket, callerLeft)
  }

  #withdraw(ticket: Ticket, failure: Failure): void {
    if (ticket.state === 'ended') return
    const wasOldest = ticket === this.#queue.oldest
    if (ticket.state === 'queued') this.#queue.remove(ticket)
    this.#fail(ticket, failure)
    if (wasOldest) this.#dispatchSoon()
  }

  #expired({ request, expiresAt }: Ticket): Failure {
    if (expiresAt === deadlineOf(request)) return pastDeadline(request)
    return {
      code: 'DEADLINE_EXCEEDED',
      message: `No answer within clientTimeoutInMills (${this.#limits.clientTimeoutMs} ms).`,
    }
  }

  #fail(ticket: Ticket, failure: Failure): void {
    this.#deliver(ticket, { kind: 'failed', failure }, this.#clock.now())
  }

  #deliver(ticket: Ticket, outcome: Outcome, now: number): void {
    if (ticket.state === 'ended') return
    const hasStarted = ticket.state === 'running'
    const timing = {
      queueMs: (hasStarted ? ticket.startedAt : now) - ticket.arrivedAt,
      runMs: hasStarted ? now - ticket.startedAt : 0,
      batchSize: ticket.batchSize,
    }
    if (outcome.kind !== 'chunk') {
      ticket.state = 'ended'
      ticket.cancelDeadline?.()
      if (hasStarted) this.#running -= 1
      if (outcome.kind === 'done') this.#pace.patience.answered(now - ticket.arrivedAt)
      this.#options.observer.requestEnded(ticket.request, outcome, timing)
    }
    ticket.listener(outcome, timing)
  }
}

function startingLimits(limits: SchedulerLimits): SchedulerLimits {
  return limits.targetBatchMs === undefined ? limits : { ...limits, batchSize: 1 }
}
