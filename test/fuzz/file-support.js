import assert from 'node:assert/strict'
import fc from 'fast-check'
import { ServeError } from '../../dist/src/base/core/errors.js'
import { scaled } from '../support/search.js'

/** `FUZZ_SEED=7 FUZZ_SCALE=50` searches further than the usual quick run. */
const seed = Number(process.env.FUZZ_SEED ?? 1)
const hangMs = 20_000

/** `read` must give a value or a `ServeError` with one of `codes`, and some inputs must give each. */
export async function fuzz(t, { runs, input, codes, read }) {
  const outcomes = new Set()
  async function attempt(value) {
    try {
      await read(value)
      outcomes.add('read')
    } catch (error) {
      if (!(error instanceof ServeError && codes.includes(error.code))) throw error
      // What a mistake in the reader looks like, once it has been wrapped as a rejection.
      const mistake = /Cannot read properties|not a function|call stack|Cannot convert|out of range/
      assert.doesNotMatch(`${error.message} ${error.detail}`, mistake)
      outcomes.add('refused')
    }
  }
  const options = { seed, numRuns: scaled(runs), timeout: hangMs, includeErrorInReport: true }
  await t.resolves(fc.assert(fc.asyncProperty(input, attempt), options))
  t.strictSame([...outcomes].sort(), codes.length > 0 ? ['read', 'refused'] : ['read'])
}

/** Copies of `samples` in which a few stretches have given way to `pieces`. */
function spliced(samples, pieces, join) {
  const edit = fc.tuple(fc.nat(), fc.oneof(fc.nat(1), fc.nat(12)), pieces)
  const edits = fc.array(fc.noBias(edit), { minLength: 1, maxLength: 3 })
  return fc.tuple(fc.constantFrom(...samples), edits).map(([sample, changes]) =>
    changes.reduce((whole, [place, cut, piece]) => {
      const at = place % (whole.length + 1)
      return join([whole.slice(0, at), piece, whole.slice(at + cut)])
    }, sample),
  )
}

/** `words` mean something in the format. Long runs of one find the readers that backtrack. */
export function damagedText(samples, words) {
  const word = fc.constantFrom('', ' ', '\n', '\r', '\t', '"', '\\', '\0', '\ufeff', ...words)
  const piece = fc.oneof(
    { weight: 12, arbitrary: word },
    { weight: 2, arbitrary: fc.string({ unit: 'binary', maxLength: 3 }) },
    { weight: 1, arbitrary: word.map((it) => it.repeat(300)) },
  )
  return spliced(samples, piece, (parts) => parts.join(''))
}

/** Half keep their length, so that the damage gets past the format's offsets and sizes. */
export function damagedBytes(samples) {
  const byte = fc.oneof(fc.nat(255), fc.constantFrom(0, 0x7f, 0x80, 0xff))
  const runs = fc.array(fc.tuple(fc.noBias(fc.nat()), byte, fc.nat(7)), { maxLength: 3 })
  const overwritten = fc.tuple(fc.constantFrom(...samples), runs).map(([sample, changes]) => {
    const bytes = Buffer.from(sample)
    for (const [place, value, more] of changes) {
      bytes
        .subarray(place % bytes.length)
        .subarray(0, 1 + more)
        .fill(value)
    }
    return bytes
  })
  return fc.oneof(overwritten, spliced(samples, fc.uint8Array({ maxLength: 8 }), Buffer.concat))
}

/** Any JSON, and the objects that make `String` and `Number` throw. */
export const anyJson = fc.oneof(
  fc.jsonValue({ maxDepth: 2 }),
  fc.constantFrom({ toString: 1, valueOf: 1 }, [{ toString: 1 }], '../x', '1', 2, 'gpu'),
)
