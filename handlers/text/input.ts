// Finds the text, or the list of texts, in a request.
import type { HandlerRequest } from '../../src/core/handler.js'
import { isRecord } from '../../src/core/records.js'
import { preview } from '../../src/formats/fields.js'
import { decodeUnicode, isUnmarkedUtf16, unmarkedUtf16Fault } from '../../src/formats/text.js'
import { badRequest } from '../shared/errors.js'
import { firstNamed, payloadOf } from '../shared/form.js'

const names = ['inputs', 'input', 'text', 'data', 'body']

/** One input of the model: a text, or a pair of texts that it reads together. */
export interface Passage {
  readonly text: string
  readonly pair?: string
}

export interface TextLimits {
  readonly maxTexts: number
  /** In one text, counted as UTF-16 units. */
  readonly maxCharacters: number
}

export function passagesIn(
  request: HandlerRequest,
  { maxTexts, maxCharacters }: TextLimits,
  given?: readonly unknown[],
): Passage | Passage[] {
  const value = given ?? unwrap(isPair(request.fields) ? request.fields : payloadOf(request, names))
  if (!Array.isArray(value)) return toPassage(value, maxCharacters)
  if (value.length > maxTexts) {
    throw badRequest(
      `The list has ${value.length} texts, and the limit is ${maxTexts}. Split it, or raise the handler setting "maxTexts".`,
    )
  }
  return value.map((item) => toPassage(unwrap(item), maxCharacters))
}

function isPair(value: unknown): value is Record<'text' | 'text_pair', unknown> {
  return isRecord(value) && value.text_pair !== undefined && value.text_pair !== null
}

function unwrap(value: unknown): unknown {
  let inner = value
  while (isRecord(inner) && !isPair(inner)) {
    const named = firstNamed(inner, names)
    if (named === undefined) break
    inner = named
  }
  return inner
}

function toPassage(value: unknown, maxCharacters: number): Passage {
  const toText = (given: unknown): string => checked(decoded(given), maxCharacters)
  if (isPair(value)) return { text: toText(value.text), pair: toText(value.text_pair) }
  if (Array.isArray(value) && value.length === 2) {
    return { text: toText(value[0]), pair: toText(value[1]) }
  }
  return { text: toText(value) }
}

export function checked(text: string, maxCharacters: number): string {
  if (text.length > maxCharacters) {
    throw badRequest(
      `A text has ${text.length} characters, and the limit is ${maxCharacters}. Split it, or raise the handler setting "maxCharacters".`,
    )
  }
  if (isUnmarkedUtf16(text)) throw badRequest(`The text is ${unmarkedUtf16Fault}`)
  return text
}

export function decoded(value: unknown): string {
  if (typeof value === 'string') return value
  if (!Buffer.isBuffer(value)) {
    throw badRequest(
      `Expected a text or a list of texts, as the body or under "inputs", but got ${preview(value)}.`,
    )
  }
  const text = decodeUnicode(value)
  if (text === undefined)
    throw badRequest(
      'Expected text in UTF-8, but got other bytes. Convert it, or name its charset in a text/plain Content-Type.',
    )
  return text
}
