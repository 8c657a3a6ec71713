// Evaluates a response: whether it is usable, matches a label, holds a score or differs from another.
import { isDeepStrictEqual } from 'node:util'
import { distance } from 'fastest-levenshtein'
import { isRecord } from '../../base/core/collections.js'
import type { Payload } from '../../base/core/inference.js'
import { textOf } from '../../base/formats/body.js'
import { valuesOf } from '../../base/formats/open-inference/datatypes.js'
import {
  jsonLengthHeader,
  readMessage,
  tensorsIn,
} from '../../base/formats/open-inference/message.js'

/** In any language's spelling. */
export const notFinite = /\b(nan|inf|infinity)\b/i

/** A string, with its colon if it is a key, or a bare word. */
const tokens = /"[^"\\]*(?:\\.[^"\\]*)*"(?:\s*:)?|[^\s"[\]{},;]+/g
const scalar = /^(".*"|true|false|null|[+-]?([\d.][\d.e+-]*|nan|inf|infinity))$/is

/** Why nobody could use the response, if that shows in it. */
export function problemIn(payload: Payload, mayBeEmpty: boolean): string | undefined {
  const { data, head } = payload
  const ifEmpty = mayBeEmpty || head?.status === 204 ? undefined : 'The response is empty.'
  if (head?.headers[jsonLengthHeader] !== undefined && typeof data !== 'string') {
    try {
      const tensors = tensorsIn(readMessage(data, head.headers), 'outputs')
      return problemAmong(tensors.flatMap(valuesOf).filter((it) => typeof it === 'number'))
    } catch {
      return 'The response is not a valid Open Inference message.'
    }
  }
  const text = textOf(payload)
  if (/^\s*$/.test(text)) return ifEmpty
  if (!notFinite.test(text) && !text.includes('null')) return undefined
  const values = (text.match(tokens) ?? []).filter((it) => !it.endsWith(':') || it[0] !== '"')
  // Prose may speak of infinity.
  if (!values.every((it) => scalar.test(it))) return undefined
  if (values.length > 0 && values.every((it) => it === 'null')) return ifEmpty
  return problemAmong(values.flatMap(numberIn))
}

/** The server's JSON has NaN and the infinities as strings, and Python's has them bare. */
function numberIn(token: string): number[] {
  if (token === '"NaN"' || /^[+-]?nan$/i.test(token)) return [Number.NaN]
  const sign = /^"(-?)Infinity"$/.exec(token) ?? /^\+?(-?)inf(inity)?$/i.exec(token)
  if (sign !== null) return [Number(`${sign[1]}Infinity`)]
  return Number.isFinite(Number(token)) ? [Number(token)] : []
}

/** Beside finite numbers, minus infinity is the logarithm of a class that is ruled out. */
function problemAmong(numbers: readonly number[]): string | undefined {
  const bad = numbers.some(Number.isFinite)
    ? numbers.find((it) => !(it < Number.POSITIVE_INFINITY))
    : numbers[0]
  return bad === undefined ? undefined : `The response holds ${bad}.`
}

/** Without the lists of one item and the maps of one key that a tensor comes in. */
function unwrapped(value: unknown): unknown {
  if (Array.isArray(value)) return value.length === 1 ? unwrapped(value[0]) : value
  const [only, ...others] = isRecord(value) ? Object.values(value) : []
  return typeof only === 'object' && only !== null && others.length === 0 ? unwrapped(only) : value
}

/** Of a map of classes or a list of scores: the key or position of the highest. */
export function topOf(value: unknown): string | undefined {
  const scores = typeof value === 'object' && value !== null ? Object.entries(value) : []
  if (!scores.every(([, score]) => typeof score === 'number')) return undefined
  return scores.sort((one, other) => other[1] - one[1])[0]?.[0]
}

/** A generator's response has its text in a field. */
export function textIn(response: unknown): string {
  const text = isRecord(response) && typeof response.text === 'string' ? response.text : response
  return typeof text === 'string' ? text : JSON.stringify(text)
}

export function matchesLabel(response: unknown, label: unknown): boolean {
  const given = unwrapped(response)
  if (typeof label === 'object') return isDeepStrictEqual(given, unwrapped(label))
  const wanted = String(label).trim()
  // A class may be a number, and scikit-learn's comes in a tensor, beside its probabilities.
  const plain = isRecord(given) && 'label' in given ? unwrapped(given.label) : given
  // A response of 1.50 has been read as a number by now.
  if (typeof plain === 'number') return wanted !== '' && plain === Number(wanted)
  return topOf(plain) === wanted || textIn(plain).trim() === wanted
}

/** Undefined unless the output is one number, or has one under `key`. */
export function scoreIn(output: unknown, key: string | undefined): number | undefined {
  const whole = isRecord(output) && key !== undefined && key in output ? output : unwrapped(output)
  const [only, ...others] = isRecord(whole) ? Object.values(whole) : [whole]
  const picked =
    key !== undefined && isRecord(whole) ? whole[key] : others.length === 0 ? only : undefined
  const score = unwrapped(picked)
  return typeof score === 'number' ? score : undefined
}

/**
 * How far a response is from the original's: the length of the change in its numbers, over the length
 * of the original's, or the share of a text's characters that changed if that is more. 0 is the same.
 */
export function differenceOf(original: unknown, changed: unknown): number {
  const [before, after] = [leavesOf(original), leavesOf(changed)]
  let [size, change, worstText] = [0, 0, 0]
  for (const path of new Set([...before.keys(), ...after.keys()])) {
    // A class that has left a list of the top five has next to no probability.
    const [one = 0, other = 0] = [before.get(path), after.get(path)]
    if (typeof one === 'number' && typeof other === 'number') {
      size += one ** 2
      change += (one - other) ** 2
    } else if (typeof one === 'string' && typeof other === 'string') {
      worstText = Math.max(worstText, distance(one, other) / Math.max(one.length, other.length, 1))
    } else if (one !== other) {
      worstText = 1
    }
  }
  return Math.max(worstText, Math.sqrt(change / (size || 1)))
}

export function leavesOf(
  value: unknown,
  path = '',
  found = new Map<string, unknown>(),
): Map<string, unknown> {
  if (typeof value !== 'object' || value === null) return found.set(path, value)
  for (const [key, child] of Object.entries(value)) leavesOf(child, `${path}/${key}`, found)
  return found
}
