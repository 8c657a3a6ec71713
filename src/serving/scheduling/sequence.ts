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
interface PassedOn {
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
  /** Resolves once it takes no more requests, and has answered those that it took. */
  readonly ended = deferred()
  readonly #line: Batcher
  readonly #cancelTimeout: Cancel | undefined
  #cancelIdle: Cancel | undefined
  #unanswered = 0
  #hasRun = false
  #isFinished = false
  #hasEnded = false
  #passedOn: PassedOn | undefined

  constructor(
    private readonly options: SchedulerOptions,
    private readonly settings: SequenceSettings,
    private readonly events: SequenceEvents,
  ) {
    const { clock, limits, refusal } = options
    this.#line = new Batcher({ clock, refusal, observer: unobserved, limits: lineLimits(limits) })
    if (settings.timeoutMs === 0) return
    const cause = `Its sequence is older than sequenceTimeoutMSec (${settings.timeoutMs}).`
    this.#cancelTimeout = clock.after(settings.timeoutMs, () => this.abort(cause))
  }

  get queued(): number {
    return this.#line.queued
  }

  /** Why it cannot go on, unless its handler has ended it. */
  get lossCause(): string | undefined {
    return this.#isFinished ? undefined : this.#line.refusalCause
  }

  /** Why it would refuse a request just now. */
  get refusalCause(): string | undefined {
    const { queueSize } = this.settings
    if (this.#unanswered <= queueSize) return this.#line.refusalCause
    return `Its sequence's queue is full (${queueSize}). Wait for an answer, or raise maxSequenceJobQueueSize.`
  }

  submit(request: InferenceRequest, listener: OutcomeListener): Cancel {
    this.#cancelIdle?.()
    this.#unanswered += 1
    return this.#line.submit(request, (outcome, { queueMs }) => {
      const passedOn = this.#passedOn?.request === request ? this.#passedOn : undefined
      const { timing = noTiming } = passedOn ?? {}
      if (outcome.kind !== 'chunk') {
        // Its client may have left, or its time run out, before the worker took it.
        passedOn?.cancel?.()
        this.#unanswered -= 1
        this.#rest()
      }
      listener(outcome, { ...timing, queueMs: queueMs + timing.queueMs })
    })
  }

  runOn(worker: Scheduler): void {
    const run: BatchRunner['run'] = ([request], report) =>
      new Promise((resolve) => {
        if (request === undefined) return
        const passedOn: PassedOn = { request }
        this.#passedOn = passedOn
        if (!this.#hasRun) this.events.onFirstRun()
        this.#hasRun = true
        passedOn.cancel = worker.submit(request, (outcome, timing) => {
          passedOn.timing = timing
          report(0, outcome)
          if (outcome.kind !== 'chunk') resolve({ handlerMs: timing.runMs, workerMs: timing.runMs })
        })
      })
    this.#line.attach({ run }, () => {})
  }

  /** Takes no more requests, and ends once those that it has are answered. */
  close(cause: string): void {
    this.#line.refuse(this.#line.refusalCause ?? cause)
    this.#rest()
  }

  /** As `close`, but those that wait their turn are refused too. */
  abort(cause: string): void {
    this.#line.refuse(cause)
    this.#line.failQueued(cause)
    this.#rest()
  }

  /** Its handler needs its state no more. */
  finish(): void {
    this.#isFinished = true
    this.abort('Its sequence has ended.')
  }

  emptied(): Promise<void> {
    return this.#line.emptied()
  }

  #rest(): void {
    if (this.#unanswered > 0 || this.#hasEnded) return
    this.#cancelIdle?.()
    if (this.#line.refusalCause === undefined) {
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
function lineLimits({ queueBytes, clientTimeoutMs }: SchedulerLimits): SchedulerLimits {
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
