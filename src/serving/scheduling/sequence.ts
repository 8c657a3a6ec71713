import type { Cancel } from '../../base/core/clock.js'
import {
  type InferenceRequest,
  noTiming,
  type OutcomeListener,
  type Timing,
} from '../../base/core/inference.js'
import type { TrafficObserver } from '../../base/core/metrics.js'
import type { SequenceSettings } from '../../base/core/model-settings.js'
import { deferred } from '../../base/core/mutex.js'
import type { BatchRunner } from '../../base/core/worker.js'
import { Batcher } from './batcher.js'
import type { Scheduler, SchedulerLimits, SchedulerOptions } from './scheduler.js'

export const unobserved: TrafficObserver = {
  requestArrived() {},
  requestEnded() {},
  batchEnded() {},
}

/** The request that is with the worker, or in its queue. */
interface Forwarded {
  readonly request: InferenceRequest
  cancel?: Cancel
  timing?: Timing
}

interface SequenceEvents {
  /** From now on a worker may hold state for it. */
  onFirstRun(): void
  onEnd(): void
}

/** The requests that share one state in one worker. It passes them to that worker one at a time. */
export class Sequence {
  /** Resolves once it takes no more requests, and has finished those that it took. */
  readonly ended = deferred()
  readonly #queue: Batcher
  readonly #cancelTimeout: Cancel | undefined
  #cancelIdle: Cancel | undefined
  #pending = 0
  #hasRun = false
  #isFinished = false
  #hasEnded = false
  #forwarded: Forwarded | undefined

  constructor(
    private readonly options: SchedulerOptions,
    private readonly settings: SequenceSettings,
    private readonly events: SequenceEvents,
  ) {
    const { clock, limits, rejection } = options
    this.#queue = new Batcher({
      clock,
      rejection,
      observer: unobserved,
      limits: sequenceQueueLimits(limits),
    })
    if (settings.timeoutMs === 0) return
    const cause = `Its sequence is older than sequenceTimeoutMSec (${settings.timeoutMs}).`
    this.#cancelTimeout = clock.after(settings.timeoutMs, () => this.abort(cause))
  }

  get queued(): number {
    return this.#queue.queued
  }

  /** Why it cannot go on, unless its handler has ended it. */
  get lossCause(): string | undefined {
    return this.#isFinished ? undefined : this.#queue.rejectionCause
  }

  /** Why it takes no more requests. */
  get rejectionCause(): string | undefined {
    return this.#queue.rejectionCause
  }

  /** Why it has no room for a request just now. */
  get overflowCause(): string | undefined {
    const { queueSize } = this.settings
    if (this.#pending <= queueSize) return undefined
    return `Its sequence's queue is full (${queueSize}). Wait for a response, or raise maxSequenceJobQueueSize.`
  }

  submit(request: InferenceRequest, listener: OutcomeListener): Cancel {
    this.#cancelIdle?.()
    this.#pending += 1
    return this.#queue.submit(request, (outcome, { queueMs }) => {
      const forwarded = this.#forwarded?.request === request ? this.#forwarded : undefined
      const { timing = noTiming } = forwarded ?? {}
      if (outcome.kind !== 'chunk') {
        // Its client may have left, or its time run out, before the worker took it.
        forwarded?.cancel?.()
        this.#pending -= 1
        this.#onIdle()
      }
      listener(outcome, { ...timing, queueMs: queueMs + timing.queueMs })
    })
  }

  runOn(worker: Scheduler): void {
    const run: BatchRunner['run'] = ([request], report) =>
      new Promise((resolve) => {
        if (request === undefined) return
        const forwarded: Forwarded = { request }
        this.#forwarded = forwarded
        if (!this.#hasRun) this.events.onFirstRun()
        this.#hasRun = true
        forwarded.cancel = worker.submit(request, (outcome, timing) => {
          forwarded.timing = timing
          report(0, outcome)
          if (outcome.kind !== 'chunk') resolve({ handlerMs: timing.runMs, workerMs: timing.runMs })
        })
      })
    this.#queue.attach({ run }, () => {})
  }

  /** Takes no more requests, and ends once those that it has are finished. */
  close(cause: string): void {
    this.#queue.setRejection(this.#queue.rejectionCause ?? cause)
    this.#onIdle()
  }

  /** As `close`, but those that wait their turn are rejected too. */
  abort(cause: string): void {
    this.#queue.setRejection(cause)
    this.#queue.failQueued(cause)
    this.#onIdle()
  }

  /** Its handler needs its state no more. */
  finish(): void {
    this.#isFinished = true
    this.abort('Its sequence has ended.')
  }

  emptied(): Promise<void> {
    return this.#queue.emptied()
  }

  #onIdle(): void {
    if (this.#pending > 0 || this.#hasEnded) return
    this.#cancelIdle?.()
    if (this.#queue.rejectionCause === undefined) {
      const { maxIdleMs } = this.settings
      this.#cancelIdle = this.options.clock.after(maxIdleMs, () =>
        this.close(`Its sequence was idle for sequenceMaxIdleMSec (${maxIdleMs}).`),
      )
      return
    }
    this.#hasEnded = true
    this.#cancelTimeout?.()
    this.events.onEnd()
    this.ended.resolve()
  }
}

/** The worker's own queue watches the worker. */
function sequenceQueueLimits({ queueBytes, clientTimeoutMs }: SchedulerLimits): SchedulerLimits {
  const unlimited = Number.POSITIVE_INFINITY
  const oneByOne = { batchSize: 1, maxBatchDelayMs: 0, spread: false }
  return {
    ...oneByOne,
    queueSize: unlimited,
    queueBytes,
    clientTimeoutMs,
    responseTimeoutMs: unlimited,
  }
}
