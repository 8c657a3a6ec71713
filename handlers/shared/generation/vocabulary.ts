// A generating model's tokenizer: it also decodes, and keeps a client's text from naming special tokens.

import { Tokenizer } from '../text/tokenizer.js'
import { stepsIn, type TokenizerJson } from '../text/tokenizer-json.js'

/** A noncharacter, which Unicode keeps for a program's own use. */
const separator = '\ufdd0'

export class Vocabulary extends Tokenizer {
  readonly #specialIds: ReadonlySet<number | undefined>
  readonly #specialText: RegExp

  constructor(modelDir: string) {
    super(modelDir, splitAtSeparators)
    this.#specialIds = new Set(this.specialTokens.map((token) => this.idOf(token)))
    this.#specialText = new RegExp(`(?=${anyOf(this.specialTokens)}).`, 'gsu')
  }

  /** Keeps a special token's name in `text` from being read as that token. */
  asPlainText(text: string): string {
    return text.replace(this.#specialText, `$&${separator}`)
  }

  has(id: number): boolean {
    return this.tokenOf(id) !== undefined
  }

  isSpecial(id: number): boolean {
    return this.#specialIds.has(id)
  }

  /** False for a special token, and for the spare rows that pad a model's vocabulary. */
  hasText(id: number): boolean {
    return !this.isSpecial(id) && this.has(id)
  }

  decode(ids: readonly number[]): string {
    const shown = ids.flatMap((id) => (this.isSpecial(id) ? [] : (this.tokenOf(id) ?? [])))
    return shown.length === 0 ? '' : this.joinTokens(shown)
  }
}

/** Has the pre-tokenizer drop each separator that `asPlainText` put in, and end a word there. */
function splitAtSeparators(definition: TokenizerJson): void {
  const special = definition.added_tokens.filter((it) => it.special)
  const ends = special.map(({ content }) => content.replace(/^./su, ''))
  const pattern = { Regex: `${separator}(?=(?i)${anyOf(ends)})` }
  const split = { type: 'Split', pattern, behavior: 'Removed', invert: false }
  const steps = stepsIn(definition.pre_tokenizer)
  // Metaspace would put a space after the separator, and ByteLevel would spell it in bytes.
  const isLast = steps.some(({ type }) => type === 'Metaspace')
  const pretokenizers = isLast ? [...steps, split] : [split, ...steps]
  definition.pre_tokenizer = { type: 'Sequence', pretokenizers }
}

/** A pattern that JavaScript and the library read alike. */
function anyOf(texts: readonly string[]): string {
  return texts.map((it) => it.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&')).join('|') || '(?!)'
}
