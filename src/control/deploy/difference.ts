import { distance } from 'fastest-levenshtein'

/**
 * How far an answer is from the original's: the length of the change in its numbers, over the length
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

function leavesOf(
  value: unknown,
  path = '',
  found = new Map<string, unknown>(),
): Map<string, unknown> {
  if (typeof value !== 'object' || value === null) return found.set(path, value)
  for (const [key, child] of Object.entries(value)) leavesOf(child, `${path}/${key}`, found)
  return found
}
