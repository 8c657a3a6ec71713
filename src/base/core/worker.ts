import type { Cancel } from './clock.js'
import type { Failure } from './errors.js'
import type { ScoringRequest } from './generation.js'
import type { InferenceRequest, Outcome } from './inference.js'

/** Takes an outcome by its request's position. False means that nobody waits for more of them. */
export type ReportOutcome = (index: number, outcome: Outcome) => boolean

/** Gives the positions of the requests that nobody waits for. */
export type OnProgress = () => readonly number[] | undefined

/** What a scheduler needs of a worker: one batch at a time, with an outcome for each request. */
export interface BatchRunner {
  /**
   * Reports outcomes as they come, and resolves when the worker is free again. Rejects if the
   * worker died, with a `WorkerLoss` if the cause is known.
   * `onProgress` is called for each part of a long list that the model has run.
   */
  run(
    requests: readonly InferenceRequest[],
    report: ReportOutcome,
    onProgress?: OnProgress,
  ): Promise<BatchResult>
  /** Gives up the batch. Resolves with whether the worker is then free, and fit for the next. */
  cancel?(): Promise<boolean>
  /** Its requests have no effects, so those that it loses may be run again. */
  readonly isRepeatable?: boolean
}

export interface BatchResult extends BatchTiming {
  /** Those that were not reported. They wait so that the worker can get its next batch first. */
  readonly outcomes?: readonly (readonly [index: number, outcome: Outcome])[]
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

/** What has changed for a generator's worker since its last step. Requests go by number. */
export interface StepInput {
  readonly joining: readonly (readonly [key: number, request: InferenceRequest])[]
  readonly leaving: readonly number[]
  readonly rewards: readonly (readonly [key: number, rewards: readonly string[]])[]
}

export interface StepResult extends BatchTiming {
  readonly outcomes: readonly (readonly [key: number, outcome: Outcome])[]
  readonly toScore: readonly (readonly [key: number, scoring: ScoringRequest])[]
  /** The new tokens of each request that got some. */
  readonly generated: readonly (readonly [key: number, tokens: number])[]
  readonly promptTokens: number
  readonly cache: CacheUse
  /** Some of its requests wait for room in the cache. */
  readonly isFull: boolean
}

/** In tokens. */
export interface CacheUse {
  readonly held: number
  readonly budget: number
}

/** A worker that holds its requests, and their caches, from one step to the next. */
export interface StepRunner extends BatchRunner {
  step(input: StepInput): Promise<StepResult>
}

/** Has a reward model score the replies to `request`. It may call back before it returns. */
export type Scorer = (
  scoring: ScoringRequest,
  request: InferenceRequest,
  done: (result: { readonly rewards: readonly string[] } | { readonly failure: Failure }) => void,
) => Cancel
