import type { Failure } from './errors.js'

export type Headers = Readonly<Record<string, string | string[] | undefined>>

/** A request as it arrived. Workers decode it, so a large body never holds up the HTTP thread. */
export interface InferenceRequest {
  readonly id: string
  /** Names are in lower case. `content-type` describes the body. */
  readonly headers: Headers
  readonly body: Uint8Array
  /** Inputs from outside the body, such as query parameters. */
  readonly fields?: Readonly<Record<string, string>> | undefined
  /** The version that the caller asked for, if any. */
  readonly version?: string | undefined
}

export interface Payload {
  readonly contentType: string
  readonly data: string | Uint8Array
}

/** A request gets any number of chunks, and then exactly one `done` or `failed`. */
export type Outcome =
  | { readonly kind: 'chunk'; readonly payload: Payload }
  | { readonly kind: 'done'; readonly payload: Payload }
  | { readonly kind: 'failed'; readonly failure: Failure }

export interface Timing {
  readonly queueMs: number
  readonly runMs: number
  /** How many requests went to the worker together; 0 if this one never started. */
  readonly batchSize: number
}

/** Must not throw. It may be called before the call that took it returns. */
export type OutcomeListener = (outcome: Outcome, timing: Timing) => void
