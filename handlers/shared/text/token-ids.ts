// The text that a list of token ids stands for. Nothing in a list says whose ids they are, but a
// tokenizer gives only one list for a text, so most lists of another's do not survive a round trip.

import { isDeepStrictEqual } from 'node:util'
import { badRequest } from '../../../src/base/core/errors.js'
import { preview } from '../../../src/base/formats/messages.js'
import type { Tokenizer } from './tokenizer.js'

const maxIds = 32_768
/** One id can stand for 128 characters. */
const maxCharacters = 500_000
/** This many of tiktoken's ids are checked. The last few may change where the list is cut. */
const [checkedIds, unsettledIds] = [256, 16]
/** See `costOf`. */
const doubtBits = 8

const advice = 'Send the texts; in LangChain, set check_embedding_ctx_length=False.'

/** For the ids that `/tokenize` gives, special tokens included. */
export async function textOfOwnIds(given: unknown, tokenizer: Tokenizer): Promise<string> {
  const text = await ownReading(readIds(given), tokenizer, true)
  if (text !== undefined) return text
  throw badRequest(
    "The token ids are not what this model's tokenizer gives for any text, special tokens included. Send the text, or the ids from /tokenize.",
  )
}

/** For the ids that LangChain sends, which are in `cl100k_base` unless tiktoken knows the model. */
export async function textOfTiktokenIds(
  given: unknown,
  tokenizer: Tokenizer,
  model = '',
): Promise<string> {
  const ids = readIds(given)
  const [{ default: encoding }, { modelToEncodingMap }] = await Promise.all([
    import('gpt-tokenizer/encoding/cl100k_base'),
    import('gpt-tokenizer/mapping'),
  ])
  const [, named] = Object.entries(modelToEncodingMap).find(([name]) => name === model) ?? []
  if (named !== undefined && named !== 'cl100k_base')
    throw badRequest(
      `For ${model}, tiktoken's token ids are in ${named}, which is not read. ${advice}`,
    )
  // Its cache would keep clients' words.
  encoding.setMergeCacheSize(0)
  const encode = (text: string) => encoding.encode(text, { disallowedSpecial: new Set() })
  const decode = (some: readonly number[]): string | undefined => {
    try {
      return encoding.decode(some)
    } catch {
      return undefined
    }
  }

  const start = ids.slice(0, checkedIds)
  const settled = ids.length > checkedIds ? checkedIds - unsettledIds : undefined
  const again = encode(decode(start) ?? '')
  const text = decode(ids)
  const isTiktokens = isDeepStrictEqual(again.slice(0, settled), start.slice(0, settled))

  const isLikelier = (other: string | undefined): boolean =>
    other !== undefined && costOf(encode(other)) + doubtBits < costOf(start)
  if (
    (await hasSpecialTokens(ids, tokenizer)) ||
    isLikelier(await ownReading(start, tokenizer, false))
  ) {
    throw badRequest(
      `The token ids seem to be this model's own, and this route reads those of tiktoken's cl100k_base. /embed takes the model's. ${advice}`,
    )
  }
  // RoBERTa, XLM-R and MPNet put these two around a text.
  const isForeign = (ids[0] === 0 && ids.at(-1) === 2) || isLikelier(await gpt2Reading(start))
  if (text === undefined || !isTiktokens || isForeign)
    throw badRequest(
      `The token ids are not what tiktoken's cl100k_base gives for any text. ${advice}`,
    )
  if (text.length <= maxCharacters) return text
  throw badRequest(`The token ids stand for over ${maxCharacters} characters. Split the text.`)
}

/**
 * About how many bits a text's tokens take, since tiktoken numbers the common ones first. Where a list
 * is valid in two vocabularies, the wrong one gives a run of rare words, which costs more.
 */
function costOf(ids: readonly number[]): number {
  return ids.reduce((sum, id) => sum + Math.log2(id + 256), 0)
}

/** GPT-2's is the commonest other vocabulary, and numbers its tokens in much the same way. */
async function gpt2Reading(ids: readonly number[]): Promise<string | undefined> {
  const { default: encoding } = await import('gpt-tokenizer/encoding/r50k_base')
  if (ids.some((id) => id >= encoding.vocabularySize - 1)) return undefined
  encoding.setMergeCacheSize(0)
  const text = encoding.decode(ids)
  const again = encoding.encode(text, { disallowedSpecial: new Set() })
  return isDeepStrictEqual(again, ids) ? text : undefined
}

function readIds(given: unknown): number[] {
  const isId = (it: unknown): it is number => typeof it === 'number' && it === it >>> 0
  if (!Array.isArray(given) || given.length === 0 || !given.every(isId))
    throw badRequest(`Expected token ids, as whole numbers from 0, but got ${preview(given)}.`)
  if (given.length <= maxIds) return given
  throw badRequest(
    `There are ${given.length} token ids, and the limit is ${maxIds}. Split the text.`,
  )
}

/** The ids that the tokenizer puts before and after a text. */
async function specialTokensOf(tokenizer: Tokenizer): Promise<[number[], number[]]> {
  const tokens = await tokenizer.tokenize({ text: 'a' })
  const ids = tokens.map(({ id }) => id)
  const isText = tokens.map(({ sequence }) => sequence !== undefined)
  return [ids.slice(0, isText.indexOf(true)), ids.slice(isText.lastIndexOf(true) + 1)]
}

/** Whether there are some on both sides. One alone, such as id 0, is also a "!" of tiktoken's. */
async function hasSpecialTokens(ids: readonly number[], tokenizer: Tokenizer): Promise<boolean> {
  const [before, after] = await specialTokensOf(tokenizer)
  return (
    before.length > 0 &&
    after.length > 0 &&
    isDeepStrictEqual([ids.slice(0, before.length), ids.slice(-after.length)], [before, after])
  )
}

/** The text for which the model's tokenizer gives just these ids, if there is one. */
async function ownReading(
  ids: readonly number[],
  tokenizer: Tokenizer,
  addSpecialTokens: boolean,
): Promise<string | undefined> {
  const [before, after] = addSpecialTokens ? await specialTokensOf(tokenizer) : [[], []]
  const tokens = ids
    .slice(before.length, ids.length - after.length)
    .map((id) => tokenizer.tokenOf(id))
  if (!tokens.every((token) => token !== undefined)) return undefined
  const text = tokens.length > 0 ? tokenizer.joinTokens(tokens) : ''
  if (text.length > maxCharacters) return undefined
  const again = await tokenizer.encodeTruncated(
    { text },
    { maxLength: maxIds + 1, addSpecialTokens },
  )
  return isDeepStrictEqual(again.ids, ids) ? text : undefined
}
