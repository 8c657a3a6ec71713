import type { Cancel, Clock } from '../core/clock.js'
import { callerLeft, type Failure, messageOf } from '../core/errors.js'
import {
  type InferenceRequest,
  isAlreadyAccepted,
  type Outcome,
  type OutcomeListener,
} from '../core/inference.js'
import type { TrafficObserver } from '../core/observer.js'
import type { BatchRunner } from '../core/worker.js'
import { adaptBatchSize, type BatchLimits, decideBatch } from './batch-policy.js'

export interface BatcherLimits extends BatchLimits {
  /** Requests that may wait, beyond those that free workers are gathering into batches. */
  readonly queueSize: number
  /** From a request's arrival to its answer. 0 is no limit. */
  readonly clientTimeoutMs: number
  /** For a worker to give any outcome of its batch. */
  readonly responseTimeoutMs: number
}

export interface BatcherOptions {
  readonly clock: Clock
  readonly observer: TrafficObserver
  readonly limits: BatcherLimits
  /** The failure for a request that cannot be taken. */
  refusal(request: InferenceRequest, cause: string): Failure
}

export interface Attachment {
  readonly busy: boolean
  /** Gives the worker no more batches. Resolves once it has none, or has hung. */
  detach(): Promise<void>
}

interface Ticket {
  readonly request: InferenceRequest
  readonly listener: OutcomeListener
  readonly arrivedAt: number
  state: 'queued' | 'running' | 'ended'
  startedAt: number
  batchSize: number
  cancelDeadline: Cancel | undefined
}

interface Slot {
  readonly runner: BatchRunner
  readonly onLost: (cause: string) => void
  /** Resolves when the current batch is over. */
  current: Promise<void> | undefined
}

/** One model version's queue. It decides which requests run together, when, and on which worker. */
export class Batcher {
  readonly #options: BatcherOptions
  readonly #clock: Clock
  readonly #slots = new Set<Slot>()
  readonly #free: Slot[] = []
  readonly #emptyWaiters: (() => void)[] = []
  readonly #queue: Ticket[] = []
  #configured: BatcherLimits
  /** As configured, but with the batch size that `targetBatchMs` allows just now. */
  #limits: BatcherLimits
  #running = 0
  #refusalCause: string | undefined
  #isDispatchDue = false
  #cancelWake: Cancel | undefined

  constructor(options: BatcherOptions) {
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
    const ticket: Ticket = {
      request,
      listener,
      arrivedAt: this.#clock.now(),
      state: 'queued',
      startedAt: 0,
      batchSize: 0,
      cancelDeadline: undefined,
    }
    this.#options.observer.requestArrived(request)
    const cause =
      this.#refusalCause ?? (isAlreadyAccepted(request) ? undefined : this.#overflowCause())
    if (cause === undefined) this.#enqueue(ticket)
    else this.#fail(ticket, this.#options.refusal(request, cause))
    return () => this.#withdraw(ticket, callerLeft)
  }

  /** `onLost` is called, and the worker is detached, if a batch fails or outlasts its timeout. */
  attach(runner: BatchRunner, onLost: (cause: string) => void): Attachment {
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

  setLimits(limits: BatcherLimits): void {
    this.#configured = limits
    this.#limits = startingLimits(limits)
    this.#dispatch()
  }

  /** Refuses new requests with this cause, or takes them again if there is none. */
  refuse(cause: string | undefined): void {
    this.#refusalCause = cause
    this.#dispatch()
  }

  /** Answers every queued request with a refusal. */
  failQueued(cause: string): void {
    for (const ticket of this.#queue.splice(0)) {
      this.#fail(ticket, this.#options.refusal(ticket.request, cause))
    }
    this.#dispatch()
  }

  /** Resolves once no request is queued. */
  emptied(): Promise<void> {
    if (this.#queue.length === 0) return Promise.resolve()
    return new Promise((resolve) => this.#emptyWaiters.push(resolve))
  }

  #overflowCause(): string | undefined {
    const { queueSize, batchSize } = this.#limits
    if (this.#queue.length < queueSize + this.#free.length * batchSize) return undefined
    return `Its queue is full (${queueSize}). Try again later, add workers, or raise jobQueueSize.`
  }

  #enqueue(ticket: Ticket): void {
    const { clientTimeoutMs, batchSize } = this.#limits
    if (clientTimeoutMs > 0) {
      ticket.cancelDeadline = this.#clock.after(clientTimeoutMs, () =>
        this.#withdraw(ticket, this.#expired()),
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
      this.#dropExpired(now)
      const [oldest] = this.#queue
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
        this.#start(slot, this.#queue.splice(0, decision.take), now)
      }
    }
    this.#cancelWake?.()
    this.#cancelWake =
      waitMs === undefined ? undefined : this.#clock.after(waitMs, () => this.#dispatch())
    if (this.#queue.length === 0) for (const resolve of this.#emptyWaiters.splice(0)) resolve()
  }

  /** A deadline's timer may fire late, and its request must not start in the meantime. */
  #dropExpired(now: number): void {
    const { clientTimeoutMs } = this.#limits
    if (clientTimeoutMs === 0) return
    const firstLive = this.#queue.findIndex(({ arrivedAt }) => now - arrivedAt < clientTimeoutMs)
    const expired = this.#queue.splice(0, firstLive === -1 ? this.#queue.length : firstLive)
    for (const ticket of expired) this.#fail(ticket, this.#expired())
  }

  #start(slot: Slot, batch: readonly Ticket[], now: number): void {
    for (const ticket of batch) {
      ticket.state = 'running'
      ticket.startedAt = now
      ticket.batchSize = batch.length
      ticket.request.node?.onStart()
    }
    this.#running += batch.length
    slot.current = this.#run(slot, batch, now).then((cause) => {
      slot.current = undefined
      if (cause !== undefined) this.#remove(slot)
      else if (this.#slots.has(slot)) this.#free.push(slot)
      const detail = cause ?? 'The worker gave no answer to this request.'
      for (const ticket of batch) {
        if (ticket.state === 'ended') continue
        this.#fail(ticket, { code: 'WORKER_DIED', message: 'Worker died.', detail })
      }
      if (this.#queue.length >= this.#limits.batchSize) this.#dispatch()
      else if (this.#queue.length > 0) this.#dispatchSoon()
    })
  }

  /** Resolves when the batch is over: with the cause, if the worker died or hung. */
  #run(slot: Slot, batch: readonly Ticket[], startedAt: number): Promise<string | undefined> {
    const responseTimeoutMs = batch.reduce(
      (longest, { request }) => Math.max(longest, request.node?.timeoutMs ?? 0),
      this.#limits.responseTimeoutMs,
    )
    return new Promise((resolve) => {
      let heardAt = startedAt
      const watch = (): void => {
        const remainingMs = heardAt + responseTimeoutMs - this.#clock.now()
        if (remainingMs > 0) {
          stopWatching = this.#clock.after(remainingMs, watch)
          return
        }
        const cause = `It gave no answer within responseTimeout (${responseTimeoutMs / 1000} s).`
        resolve(cause)
        slot.onLost(cause)
      }
      let stopWatching = this.#clock.after(responseTimeoutMs, watch)
      const report = (index: number, outcome: Outcome): boolean => {
        heardAt = this.#clock.now()
        const ticket = batch[index]
        if (ticket !== undefined) this.#deliver(ticket, outcome, heardAt)
        return ticket?.state === 'running'
      }
      const requests = batch.map((ticket) => ticket.request)
      slot.runner.run(requests, report).then(
        (timing) => {
          stopWatching()
          this.#adapt(batch.length, timing.workerMs)
          this.#options.observer.batchEnded(batch.length, this.#clock.now() - startedAt, timing)
          resolve(undefined)
        },
        (error: unknown) => {
          stopWatching()
          resolve(messageOf(error))
          slot.onLost(messageOf(error))
        },
      )
    })
  }

  #adapt(size: number, ms: number): void {
    if (this.#configured.targetBatchMs === undefined) return
    const batchSize = adaptBatchSize(this.#configured, this.batchSize, {
      size,
      ms,
      queued: this.queued,
    })
    if (batchSize !== this.batchSize) this.#limits = { ...this.#configured, batchSize }
  }

  #remove(slot: Slot): void {
    this.#slots.delete(slot)
    const position = this.#free.indexOf(slot)
    if (position !== -1) this.#free.splice(position, 1)
  }

  #withdraw(ticket: Ticket, failure: Failure): void {
    if (ticket.state === 'ended') return
    const position = ticket.state === 'queued' ? this.#queue.indexOf(ticket) : -1
    if (position !== -1) this.#queue.splice(position, 1)
    this.#fail(ticket, failure)
    if (position === 0) this.#dispatchSoon()
  }

  #expired(): Failure {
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
      this.#options.observer.requestEnded(ticket.request, outcome, timing)
    }
    ticket.listener(outcome, timing)
  }
}

function startingLimits(limits: BatcherLimits): BatcherLimits {
  return limits.targetBatchMs === undefined ? limits : { ...limits, batchSize: 1 }
}
