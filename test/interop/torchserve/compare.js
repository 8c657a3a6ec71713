// Finds where two answers part, and which rows of the table of differences account for it.
import { isDeepStrictEqual } from 'node:util'

const isTree = (value) => value !== null && typeof value === 'object'

/** Each `{ at, theirs, ours }` where the two part. `at` is the keys that lead there, joined by dots. */
export function gaps(theirs, ours, path = []) {
  if (isTree(theirs) && isTree(ours) && Array.isArray(theirs) === Array.isArray(ours)) {
    const keys = new Set([...Object.keys(theirs), ...Object.keys(ours)])
    return [...keys].flatMap((key) => gaps(theirs[key], ours[key], [...path, key]))
  }
  return isDeepStrictEqual(theirs, ours) ? [] : [{ at: path.join('.'), theirs, ours }]
}

function fits(wanted, value, context) {
  if (wanted instanceof RegExp) return typeof value === 'string' && wanted.test(value)
  return typeof wanted === 'function' ? wanted(value, context) : isDeepStrictEqual(wanted, value)
}

/**
 * Holds our answer to one call against TorchServe's. `unlisted` has the gaps that no row allows, and
 * `used` has the rules and the `calls` entries that were needed.
 */
export function compare(differences, call, theirs, ours) {
  const used = new Set()
  let expected = theirs
  for (const { id, calls } of differences.filter((row) => row.calls?.[call])) {
    const before = expected
    expected = calls[call](structuredClone(before))
    if (gaps(before, expected).length > 0) used.add(`${id}: ${call}`)
  }

  const rules = differences.flatMap((row) => row.anywhere ?? [])
  const unlisted = gaps(expected, ours).filter((gap) => {
    const context = { call, answer: ours }
    const rule = rules.find((rule) =>
      ['at', 'theirs', 'ours'].every((key) => fits(rule[key], gap[key], context)),
    )
    if (rule) used.add(rule)
    return !rule
  })
  return { unlisted, used }
}

/** The parts of the table that are not in `used`, by name. */
export function unused(differences, used) {
  return differences.flatMap(({ id, anywhere = [], calls = {} }) => [
    ...anywhere.filter((rule) => !used.has(rule)).map(({ at }) => `${id}: ${at}`),
    ...Object.keys(calls)
      .map((call) => `${id}: ${call}`)
      .filter((name) => !used.has(name)),
  ])
}
