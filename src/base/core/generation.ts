// What a generating handler and the runtime know of each other. The handler has the text and
// chooses tokens; the runtime has the graphs and the cache.
import type { HandlerContext, HandlerRequest } from './handler.js'

/** One continuation of a prompt. */
export interface Candidate {
  /** Chooses a token, and leaves `logits` as they are. Undefined once there is none to feed back. */
  next(logits: Float32Array): number | undefined
}

export interface Prompt {
  readonly ids: readonly number[]
  /** The maximum tokens of one candidate, with the prompt. */
  readonly maxTokens: number
  readonly candidates: readonly Candidate[]
}

/** Replies for a reward model to score. */
export interface ScoringRequest {
  readonly model: string
  readonly pairs: readonly (readonly [prompt: string, reply: string])[]
  /** Whether a pair that is too long may be truncated, if the generator's parameters say. */
  readonly truncate?: boolean | undefined
}

/** One request's work. */
export interface Generation {
  readonly prompts: readonly Prompt[]
  /** Undefined unless the response is a stream. */
  readonly stream: { readonly contentType: string; take(): string } | undefined
  /** Called once every candidate has ended. */
  toScore(): ScoringRequest | undefined
  /** The result, or the rest of the stream. `rewards` are the reward model's responses, in order. */
  finish(rewards: readonly string[]): unknown
}

/** What the model's JSON files say, and its graphs may not. */
export interface Architecture {
  /** The token that an encoder-decoder's decoder starts from. */
  readonly startToken: number | undefined
  readonly cacheHeads: number | undefined
  readonly headSize: number | undefined
  /** Some layers look no further back than this. */
  readonly attentionWindow: number
  /** The max positions that the model was made for. */
  readonly contextTokens: number | undefined
}

export interface GraphInfo {
  readonly hasEncoder: boolean
  readonly bytesPerToken: number
  readonly isOnCpu: boolean
}

export interface GeneratorSetup {
  readonly maxCachedTokens: number
  /** A longer prompt is prefilled in chunks of this size, with other requests' steps between. */
  readonly prefillTokens: number
  /** Shown by `GET /models/NAME`, as `handlerSettings`. */
  readonly settings: Readonly<Record<string, unknown>>
  begin(request: HandlerRequest, canStream: boolean): Promise<Generation>
}

export interface Generator {
  architecture(context: HandlerContext): Architecture
  open(context: HandlerContext, graph: GraphInfo): Promise<GeneratorSetup>
}
