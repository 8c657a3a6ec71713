// The model's own tokenizer, run by the same Rust code as in Python.
import { Tokenizer as RustTokenizer } from 'tokenizers'
import { badRequest, messageOf } from '../../../src/base/core/errors.js'
import { isRecord } from '../../../src/base/core/records.js'
import { number } from '../../../src/base/formats/fields.js'
import { pickJsonFields } from '../model-files.js'
import type { Passage } from './input.js'
import { type Definition, readDefinition, readTokenizerConfig } from './tokenizer-config.js'
import { countInPieces, pairShares, partToRead, type Side } from './truncation.js'

export interface Cut {
  /** Special tokens included. */
  readonly maxLength: number
  /** Default: what the tokenizer's files say. */
  readonly side?: Side | undefined
  /** The second text of a pair is first cut to this many tokens. */
  readonly maxPairTokens?: number | undefined
  /** False leaves out the special tokens that the tokenizer puts around a text. */
  readonly isFramed?: boolean
}

export interface Encoding {
  readonly ids: readonly number[]
  /** Which text of a pair each token belongs to. */
  readonly typeIds: readonly number[]
  /** How many tokens there were, for a message, if that was over `maxLength`. */
  readonly excess: string | undefined
}

export class Tokenizer {
  readonly padId: number
  /** The most tokens that the tokenizer's files allow, if they say. */
  readonly limit: number | undefined
  readonly specialTokens: readonly string[]
  readonly #library: RustTokenizer
  readonly #side: Side

  /** `change` may edit the definition before it is loaded. */
  constructor(modelDir: string, change?: (definition: Definition) => void) {
    const config = readTokenizerConfig(modelDir)
    const definition = readDefinition(modelDir, config)
    change?.(definition)
    try {
      // Exports often hold the fixed length that they were traced with.
      const json = JSON.stringify({ ...definition, truncation: null, padding: null })
      this.#library = RustTokenizer.fromString(json)
    } catch (error) {
      const reason = messageOf(error).replace(/ at line \d+ column \d+/, '')
      throw new Error(`tokenizer.json cannot be used: ${reason}`)
    }
    const { truncation, added_tokens } = definition
    const { truncation_side, max_len = Infinity, model_max_length = max_len } = config.options
    const { pad_token_id = 0 } = pickJsonFields(modelDir, 'config.json', { pad_token_id: number })
    const cutsLeft = isRecord(truncation) && truncation.direction === 'Left'
    this.#side = truncation_side ?? (cutsLeft ? 'left' : 'right')
    // transformers writes 1e30 for "no limit".
    this.limit = model_max_length < 1e9 ? model_max_length : undefined
    this.padId = this.idOf(config.tokenFor('pad_token') ?? '') ?? Math.max(pad_token_id, 0)
    this.specialTokens = added_tokens.filter((it) => it.special).map((it) => it.content)
  }

  /** How many special tokens frame a pair of texts. */
  async pairOverhead(): Promise<number> {
    return (await this.#library.encode('', '')).getLength()
  }

  /** Refuses a passage that is over `maxLength`, unless `truncate` asks for the cut. */
  async encode(passage: Passage, cut: Cut & { readonly truncate: boolean }): Promise<Encoding> {
    const encoding = await this.encodeCut(passage, cut)
    if (encoding.excess === undefined || cut.truncate) return encoding
    const subject = passage.pair === undefined ? 'The text has' : 'The pair of texts has'
    throw badRequest(
      `${subject} ${encoding.excess} tokens, and the model's limit is ${cut.maxLength}. Shorten it, or have it cut with "truncate": true, in the request's JSON or as a handler setting.`,
    )
  }

  /** Cuts a passage that is over `maxLength`, and says so in `excess`. */
  async encodeCut({ text, pair }: Passage, cut: Cut): Promise<Encoding> {
    const { maxLength, side = this.#side, maxPairTokens = Infinity, isFramed = true } = cut
    const first = await partToRead(text, maxLength, side, this.#count)
    const second = pair && (await partToRead(pair, maxLength, side, this.#count))
    const whole = await this.#library.encode(first, second, { addSpecialTokens: isFramed })
    const [ids, typeIds] = [whole.getIds(), whole.getTypeIds()]
    if (ids.length <= Math.min(maxLength, maxPairTokens)) return { ids, typeIds, excess: undefined }

    const isFrame = whole.getSpecialTokensMask()
    const textAt = whole.getSequenceIds()
    const placesOf = (index: number): number[] =>
      [...ids.keys()].filter((at) => !isFrame[at] && textAt[at] === index)
    const keep = (places: number[], length: number): number[] =>
      side === 'right' ? places.slice(0, length) : places.slice(Math.max(0, places.length - length))
    const frame = [...ids.keys()].filter((at) => isFrame[at])
    const [ofFirst, ofSecond] = [placesOf(0), keep(placesOf(1), maxPairTokens)]
    const room = Math.max(0, maxLength - frame.length)
    const isPartial = first !== text || second !== pair
    // Where both must give way, the longer keeps the odd token.
    const needsCounts = isPartial && room % 2 === 1 && ofSecond.length > room / 2
    const shares = pairShares(
      needsCounts ? await countInPieces(text, this.#count) : ofFirst.length,
      needsCounts
        ? Math.min(await countInPieces(pair ?? '', this.#count), maxPairTokens)
        : ofSecond.length,
      room,
    )
    const kept = new Set([...frame, ...keep(ofFirst, shares[0]), ...keep(ofSecond, shares[1])])
    const length = frame.length + ofFirst.length + ofSecond.length
    return {
      ids: ids.filter((_, at) => kept.has(at)),
      typeIds: typeIds.filter((_, at) => kept.has(at)),
      excess: length > maxLength ? `${isPartial ? 'at least ' : ''}${length}` : undefined,
    }
  }

  idOf(token: string): number | undefined {
    return this.#library.tokenToId(token) ?? undefined
  }

  tokenOf(id: number): string | undefined {
    // The library would take any other number modulo 2^32.
    return id === id >>> 0 ? (this.#library.idToToken(id) ?? undefined) : undefined
  }

  /** The library's own `decode` does the same, but not at once. */
  decode(tokens: string[]): string {
    return this.#library.getDecoder()?.decode(tokens) ?? tokens.join(' ')
  }

  readonly #count = async (text: string): Promise<number> =>
    (await this.#library.encode(text, null, { addSpecialTokens: false })).getLength()
}
