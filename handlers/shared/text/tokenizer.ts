// The model's own tokenizer, run by the same Rust code as in Python.

import { type Encoding as RustEncoding, Tokenizer as RustTokenizer } from 'tokenizers'
import { isRecord } from '../../../src/base/core/collections.js'
import { badRequest, messageOf } from '../../../src/base/core/errors.js'
import { number } from '../../../src/base/core/values.js'
import { pickJsonFields } from '../model-files.js'
import type { TextInput } from './request.js'
import { readTokenizerConfig } from './tokenizer-config.js'
import { readTokenizerJson, type TokenizerJson } from './tokenizer-json.js'

export interface EncodeOptions {
  /** Special tokens included. */
  readonly maxLength: number
  /** Default: what the tokenizer's files say. */
  readonly side?: Side | undefined
  /** The second text of a pair is first truncated to this many tokens. */
  readonly maxPairTokens?: number | undefined
  /** False leaves out the special tokens that the tokenizer puts around a text. */
  readonly addSpecialTokens?: boolean
}

export interface Encoding {
  readonly ids: readonly number[]
  /** Which text of a pair each token belongs to. */
  readonly typeIds: readonly number[]
  /** How many tokens there were, for a message, if that was over `maxLength`. */
  readonly excess: string | undefined
}

export interface Token {
  readonly id: number
  /** As the vocabulary spells it, such as `##ing`. */
  readonly token: string
  /** Its place in its own text, in code points. A token that the tokenizer adds has 0 and 0. */
  readonly start: number
  readonly end: number
  readonly typeId: number
  /** 0 in the first text, and 1 in the second. Undefined for a token that the tokenizer adds. */
  readonly sequence: number | undefined
  /** Which word of its text it is a part of. */
  readonly word: number | undefined
}

export class Tokenizer {
  readonly padId: number
  /** The maximum tokens that the tokenizer's files allow, if they say. */
  readonly limit: number | undefined
  readonly specialTokens: readonly string[]
  /** Such as `eos_token`. */
  readonly tokensByName: Readonly<Record<string, string>>
  /** The id of the token that stands for text which the vocabulary cannot spell. */
  readonly unknownId: number | undefined
  /** Whether a token that continues a word has a prefix, such as `##`. */
  readonly marksSubwords: boolean
  /** The end that its files would have cut off a text. */
  readonly side: Side
  readonly #library: RustTokenizer
  readonly #givesTypes: boolean

  /** `change` may edit the definition before it is loaded. */
  constructor(modelDir: string, change?: (definition: TokenizerJson) => void) {
    const config = readTokenizerConfig(modelDir)
    const definition = readTokenizerJson(modelDir, config)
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
    const truncatesLeft = isRecord(truncation) && truncation.direction === 'Left'
    this.side = truncation_side ?? (truncatesLeft ? 'left' : 'right')
    // transformers writes 1e30 for "no limit".
    this.limit = model_max_length < 1e9 ? model_max_length : undefined
    this.padId = this.idOf(config.tokenFor('pad_token') ?? '') ?? Math.max(pad_token_id, 0)
    const { unk_token, unk_id, continuing_subword_prefix } = definition.model
    const unknown =
      config.tokenFor('unk_token') ?? (typeof unk_token === 'string' ? unk_token : undefined)
    this.unknownId = unknown === undefined ? number.parse(unk_id) : this.idOf(unknown)
    this.marksSubwords = Boolean(continuing_subword_prefix)
    this.#givesTypes = config.givesTypes
    this.tokensByName = config.tokensByName
    this.specialTokens = added_tokens.filter((it) => it.special).map((it) => it.content)
  }

  /** How many special tokens surround a pair of texts. */
  async pairOverhead(): Promise<number> {
    return (await this.#library.encode('', '')).getLength()
  }

  /** Rejects an input that is over `maxLength`, unless `truncate` is set. */
  async encode(
    input: TextInput,
    options: EncodeOptions & { readonly truncate: boolean },
  ): Promise<Encoding> {
    const encoding = await this.encodeTruncated(input, options)
    if (encoding.excess === undefined || options.truncate) return encoding
    const subject = input.pair === undefined ? 'The text has' : 'The pair of texts has'
    throw badRequest(
      `${subject} ${encoding.excess} tokens, and the model's limit is ${options.maxLength}. Shorten it, or have it cut with "truncate": true, in the request's JSON or as a handler setting.`,
    )
  }

  /** Truncates an input that is over `maxLength`, and says so in `excess`. */
  async encodeTruncated({ text, pair }: TextInput, options: EncodeOptions): Promise<Encoding> {
    const { maxLength, side = this.side } = options
    const { maxPairTokens = Infinity, addSpecialTokens = true } = options
    const first = await partToRead(text, maxLength, side, this.#count)
    const second = pair && (await partToRead(pair, maxLength, side, this.#count))
    const whole = await this.#library.encode(first, second, { addSpecialTokens })
    const [ids, typeIds] = [whole.getIds(), this.#typesOf(whole)]
    if (ids.length <= Math.min(maxLength, maxPairTokens)) return { ids, typeIds, excess: undefined }

    const isSpecial = whole.getSpecialTokensMask()
    const textAt = whole.getSequenceIds()
    const placesOf = (index: number): number[] =>
      [...ids.keys()].filter((at) => !isSpecial[at] && textAt[at] === index)
    const keep = (places: number[], length: number): number[] =>
      side === 'right' ? places.slice(0, length) : places.slice(Math.max(0, places.length - length))
    const special = [...ids.keys()].filter((at) => isSpecial[at])
    const [ofFirst, ofSecond] = [placesOf(0), keep(placesOf(1), maxPairTokens)]
    const room = Math.max(0, maxLength - special.length)
    const isPartial = first !== text || second !== pair
    // Where both are truncated, the longer keeps the odd token.
    const needsCounts = isPartial && room % 2 === 1 && ofSecond.length > room / 2
    const lengths = pairLengths(
      needsCounts ? await countInPieces(text, this.#count) : ofFirst.length,
      needsCounts
        ? Math.min(await countInPieces(pair ?? '', this.#count), maxPairTokens)
        : ofSecond.length,
      room,
    )
    const kept = new Set([...special, ...keep(ofFirst, lengths[0]), ...keep(ofSecond, lengths[1])])
    const length = special.length + ofFirst.length + ofSecond.length
    return {
      ids: ids.filter((_, at) => kept.has(at)),
      typeIds: typeIds.filter((_, at) => kept.has(at)),
      excess: length > maxLength ? `${isPartial ? 'at least ' : ''}${length}` : undefined,
    }
  }

  /** Every token, with no limit. It takes about 200 bytes of memory for each character. */
  async tokenize({ text, pair }: TextInput, { addSpecialTokens = true } = {}): Promise<Token[]> {
    const whole = await this.#library.encode(text, pair, { addSpecialTokens })
    const [tokens, offsets, typeIds] = [whole.getTokens(), whole.getOffsets(), this.#typesOf(whole)]
    const [isAdded, sequences] = [whole.getSpecialTokensMask(), whole.getSequenceIds()]
    const words = whole.getWordIds()
    return whole.getIds().map((id, at) => ({
      id,
      token: tokens[at] ?? '',
      start: offsets[at]?.[0] ?? 0,
      end: offsets[at]?.[1] ?? 0,
      typeId: typeIds[at] ?? 0,
      sequence: isAdded[at] ? undefined : (sequences[at] ?? 0),
      word: words[at] ?? undefined,
    }))
  }

  idOf(token: string): number | undefined {
    return this.#library.tokenToId(token) ?? undefined
  }

  tokenOf(id: number): string | undefined {
    // The library would take any other number modulo 2^32.
    return id === id >>> 0 ? (this.#library.idToToken(id) ?? undefined) : undefined
  }

  /** The library's own `decode` does the same, but asynchronously. */
  joinTokens(tokens: string[]): string {
    return this.#library.getDecoder()?.decode(tokens) ?? tokens.join(' ')
  }

  #typesOf(encoding: RustEncoding): number[] {
    return this.#givesTypes ? encoding.getTypeIds() : encoding.getTypeIds().fill(0)
  }

  readonly #count = async (text: string): Promise<number> =>
    (await this.#library.encode(text, null, { addSpecialTokens: false })).getLength()
}

// Which tokens of a text or a pair are kept, as the Rust library's `longest_first` has it.

/** The end of a text that is cut off. */
export type Side = 'left' | 'right'

/** Tokenizing takes about 200 bytes a character, so a huge text is read in pieces of this size. */
const pieceLength = 2 ** 17

/** A word that is cut in two may change this many tokens next to the cut. */
const unsettledTokens = 100

type Counter = (text: string) => Promise<number>

/** All of `text`, or a part of it that has well over `wanted` tokens. */
async function partToRead(
  text: string,
  wanted: number,
  side: Side,
  count: Counter,
): Promise<string> {
  for (let length = pieceLength; length < text.length; length *= 4) {
    const part = side === 'right' ? text.slice(0, length) : text.slice(-length)
    if ((await count(part)) > wanted + unsettledTokens) return part
  }
  return text
}

/** Pieces end before a space, where no token is split. */
async function countInPieces(text: string, count: Counter): Promise<number> {
  let total = 0
  for (let start = 0; start < text.length; ) {
    const limit = start + pieceLength
    const space = limit < text.length ? text.slice(start, limit).lastIndexOf(' ') : -1
    const end = space > 0 ? start + space : limit
    total += await count(text.slice(start, end))
    start = end
  }
  return total
}

/** How many tokens each text of a pair may keep: the longer one is truncated first. */
function pairLengths(first: number, second: number, room: number): [number, number] {
  const shorter = Math.min(first, second, Math.floor(room / 2))
  return first > second ? [room - shorter, shorter] : [shorter, room - shorter]
}
