// A generating model's tokenizer, in both directions.

import { type Side, Tokenizer } from '../text/tokenizer.js'
import { stepsIn, type TokenizerJson } from '../text/tokenizer-json.js'

export interface Encoded {
  readonly ids: readonly number[]
  readonly isTruncated: boolean
  /** How many tokens there were before truncation, for a message. */
  readonly excess?: string | undefined
}

export interface EncodeOptions {
  readonly limit: number
  readonly side: Side
  /** Adds the tokens that the tokenizer puts around a text. A chat template writes its own. */
  readonly addSpecialTokens: boolean
}

/** A noncharacter, which Unicode keeps for a program's own use. */
const separator = '\ufdd0'

export class Vocabulary {
  readonly #tokenizer: Tokenizer
  readonly #specialIds: ReadonlySet<number | undefined>
  readonly #specialText: RegExp
  readonly eosToken: string | undefined

  constructor(modelDir: string) {
    this.#tokenizer = new Tokenizer(modelDir, splitAtSeparators)
    const { specialTokens, tokensByName } = this.#tokenizer
    this.eosToken = tokensByName.eos_token
    this.#specialIds = new Set(specialTokens.map((token) => this.idOf(token)))
    this.#specialText = new RegExp(`(?=${anyOf(specialTokens)}).`, 'gsu')
  }

  /** Keeps a special token's name in `text` from being read as that token. */
  asPlainText(text: string): string {
    return text.replace(this.#specialText, `$&${separator}`)
  }

  async encode(text: string, { limit, side, addSpecialTokens }: EncodeOptions): Promise<Encoded> {
    const cut = { maxLength: limit, side, addSpecialTokens }
    const { ids, excess } = await this.#tokenizer.encodeTruncated({ text }, cut)
    return { ids, isTruncated: excess !== undefined, excess }
  }

  idOf(token: string): number | undefined {
    return this.#tokenizer.idOf(token)
  }

  has(id: number): boolean {
    return this.#tokenizer.tokenOf(id) !== undefined
  }

  isSpecial(id: number): boolean {
    return this.#specialIds.has(id)
  }

  /** False for a special token, and for the spare rows that pad a model's vocabulary. */
  hasText(id: number): boolean {
    return !this.isSpecial(id) && this.has(id)
  }

  decode(ids: readonly number[]): string {
    const shown = ids.flatMap((id) =>
      this.isSpecial(id) ? [] : (this.#tokenizer.tokenOf(id) ?? []),
    )
    return shown.length === 0 ? '' : this.#tokenizer.decode(shown)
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
