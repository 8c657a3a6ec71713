// The model's own tokenizer.json, with the truncation that the JavaScript library lacks.
import { isRecord } from '../../src/core/records.js'
import { anything, kind, number, oneOf, parsed } from '../../src/formats/fields.js'
import { pickJsonFields } from '../shared/model-files.js'
import type { Passage } from './input.js'
import { checkMarks } from './marks.js'
import { type Framed, openLibrary } from './tokenizer-library.js'
import { pairShares, type Side, tokensWithin } from './truncation.js'

export interface Encoding {
  readonly ids: readonly number[]
  /** Which text of a pair each token belongs to. Those left out are 0. */
  readonly typeIds: readonly number[]
}

export interface Tokenizer {
  readonly padId: number
  /** The most tokens that the tokenizer's files allow, if they say. */
  readonly limit: number | undefined
  /** How many special tokens frame a pair of texts. */
  readonly pairOverhead: number
  /** At most `maxLength` tokens, special ones included. */
  encode(passage: Passage, maxLength: number): Encoding
}

const lengthLimit = kind<number>('a number', (value) =>
  value === 'Infinity' ? Infinity : parsed(number, value),
)

export function loadTokenizer(modelDir: string): Tokenizer {
  const library = openLibrary(modelDir)
  const config = pickJsonFields(modelDir, 'tokenizer_config.json', {
    model_max_length: lengthLimit,
    truncation_side: oneOf<Side>('left', 'right'),
    pad_token: anything,
  })
  const side = config.truncation_side ?? 'right'
  const padToken = isRecord(config.pad_token) ? config.pad_token.content : config.pad_token
  const { pad_token_id } = pickJsonFields(modelDir, 'config.json', { pad_token_id: number })

  function frame(first: string[], second: string[] | null): Encoding {
    const framed: Framed = library.post_processor?.(first, second) ?? {
      tokens: first,
      tokens_pair: second,
    }
    const tokens = [...framed.tokens, ...(framed.tokens_pair ?? [])]
    return {
      ids: tokens.map((token) => library.token_to_id(token) ?? library.model.unk_token_id ?? 0),
      typeIds: framed.token_type_ids ?? [],
    }
  }
  const singleOverhead = frame([], null).ids.length
  const pairOverhead = frame([], []).ids.length
  const tokenize = (text: string) => {
    checkMarks(text)
    return library.tokenize(text)
  }
  const keep = (tokens: string[], length: number) =>
    side === 'right' ? tokens.slice(0, length) : tokens.slice(Math.max(0, tokens.length - length))

  return {
    padId: library.token_to_id(String(padToken)) ?? Math.max(pad_token_id ?? 0, 0),
    // transformers writes 1e30 for "no limit".
    limit: (config.model_max_length ?? Infinity) < 1e9 ? config.model_max_length : undefined,
    pairOverhead,
    encode({ text, pair }, maxLength) {
      const room = maxLength - (pair === undefined ? singleOverhead : pairOverhead)
      const first = tokensWithin(text, room, side, tokenize)
      if (pair === undefined) return frame(keep(first, room), null)
      const second = tokensWithin(pair, room, side, tokenize)
      const shares = pairShares(first.length, second.length, room)
      return frame(keep(first, shares[0]), keep(second, shares[1]))
    },
  }
}
