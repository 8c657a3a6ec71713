import type { Cancel, Clock } from '../../base/core/clock.js'
import type { Failure, WorkerLoss } from '../../base/core/errors.js'
import type { InferenceRequest, OutcomeListener } from '../../base/core/inference.js'
import type { TrafficObserver } from '../../base/core/metrics.js'
import type { BatchRunner } from '../../base/core/worker.js'
import type { BatchLimits } from './batch-policy.js'

export interface SchedulerLimits extends BatchLimits {
  /** Requests that may wait, beyond those that free workers are gathering into batches. */
  readonly queueSize: number
  /** Bytes that may wait. An empty queue takes a request of any size. */
  readonly queueBytes: number
  /** From a request's arrival to its answer. 0 is no limit. */
  readonly clientTimeoutMs: number
  /** For a worker to give any outcome of its batch. */
  readonly responseTimeoutMs: number
}

export interface SchedulerOptions {
  readonly clock: Clock
  readonly observer: TrafficObserver
  readonly limits: SchedulerLimits
  /** The failure for a request that cannot be taken. */
  refusal(request: InferenceRequest, cause: string): Failure
}

export interface Attachment {
  readonly busy: boolean
  /** Gives the worker no more batches. Resolves once it has none, or has hung. */
  detach(): Promise<void>
}

/** One model version's queue. It decides which requests run together, when, and on which worker. */
export interface Scheduler {
  readonly queued: number
  readonly running: number
  readonly batchSize: number
  readonly refusalCause: string | undefined
  submit(request: InferenceRequest, listener: OutcomeListener): Cancel
  /** `onLost` is called, and the worker is detached, if a batch fails or outlasts its timeout. */
  attach(runner: BatchRunner, onLost: (loss: WorkerLoss) => void): Attachment
  setLimits(limits: SchedulerLimits): void
  /** Refuses new requests with this cause, or takes them again if there is none. */
  refuse(cause: string | undefined): void
  /** Answers every queued request with a refusal. */
  failQueued(cause: string): void
  /** Resolves once no request is queued. */
  emptied(): Promise<void>
}
