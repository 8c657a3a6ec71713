// What an answer is worth: against a label, or by a scorer's verdict.
import { isDeepStrictEqual } from 'node:util'
import { isRecord } from '../../base/core/records.js'

/** Without the lists of one item and the maps of one key that a tensor comes in. */
function unwrapped(value: unknown): unknown {
  if (Array.isArray(value)) return value.length === 1 ? unwrapped(value[0]) : value
  const [only, ...others] = isRecord(value) ? Object.values(value) : []
  return typeof only === 'object' && only !== null && others.length === 0 ? unwrapped(only) : value
}

/** Of a map of classes or a list of scores: the key or position of the highest. */
function topOf(value: unknown): string | undefined {
  const scores = typeof value === 'object' && value !== null ? Object.entries(value) : []
  if (!scores.every(([, score]) => typeof score === 'number')) return undefined
  return scores.sort((one, other) => other[1] - one[1])[0]?.[0]
}

/** A generator's answer has its text in a field. */
export function textIn(answer: unknown): string {
  const text = isRecord(answer) && typeof answer.text === 'string' ? answer.text : answer
  return typeof text === 'string' ? text : JSON.stringify(text)
}

export function matchesLabel(answer: unknown, label: unknown): boolean {
  const given = unwrapped(answer)
  if (typeof label === 'object') return isDeepStrictEqual(given, unwrapped(label))
  const wanted = String(label).trim()
  // A class may be a number, and scikit-learn's comes in a tensor, beside its probabilities.
  const plain = isRecord(given) && 'label' in given ? unwrapped(given.label) : given
  // An answer of 1.50 has been read as a number by now.
  if (typeof plain === 'number') return wanted !== '' && plain === Number(wanted)
  return topOf(plain) === wanted || textIn(plain).trim() === wanted
}

/** Undefined unless the verdict is one number, or has one under `key`. */
export function scoreIn(verdict: unknown, key: string | undefined): number | undefined {
  const whole =
    isRecord(verdict) && key !== undefined && key in verdict ? verdict : unwrapped(verdict)
  const [only, ...others] = isRecord(whole) ? Object.values(whole) : [whole]
  const picked =
    key !== undefined && isRecord(whole) ? whole[key] : others.length === 0 ? only : undefined
  const score = unwrapped(picked)
  return typeof score === 'number' ? score : undefined
}
