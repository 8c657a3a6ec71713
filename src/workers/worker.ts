import type { WorkerLoss } from '../core/errors.js'
import type { Logger } from '../core/logger.js'
import type { MetricSample } from '../core/observer.js'
import type { BatchRunner } from '../core/worker.js'
import type { LoadReport, RunLimits, WorkerSpec } from '../wire/messages.js'

/** One life of one worker. A restart is a new `Worker`. */
export interface Worker extends BatchRunner {
  /** Resolves once the model is warm. Call it once, before anything else. */
  load(): Promise<LoadReport>
  /** Resolves with the cause when the worker is gone, for whatever reason. */
  readonly exited: Promise<WorkerLoss>
  /** Resolves if someone outside the server asks the worker to stop. It serves on until `stop`. */
  readonly dismissed?: Promise<void>
  /** Lets the handler clean up, and ends the worker. Only for a worker that is free. */
  stop(): Promise<void>
  /** Ends the worker as soon as that is safe, whatever it is doing. */
  abandon(): Promise<void>
  /** It has been abandoned, but is inside a native call that nothing can interrupt. */
  readonly isStuck: boolean
  /** The process that it runs in. */
  readonly pid: number | undefined
  /** 0 for a thread, which has no memory of its own to measure. */
  readonly residentBytes: number
  /** The time in which it has not been waiting. Undefined if that cannot be told. */
  readonly computedMs: number | undefined
  /** Set if it follows its model's share of the cores as it runs. */
  readonly threads?: number
}

export interface WorkerOptions<Spec = WorkerSpec> {
  readonly spec: Spec
  readonly logger: Logger
  /** The environment variables that the handler does not get. */
  readonly hiddenVariables: readonly string[]
  /** Asked for each batch, because settings can change while a worker runs. */
  runLimits(): RunLimits
  onMetric(sample: MetricSample): void
}
