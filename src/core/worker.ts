import type { InferenceRequest, Outcome } from './inference.js'

/** Takes an outcome by its request's position. False means that nobody waits for more of them. */
export type ReportOutcome = (index: number, outcome: Outcome) => boolean

/** What a scheduler needs of a worker: one batch at a time, with an outcome for each request. */
export interface BatchRunner {
  /**
   * Reports outcomes as they come, and resolves when the worker is free again. Rejects if the
   * worker died, with a `WorkerLoss` if the cause is known. A run of the model that has started cannot be cancelled.
   */
  run(requests: readonly InferenceRequest[], report: ReportOutcome): Promise<BatchTiming>
}

export interface BatchTiming {
  /** Inside the handler and the model. */
  readonly handlerMs: number
  /** Inside the worker, which adds decoding. */
  readonly workerMs: number
  /** Undefined unless the worker ran an ONNX model. */
  readonly model?: ModelUse | undefined
}

/** What one batch asked of the model. */
export interface ModelUse {
  readonly runs: number
  readonly rows: number
  /** From the batch's arrival in the worker to the first run. */
  readonly leadMs: number
  readonly runMs: number
}
