import type { ServeError } from '../core/errors.js'
import { didYouMean } from '../formats/suggest.js'
import { type Entry, problemAt } from './spec-value.js'

/** The keys of one node, or of the defaults. */
export type Keys = ReadonlyMap<string, Entry>

const longestName = 200

export function wrongValue(entry: Entry, expected: string, fix: string): ServeError {
  const { key, origin, value } = entry
  return problemAt(origin, `${key} must be ${expected}, not ${value.shown}`, fix)
}

/** The entries of a map. A blank value counts as an empty one. */
export function readMap(entry: Entry | undefined, example: string): Entry[] {
  if (entry === undefined || entry.value.kind === 'blank') return []
  if (entry.value.kind === 'map') return entry.value.entries()
  throw wrongValue(entry, 'a map', `Indent lines such as "${example}" under it.`)
}

export function readText(entry: Entry, example: string): string {
  const text = entry.value.text.trim()
  if (entry.value.kind === 'scalar' && text !== '') return text
  throw wrongValue(entry, 'text', `Write it as in "${entry.key}: ${example}".`)
}

export function requireKnownKeys(
  entries: readonly Entry[],
  known: readonly string[],
  owner: string,
): Map<string, Entry> {
  for (const { key, origin } of entries) {
    if (known.includes(key)) continue
    const fix = didYouMean(key, known) || `Use one of ${known.join(', ')}.`
    throw problemAt(origin, `${key} is not a key of ${owner}`, fix)
  }
  return new Map(entries.map((entry) => [entry.key, entry]))
}

/** A node's name becomes part of a model's name, and so of a URL. */
export function requireName(name: string, origin: string): string {
  if (name.length <= longestName && /^[^\p{Cc}/\\]+$/u.test(name)) return name
  throw problemAt(
    origin,
    `${JSON.stringify(name.slice(0, longestName))} is not a valid name`,
    `A name has 1 to ${longestName} characters, with no slash and no control character.`,
  )
}
