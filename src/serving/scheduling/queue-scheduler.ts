import type { Cancel, Clock } from '../../base/core/clock.js'
import { clientLeft, type Failure, type WorkerLoss } from '../../base/core/errors.js'
import {
  bytesOf,
  deadlineOf,
  type InferenceRequest,
  isAlreadyAccepted,
  type Outcome,
  type OutcomeListener,
  pastDeadline,
} from '../../base/core/inference.js'
import type { BatchRunner } from '../../base/core/worker.js'
import { BatchTimeEstimator } from './pace.js'
import { type Queued, RequestQueue } from './request-queue.js'
import type { Attachment, Scheduler, SchedulerLimits, SchedulerOptions } from './scheduler.js'

export interface Ticket extends Queued {
  readonly listener: OutcomeListener
  state: 'queued' | 'running' | 'ended'
  startedAt: number
  batchSize: number
  cancelDeadline: Cancel | undefined
}

/** Admits requests to one queue, and sees each to its end. A subclass hands them to workers. */
export abstract class QueueScheduler implements Scheduler {
  protected readonly clock: Clock
  protected readonly queue = new RequestQueue<Ticket>()
  protected readonly pace = new BatchTimeEstimator()
  protected limits: SchedulerLimits
  readonly #emptyWaiters: (() => void)[] = []
  #running = 0
  #refusalCause: string | undefined
  #isDispatchDue = false
  #cancelWake: Cancel | undefined

  constructor(protected readonly options: SchedulerOptions) {
    this.clock = options.clock
    this.limits = options.limits
  }

  abstract attach(runner: BatchRunner, onLost: (loss: WorkerLoss) => void): Attachment

  protected abstract get workers(): number

  /** How many more requests the workers could take just now. */
  protected abstract get room(): number

  /** Starts what one worker can take. Gives the time to wait, or whether to go on. */
  protected abstract startNext(limits: SchedulerLimits, now: number): number | boolean

  /** A request that a worker has needs no answer any more. */
  protected abandon(_ticket: Ticket): void {}

  get queued(): number {
    return this.queue.length
  }

  get running(): number {
    return this.#running
  }

  get batchSize(): number {
    return this.limits.batchSize
  }

  get refusalCause(): string | undefined {
    return this.#refusalCause
  }

  submit(request: InferenceRequest, listener: OutcomeListener): Cancel {
    const arrivedAt = this.clock.now()
    const clientTimeoutMs = this.limits.clientTimeoutMs || Number.POSITIVE_INFINITY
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
    this.options.observer.requestArrived(request)
    const refusal = this.#refusalOf(ticket)
    if (refusal === undefined) this.#enqueue(ticket)
    else this.fail(ticket, refusal)
    return () => this.#hangUp(ticket)
  }

  setLimits(limits: SchedulerLimits): void {
    this.limits = limits
    this.dispatch()
  }

  refuse(cause: string | undefined): void {
    this.#refusalCause = cause
    this.dispatch()
  }

  failQueued(cause: string): void {
    for (const ticket of this.queue.takeAll()) {
      this.fail(ticket, this.options.refusal(ticket.request, cause))
    }
    this.dispatch()
  }

  emptied(): Promise<void> {
    if (this.queue.length === 0) return Promise.resolve()
    return new Promise((resolve) => this.#emptyWaiters.push(resolve))
  }

  /** Lets the requests that have already reached the machine join the batch first. */
  protected dispatchSoon(): void {
    if (this.#isDispatchDue) return
    this.#isDispatchDue = true
    this.clock.soon(() => {
      this.#isDispatchDue = false
      this.dispatch()
    })
  }

  protected dispatch(): void {
    // Once requests are refused, no batch can grow any fuller.
    const limits =
      this.#refusalCause === undefined ? this.limits : { ...this.limits, maxBatchDelayMs: 0 }
    let next: number | boolean = true
    while (next === true) {
      const now = this.clock.now()
      // A deadline's timer may fire late, and its request must not start in the meantime.
      for (const ticket of this.queue.takeExpired(now)) this.fail(ticket, this.#expired(ticket))
      next = this.startNext(limits, now)
    }
    this.#cancelWake?.()
    this.#cancelWake = next === false ? undefined : this.clock.after(next, () => this.dispatch())
    if (this.queue.length === 0) for (const resolve of this.#emptyWaiters.splice(0)) resolve()
  }

  protected markStarted(tickets: readonly Ticket[], batchSize: number, now: number): void {
    for (const ticket of tickets) {
      ticket.state = 'running'
      ticket.startedAt = now
      ticket.batchSize = batchSize
      ticket.request.node?.onStart()
      ticket.request.onStart?.()
    }
    this.#running += tickets.length
  }

  protected fail(ticket: Ticket, failure: Failure): void {
    this.deliver(ticket, { kind: 'failed', failure }, this.clock.now())
  }

  protected deliver(ticket: Ticket, outcome: Outcome, now: number): void {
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
      if (outcome.kind === 'done') this.pace.patience.answered(now - ticket.arrivedAt)
      this.options.observer.requestEnded(ticket.request, outcome, timing)
    }
    ticket.listener(outcome, timing)
  }

  #refusalOf({ request, bytes }: Ticket): Failure | undefined {
    const { refusal } = this.options
    if (this.#refusalCause !== undefined) return refusal(request, this.#refusalCause)
    const cause = isAlreadyAccepted(request) ? undefined : this.#overflowCause(bytes)
    if (cause === undefined) return undefined
    const batches = this.queued / (this.batchSize * Math.max(1, this.workers))
    // Once half of the queue has run, a client who comes back finds room.
    return {
      ...refusal(request, cause),
      code: 'QUEUE_FULL',
      retryAfterMs: (batches * this.pace.runMs) / 2,
    }
  }

  #overflowCause(bytes: number): string | undefined {
    const { queueSize, queueBytes } = this.limits
    const advice = 'Try again later, add workers, or raise'
    if (this.queue.clients >= queueSize + this.room) {
      return `Its queue is full (${queueSize}). ${advice} jobQueueSize.`
    }
    if (this.queued > 0 && this.queue.bytes + bytes > queueBytes) {
      return `Its queue is full (${queueBytes} bytes). ${advice} jobQueueBytes.`
    }
    return undefined
  }

  #enqueue(ticket: Ticket): void {
    if (Number.isFinite(ticket.expiresAt)) {
      ticket.cancelDeadline = this.clock.after(ticket.expiresAt - ticket.arrivedAt, () =>
        this.#withdraw(ticket, this.#expired(ticket)),
      )
    }
    this.queue.push(ticket)
    if (this.room === 0) return
    if (this.queue.length >= this.batchSize) this.dispatch()
    else if (this.#cancelWake === undefined) this.dispatchSoon()
  }

  #hangUp(ticket: Ticket): void {
    if (ticket.state !== 'ended' && !isAlreadyAccepted(ticket.request)) {
      const now = this.clock.now()
      this.pace.patience.hungUp(now - ticket.arrivedAt, now)
    }
    this.#withdraw(ticket, clientLeft)
  }

  #withdraw(ticket: Ticket, failure: Failure): void {
    if (ticket.state === 'ended') return
    const wasOldest = ticket === this.queue.oldest
    if (ticket.state === 'queued') this.queue.remove(ticket)
    else this.abandon(ticket)
    this.fail(ticket, failure)
    if (wasOldest) this.dispatchSoon()
  }

  #expired({ request, expiresAt }: Ticket): Failure {
    if (expiresAt === deadlineOf(request)) return pastDeadline(request)
    return {
      code: 'MODEL_TIMEOUT',
      message: `No answer within clientTimeoutInMills (${this.limits.clientTimeoutMs} ms).`,
    }
  }
}
