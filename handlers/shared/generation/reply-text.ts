import type { Vocabulary } from './vocabulary.js'

/** Turns tokens into text as they come, and holds back a character that is not yet whole. */
export class TokenReader {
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
