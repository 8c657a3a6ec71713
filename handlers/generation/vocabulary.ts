// A generating model's tokenizer, in both directions.
import { checkMarks } from '../text/marks.js'
import { type Library, openLibrary } from '../text/tokenizer-library.js'
import { readableCharacters, type Side, tokensWithin } from '../text/truncation.js'

export interface Encoded {
  readonly ids: readonly number[]
  readonly wasCut: boolean
}

export interface Cut {
  readonly limit: number
  readonly side: Side
  /** Adds the tokens that the tokenizer puts around a text. A chat template writes its own. */
  readonly isFramed: boolean
}

/** A noncharacter, which Unicode keeps for a program's own use. */
const seam = '\ufdd0'

export class Vocabulary {
  readonly #library: Library
  readonly #specialIds: ReadonlySet<number>
  readonly #specialText: RegExp

  constructor(modelDir: string) {
    const library = openLibrary(modelDir)
    const split = library.pre_tokenizer ?? ((text: string) => [text])
    library.pre_tokenizer = (text, place) =>
      text
        .split(seam)
        .flatMap((part, index) =>
          part === '' ? [] : split(part, { section_index: place.section_index + index }),
        )
    const literals = library.special_tokens.map((it) => it.replace(/[^\p{L}\p{N}_\s]/gu, escaped))
    this.#library = library
    this.#specialIds = new Set(library.all_special_ids)
    this.#specialText = new RegExp(`(?=${literals.join('|') || '(?!)'}).`, 'gsu')
  }

  /** Keeps a special token's name in `text` from being read as that token. */
  asPlainText(text: string): string {
    return text.replace(this.#specialText, `$&${seam}`)
  }

  encode(text: string, { limit, side, isFramed }: Cut): Encoded {
    const frame = (tokens: string[]): readonly string[] =>
      (isFramed && this.#library.post_processor?.(tokens, null).tokens) || tokens
    const tokens = tokensWithin(text, limit, side, (part) => {
      checkMarks(part)
      return this.#library.tokenize(part)
    })
    // A prompt that is written with its opening token does not get a second.
    if (isFramed && tokens[0] !== undefined && frame([''])[0] === tokens[0]) tokens.shift()
    const room = Math.max(0, limit - frame([]).length)
    const start = side === 'right' ? 0 : Math.max(0, tokens.length - room)
    const { unk_token_id = 0 } = this.#library.model
    return {
      ids: frame(tokens.slice(start, start + room)).map((it) => this.idOf(it) ?? unk_token_id),
      wasCut: tokens.length > room || text.length > readableCharacters(limit),
    }
  }

  idOf(token: string): number | undefined {
    return this.#library.token_to_id(token)
  }

  has(id: number): boolean {
    return this.#library.id_to_token(id) !== undefined
  }

  isSpecial(id: number): boolean {
    return this.#specialIds.has(id)
  }

  /** False for a special token, and for the spare rows that pad a model's vocabulary. */
  hasText(id: number): boolean {
    return !this.isSpecial(id) && this.has(id)
  }

  decode(ids: readonly number[]): string {
    const shown = ids.filter((id) => this.hasText(id))
    if (shown.length === 0) return ''
    return this.#library.decode(shown, { clean_up_tokenization_spaces: false })
  }
}

function escaped(character: string): string {
  return `\\u{${character.codePointAt(0)?.toString(16)}}`
}
