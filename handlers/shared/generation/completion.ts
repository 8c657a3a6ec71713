// One candidate's tokens as they are sampled, and their text.
import type { Candidate } from '../../../src/base/core/generation.js'
import { logProbability, type Sampler } from './sampler.js'
import type { Vocabulary } from './vocabulary.js'

interface CompletionOptions {
  readonly maxTokens: number
  readonly endTokens: ReadonlySet<number>
  /** Replaces the last token of a completion that reaches its limit. */
  readonly lastToken: number | undefined
  readonly stopWords: readonly string[]
  /** After a formatter's "Bot:", the space is the model's and not the completion's. */
  readonly trimsStart: boolean
  readonly needsLikelihood: boolean
}

export class Completion implements Candidate {
  readonly #filter: StopFilter
  #logProbability = 0
  text = ''
  /** With the space that was trimmed, which a reward model must see between prompt and reply. */
  asWritten = ''
  /** With the end token. */
  tokens = 0
  finishReason: 'stop' | 'length' | undefined

  constructor(
    private readonly options: CompletionOptions,
    private readonly sampler: Sampler,
    private readonly detokenizer: Detokenizer,
  ) {
    this.#filter = new StopFilter(options.stopWords)
    if (options.maxTokens === 0) this.finishReason = 'stop'
  }

  get meanLogProbability(): number {
    return this.#logProbability / Math.max(this.tokens, 1)
  }

  next(logits: Float32Array): number | undefined {
    const { lastToken, endTokens, maxTokens, needsLikelihood } = this.options
    const chosen = this.sampler.choose(logits)
    const isEnd = endTokens.has(chosen)
    this.tokens += 1
    const token = (this.tokens === maxTokens && !isEnd ? lastToken : undefined) ?? chosen
    if (needsLikelihood) this.#logProbability += logProbability(logits, token)
    if (!endTokens.has(token)) this.#show(this.#filter.pass(this.detokenizer.read(token)))
    if (!isEnd && !this.#filter.hasStopped && this.tokens < maxTokens) return token
    this.#show(this.#filter.pass(this.detokenizer.rest()) + this.#filter.rest())
    this.finishReason = isEnd || this.#filter.hasStopped ? 'stop' : 'length'
    return undefined
  }

  #show(fresh: string): void {
    this.asWritten += fresh
    this.text += this.text === '' && this.options.trimsStart ? fresh.trimStart() : fresh
  }
}

/** Turns tokens into text as they come, and holds back a character that is not yet whole. */
export class Detokenizer {
  readonly #vocabulary: Vocabulary
  /** Starts with tokens that were already read, since a token's spacing depends on those before. */
  #window: number[]
  #oldTokens: number
  #readCharacters: number

  constructor(vocabulary: Vocabulary, before: readonly number[]) {
    this.#vocabulary = vocabulary
    this.#window = [...before]
    this.#oldTokens = before.length
    this.#readCharacters = vocabulary.decode(before).length
  }

  read(token: number): string {
    if (!this.#vocabulary.hasText(token)) return ''
    this.#window.push(token)
    const text = this.#vocabulary.decode(this.#window)
    if (text.endsWith('\ufffd')) return this.#upTo(text.slice(0, -1))
    const fresh = this.#upTo(text)
    this.#window = this.#window.slice(this.#oldTokens)
    this.#oldTokens = this.#window.length
    this.#readCharacters = this.#vocabulary.decode(this.#window).length
    return fresh
  }

  /** What was held back. */
  rest(): string {
    return this.#upTo(this.#vocabulary.decode(this.#window))
  }

  #upTo(text: string): string {
    const fresh = text.slice(this.#readCharacters)
    this.#readCharacters += fresh.length
    return fresh
  }
}

/** Lets text through up to the first stopping word, and holds back what may be the start of one. */
export class StopFilter {
  #held = ''
  hasStopped = false

  constructor(private readonly words: readonly string[]) {}

  pass(fresh: string): string {
    if (this.hasStopped) return ''
    const text = this.#held + fresh
    const stop = Math.min(...this.words.map((it) => text.indexOf(it)).filter((at) => at >= 0))
    this.hasStopped = stop < Infinity
    let end = this.hasStopped ? stop : 0
    while (!this.hasStopped && end < text.length && !this.#mayBegin(text.slice(end))) end += 1
    this.#held = this.hasStopped ? '' : text.slice(end)
    return text.slice(0, end)
  }

  /** What was held back. */
  rest(): string {
    return this.#held
  }

  #mayBegin(text: string): boolean {
    return this.words.some((word) => word.startsWith(text))
  }
}
