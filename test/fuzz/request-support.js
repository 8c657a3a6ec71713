import fc from 'fast-check'
import { scaled } from '../support/search.js'

/** FUZZ_SEED and FUZZ_SCALE give a different or a longer search. */
const seed = Number(process.env.FUZZ_SEED ?? 1)

/** The time limit ends a promise that never settles; tap's own ends a loop. */
export function holds(t, numRuns, ...property) {
  const check = property.pop()
  const checked = fc.asyncProperty(...property, async (...values) => {
    await check(...values)
  })
  return t.resolves(fc.assert(checked, { seed, numRuns: scaled(numRuns), timeout: 20_000 }))
}

/** What `read` gives, or undefined if it blames the request. Any other error is thrown. */
export async function unlessRefused(read) {
  try {
    return await read()
  } catch (error) {
    if (error.statusCode === 400 || error.code === 'BAD_REQUEST') return undefined
    throw error
  }
}

/** The bytes of `valid`, with up to four stretches replaced by `pieces` or by any bytes. */
export function damaged(valid, pieces = ['']) {
  const insert = fc.oneof(fc.constantFrom(...pieces), fc.uint8Array({ maxLength: 3 }))
  const edits = fc.array(fc.tuple(fc.noBias(fc.nat()), fc.nat(6), insert), { maxLength: 4 })
  return fc.tuple(valid, edits).map(([original, list]) =>
    list.reduce((bytes, [position, removed, added]) => {
      const at = position % (bytes.length + 1)
      return Buffer.concat([
        bytes.subarray(0, at),
        Buffer.from(added),
        bytes.subarray(at + removed),
      ])
    }, Buffer.from(original)),
  )
}

export const jsonPieces = [
  ...'[]{}",:\\-.e\0',
  'NaN',
  '-Infinity',
  'null',
  '9'.repeat(20),
  '\ufeff',
]
