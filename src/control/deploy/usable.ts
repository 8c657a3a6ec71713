// Whether an answer that did not fail is of any use.
import type { Payload } from '../../base/core/inference.js'
import { valuesOf } from '../../base/formats/open-inference/datatypes.js'
import {
  jsonLengthHeader,
  readMessage,
  tensorsIn,
} from '../../base/formats/open-inference/message.js'
import { textOf } from '../../base/formats/payload.js'

/** In any language's spelling. */
export const notFinite = /\b(nan|inf|infinity)\b/i

/** A string, with its colon if it is a key, or a bare word. */
const tokens = /"[^"\\]*(?:\\.[^"\\]*)*"(?:\s*:)?|[^\s"[\]{},;]+/g
const scalar = /^(".*"|true|false|null|[+-]?([\d.][\d.e+-]*|nan|inf|infinity))$/is

/** Why nobody could use the answer, if that shows in it. */
export function flawIn(payload: Payload, mayBeEmpty: boolean): string | undefined {
  const { data, head } = payload
  const ifEmpty = mayBeEmpty || head?.status === 204 ? undefined : 'The answer is empty.'
  if (head?.headers[jsonLengthHeader] !== undefined && typeof data !== 'string') {
    try {
      const tensors = tensorsIn(readMessage(data, head.headers), 'outputs')
      return flawAmong(tensors.flatMap(valuesOf).filter((it) => typeof it === 'number'))
    } catch {
      return 'The answer is not a valid Open Inference message.'
    }
  }
  const text = textOf(payload)
  if (/^\s*$/.test(text)) return ifEmpty
  if (!notFinite.test(text) && !text.includes('null')) return undefined
  const values = (text.match(tokens) ?? []).filter((it) => !it.endsWith(':') || it[0] !== '"')
  // Prose may speak of infinity.
  if (!values.every((it) => scalar.test(it))) return undefined
  if (values.length > 0 && values.every((it) => it === 'null')) return ifEmpty
  return flawAmong(values.flatMap(numberIn))
}

/** The server's JSON has NaN and the infinities as strings, and Python's has them bare. */
function numberIn(token: string): number[] {
  if (token === '"NaN"' || /^[+-]?nan$/i.test(token)) return [Number.NaN]
  const sign = /^"(-?)Infinity"$/.exec(token) ?? /^\+?(-?)inf(inity)?$/i.exec(token)
  if (sign !== null) return [Number(`${sign[1]}Infinity`)]
  return Number.isFinite(Number(token)) ? [Number(token)] : []
}

/** Beside finite numbers, minus infinity is the logarithm of a class that is ruled out. */
function flawAmong(numbers: readonly number[]): string | undefined {
  const bad = numbers.some(Number.isFinite)
    ? numbers.find((it) => !(it < Number.POSITIVE_INFINITY))
    : numbers[0]
  return bad === undefined ? undefined : `The answer holds ${bad}.`
}
