import { distance } from 'fastest-levenshtein'

const longestName = 255

/** The known name that `name` is probably a slip for, in any case and with any separators. */
export function suggest(name: string, known: Iterable<string>): string | undefined {
  if (name.length > longestName) return undefined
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

function squeeze(name: string): string {
  return name.toLowerCase().replace(/[-_. ]/g, '')
}
