// Penalties, biases and bans on the logits, as transformers' logits processors apply them, in their order.
import type { Parameters } from './parameters.js'

export interface SamplingContext {
  readonly parameters: Parameters
  readonly prompt: readonly number[]
  /** What the decoder has read before the reply: the prompt, or with an encoder, the start token. */
  readonly opening: readonly number[]
  readonly endTokens: ReadonlySet<number>
}

/** One candidate's tokens so far, and what follows from them for the next. */
export class LogitsProcessor {
  /** The opening and the reply. */
  readonly #ids: number[]
  readonly #counts = new Map<number, number>()

  constructor(private readonly context: SamplingContext) {
    this.#ids = [...context.opening]
  }

  add(token: number): void {
    this.#ids.push(token)
    this.#counts.set(token, (this.#counts.get(token) ?? 0) + 1)
  }

  apply(scores: Float32Array): void {
    this.#weigh(scores)
    for (const id of this.#banned()) scores[id] = -Infinity
    const { forced_bos_token_id: forced } = this.context.parameters
    if (forced === undefined || this.#ids.length !== 1) return
    scores.fill(-Infinity)
    scores[forced] = 0
  }

  get #written(): number {
    return this.#ids.length - this.context.opening.length
  }

  #weigh(scores: Float32Array): void {
    const { parameters, prompt, endTokens } = this.context
    const { presence_penalty = 0, frequency_penalty = 0 } = parameters
    const add = (id: number, amount: number): void => {
      ;(scores[id] as number) += amount
    }
    for (const [word, bias] of parameters.sequence_bias ?? []) {
      if (this.#wouldComplete(word)) add(word.at(-1) as number, bias)
    }
    penalise(scores, prompt, 1 / (parameters.encoder_repetition_penalty ?? 1))
    penalise(scores, this.#ids, parameters.repetition_penalty ?? 1)
    for (const [id, times] of this.#counts) add(id, -presence_penalty - frequency_penalty * times)
    for (const [id, bias] of Object.entries(parameters.logit_bias ?? {})) add(Number(id), bias)
    const [start = Infinity, factor = 1] = parameters.exponential_decay_length_penalty ?? []
    if (this.#written <= start) return
    for (const id of endTokens) {
      const score = scores[id] as number
      const boost = Math.abs(score) * (factor ** (this.#written - start) - 1)
      if (Number.isFinite(score)) add(id, Math.min(boost, 1e30))
    }
  }

  *#banned(): Iterable<number> {
    const { parameters, prompt, opening, endTokens } = this.context
    const { min_length = 0, min_new_tokens = 0, forced_bos_token_id } = parameters
    yield* this.#repeating(this.#ids, parameters.no_repeat_ngram_size)
    yield* this.#repeating(prompt, parameters.encoder_no_repeat_ngram_size)
    for (const word of parameters.bad_words_ids ?? []) {
      const last = word.at(-1) as number
      if (this.#wouldComplete(word) && !(word.length === 1 && endTokens.has(last))) yield last
    }
    if (this.#ids.length < min_length || this.#written < min_new_tokens) yield* endTokens
    yield* parameters.suppress_tokens ?? []
    const firstFree = opening.length === 1 && forced_bos_token_id !== undefined ? 1 : 0
    if (this.#written === firstFree) yield* parameters.begin_suppress_tokens ?? []
  }

  /** The tokens that would repeat one of the runs of `size` tokens in `source`. */
  *#repeating(source: readonly number[], size = 0): Iterable<number> {
    if (size === 0) return
    for (let last = size - 1; last < source.length; last++) {
      if (this.#endsWith(source, last, size - 1)) yield source[last] as number
    }
  }

  #wouldComplete(word: readonly number[]): boolean {
    return word.length > 0 && this.#endsWith(word, word.length - 1, word.length - 1)
  }

  /** Whether the last `length` tokens are those that stand before `end` in `source`. */
  #endsWith(source: readonly number[], end: number, length: number): boolean {
    for (let back = 1; back <= length; back++) {
      if (this.#ids.at(-back) !== source[end - back]) return false
    }
    return true
  }
}

function penalise(scores: Float32Array, ids: readonly number[], penalty: number): void {
  if (penalty === 1) return
  for (const id of new Set(ids)) {
    const score = scores[id] as number
    scores[id] = score > 0 ? score / penalty : score * penalty
  }
}
