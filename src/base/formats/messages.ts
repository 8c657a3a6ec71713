// How names, values, sizes and URLs are written in messages.
import { distance } from 'fastest-levenshtein'

const maxNameLength = 255

/** The known name that `name` is probably a misspelling of, in any case and with any separators. */
export function suggest(name: string, known: Iterable<string>): string | undefined {
  if (name.length > maxNameLength) return undefined
  const typed = squeeze(name)
  let best: string | undefined
  let bestDistance = Math.min(3, Math.floor(typed.length / 4)) + 1
  for (const candidate of known) {
    const squeezed = squeeze(candidate)
    // The distance costs the product of the lengths, and is at least their difference.
    if (Math.abs(squeezed.length - typed.length) >= bestDistance) continue
    const gap = distance(typed, squeezed)
    if (gap < bestDistance) [best, bestDistance] = [candidate, gap]
  }
  return best
}

/** A sentence to append to a message, or nothing. */
export function didYouMean(name: string, known: Iterable<string>): string {
  const suggestion = suggest(name, known)
  return suggestion === undefined ? '' : ` Did you mean ${suggestion}?`
}

/** What to do about a key that is none of `known`. */
export function unknownKeyHint(key: string, known: readonly string[]): string {
  const keys = known.length > 0 ? ` The keys are ${known.join(', ')}.` : ''
  return didYouMean(key, known).trim() || `Remove it.${keys}`
}

function squeeze(name: string): string {
  return name.toLowerCase().replace(/[-_. ]/g, '')
}

/** A source without the parts of a URL that carry secrets: credentials, query and fragment. */
export function redactUrl(source: string | URL): string {
  const text = String(source)
  // A URL that is mistyped, or still in its quotes, holds the same secrets.
  const start = /^[\s"'<]*(?:https?:[/\\]+|[a-z][a-z\d+.-]*:\/\/)/i.exec(text)?.[0]
  if (start === undefined) return text.replace(/^[\w.-]+:[^/\\]+@|\?[\w.-]+=.*$/gs, '')
  const rest = text.slice(start.length)
  if (URL.canParse(text)) return start + rest.replace(/^[^/?#]*@/, '').replace(/[?#].*$/s, '')
  // Here a password may hold the characters that would end the host, and a query may hold an @.
  const [beforeQuery = ''] = rest.split(/[?#]/, 1)
  const hostStart = rest.lastIndexOf('@') + 1
  return start + (hostStart > beforeQuery.length ? '...' : beforeQuery.slice(hostStart))
}

/** For a message that quotes a file, in which a URL may stand anywhere by mistake. */
export function redactUrlsIn(text: string): string {
  return text.replace(/(?:https?|hf|s3):\/\/[^\s"]+/gi, (url) => redactUrl(url))
}

/** For what a handler threw. A client library's errors often quote its connection string. */
export function redactThrown(text: string): string {
  return redactUrlsIn(text.replace(/:\/\/(?:[^\s/:@]*:\S{0,256}|[^\s/@]*)@/g, '://'))
}

export function formatBytes(bytes: number): string {
  if (bytes >= 1e9) return `${(bytes / 1e9).toFixed(1)} GB`
  return bytes >= 1e6 ? `${(bytes / 1e6).toFixed(1)} MB` : `${Math.ceil(bytes / 1e3)} kB`
}

export function shorten(text: string): string {
  return text.length > 80 ? `${text.slice(0, 80)}...` : text
}

/** The start of a value, as JSON. */
export function preview(value: unknown): string {
  if (typeof value === 'number') return String(value)
  const json =
    JSON.stringify(value, (_, it: unknown) => (typeof it === 'bigint' ? String(it) : it)) ??
    String(value)
  return json.length > 60 ? `${json.slice(0, 60)}...` : json
}

/** The start of a name or a text, in quotes. */
export function quoted(name: string): string {
  return JSON.stringify(name.slice(0, 80))
}
