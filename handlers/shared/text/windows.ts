// Divides a text's tokens into windows that the model can take, and puts the special tokens around each.

import { badRequest } from '../../../src/base/core/errors.js'
import { count } from '../../../src/base/core/values.js'
import { encoderSchema } from './encoder.js'
import { requestSchema } from './request.js'
import type { TokenRange } from './tokenized-text.js'
import type { Side, Tokenizer } from './tokenizer.js'

// A handler that answers with places in the text takes no prompt, which would become a part of it.
const { prompt: _, ...settingsWithoutPrompt } = encoderSchema
const { prompt_name: __, ...fieldsWithoutPrompt } = requestSchema

export const windowSchema = { ...settingsWithoutPrompt, maxWindows: count }
export const windowRequestSchema = fieldsWithoutPrompt

/** About a million tokens of a question's context. */
export const defaultMaxWindows = 4096

export type Template = Awaited<ReturnType<typeof readTemplate>>

/** Learns where the tokenizer puts its special tokens, around one text or around a pair. */
export async function readTemplate(tokenizer: Tokenizer, kind: 'single' | 'pair') {
  const tokens = await tokenizer.tokenize({ text: 'a', ...(kind === 'pair' && { pair: 'a' }) })
  // Each text is now one slot, however many tokens it got.
  const slots = tokens.filter(
    ({ sequence }, at) => sequence === undefined || sequence !== tokens[at - 1]?.sequence,
  )
  const special = slots.filter(({ sequence }) => sequence === undefined)
  if (slots.length - special.length !== (kind === 'pair' ? 2 : 1))
    throw new Error('The tokenizer gives the text "a" no token, so its template cannot be read.')
  return {
    /** How many special tokens it adds. */
    overhead: special.length,
    /** Whether special tokens open and close it, as BERT's [CLS] and [SEP] do. */
    isEnclosed: special[0] === slots[0] && special.at(-1) === slots.at(-1),
    /** `starts` has the position of each text's first token. */
    fill(...texts: (readonly number[])[]) {
      const [ids, typeIds, starts]: [number[], number[], number[]] = [[], [], []]
      for (const { id, typeId, sequence } of slots) {
        if (sequence !== undefined) starts[sequence] = ids.length
        for (const each of sequence === undefined ? [id] : (texts[sequence] ?? [])) {
          ids.push(each)
          typeIds.push(typeId)
        }
      }
      return { ids, typeIds, starts }
    },
  }
}

/** What is left of `length` tokens once they are cut to `room`. */
export function truncated(length: number, room: number, side: Side): TokenRange {
  const kept = Math.min(length, room)
  return side === 'right' ? { from: 0, to: kept } : { from: length - kept, to: length }
}

/**
 * Gives a function that divides one request's texts, and rejects the request at more than
 * `maxWindows` in all. Neighbours share `overlap` tokens, which must be less than `room`.
 */
export function windowsUpTo(maxWindows: number) {
  let total = 0
  return (length: number, room: number, overlap: number): TokenRange[] => {
    const step = Math.max(1, room - overlap)
    const needed = length <= room ? 1 : 1 + Math.ceil((length - room) / step)
    total += needed
    if (total > maxWindows) {
      throw badRequest(
        `The request needs at least ${total} windows, and the limit is ${maxWindows}. Split it, let the windows overlap less, or raise the handler setting "maxWindows".`,
      )
    }
    return Array.from({ length: needed }, (_, at) => ({
      from: at * step,
      to: Math.min(length, at * step + room),
    }))
  }
}
