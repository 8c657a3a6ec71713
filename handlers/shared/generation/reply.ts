import type { Candidate } from '../../../src/base/core/generation.js'
import { StopFilter, type TokenReader } from './reply-text.js'
import { logProbability, type Sampler } from './sampler.js'

export interface ReplyRules {
  readonly mostTokens: number
  readonly endTokens: ReadonlySet<number>
  /** Takes the last place of a reply that has not ended by itself. */
  readonly lastToken: number | undefined
  readonly stopWords: readonly string[]
  /** After a formatter's "Bot:", the space is the model's and not the reply's. */
  readonly trimsStart: boolean
  readonly needsLikelihood: boolean
}

/** One candidate: its tokens as they are chosen, and the text that may be shown. */
export class Reply implements Candidate {
  readonly #filter: StopFilter
  #logProbability = 0
  text = ''
  /** With the space that was trimmed, which a reward model must see between prompt and reply. */
  asWritten = ''
  /** With the end token. */
  tokens = 0
  finishReason: 'stop' | 'length' | undefined

  constructor(
    private readonly rules: ReplyRules,
    private readonly sampler: Sampler,
    private readonly reader: TokenReader,
  ) {
    this.#filter = new StopFilter(rules.stopWords)
    if (rules.mostTokens === 0) this.finishReason = 'stop'
  }

  get meanLogProbability(): number {
    return this.#logProbability / Math.max(this.tokens, 1)
  }

  next(logits: Float32Array): number | undefined {
    const { lastToken, endTokens, mostTokens, needsLikelihood } = this.rules
    const chosen = this.sampler.choose(logits)
    const isEnd = endTokens.has(chosen)
    this.tokens += 1
    const token = (this.tokens === mostTokens && !isEnd ? lastToken : undefined) ?? chosen
    if (needsLikelihood) this.#logProbability += logProbability(logits, token)
    if (!endTokens.has(token)) this.#show(this.#filter.pass(this.reader.read(token)))
    if (!isEnd && !this.#filter.hasStopped && this.tokens < mostTokens) return token
    this.#show(this.#filter.pass(this.reader.rest()) + this.#filter.rest())
    this.finishReason = isEnd || this.#filter.hasStopped ? 'stop' : 'length'
    return undefined
  }

  #show(fresh: string): void {
    this.asWritten += fresh
    this.text += this.text === '' && this.rules.trimsStart ? fresh.trimStart() : fresh
  }
}
