import fc from 'fast-check'
import t from 'tap'
import { StopFilter } from '../../../dist/handlers/shared/generation/completion.js'
import {
  GumbelNoise,
  lowestKept,
  Sampler,
} from '../../../dist/handlers/shared/generation/sampler.js'
import { scaled } from '../../support/search.js'

const odds = [0.05, 0.4, 0.1, 0.25, 0.02, 0.18]
const logits = Float32Array.from(odds, (it) => Math.log(it) + 3)
const draws = scaled(6000)

function sampler({ temperature = 1, seen = [], ...parameters }, seed = 1, candidate = 0) {
  const context = { prompt: seen, opening: seen, endTokens: new Set() }
  return new Sampler(
    { ...context, parameters: { ...parameters, temperature } },
    new GumbelNoise(seed, candidate),
  )
}

/** Pearson's statistic. With 5 degrees of freedom it is over 20.5 once in 1,000; with 35, over 66.6. */
function chiSquared(outcomes, weights) {
  const total = weights.reduce((sum, it) => sum + it)
  const counts = weights.map(() => 0)
  for (const outcome of outcomes) counts[outcome] += 1
  return weights.reduce((sum, weight, at) => {
    const wanted = (outcomes.length * weight) / total
    return sum + (counts[at] === wanted ? 0 : (counts[at] - wanted) ** 2 / wanted)
  }, 0)
}

const only = (...kept) => odds.map((it, at) => (kept.includes(at) ? it : 0))
const times = (make) => Array.from({ length: draws }, (_, at) => make(at))

t.test('each sampler draws from the distribution that it stands for', async (t) => {
  const cases = [
    [{}, odds],
    [{ temperature: 0.5 }, odds.map((it) => it ** 2)],
    [{ temperature: 2 }, odds.map(Math.sqrt)],
    [{ temperature: 0 }, only(1)],
    [{ top_k: 3 }, only(1, 3, 5)],
    [{ top_k: 99 }, odds],
    [{ top_p: 0.9 }, only(1, 2, 3, 5)],
    [{ top_p: 0 }, only(1)],
    [{ min_p: 0.3 }, only(1, 3, 5)],
    [{ top_k: 3, top_p: 0.7 }, only(1, 3)],
    [{ temperature: 0.5, min_p: 0.3 }, only(1, 3).map((it) => it ** 2)],
    [{ typical_p: 0.4 }, only(3, 5)],
    [{ epsilon_cutoff: 0.15 }, only(1, 3, 5)],
    [{ epsilon_cutoff: 0.9 }, only(1)],
    [{ eta_cutoff: 0.09 }, only(1, 2, 3, 5)],
    [{ logit_bias: { 1: -100, 4: Math.log(10) } }, [0.05, 0, 0.1, 0.25, 0.2, 0.18]],
  ]
  for (const [parameters, weights] of cases) {
    const one = sampler(parameters)
    const found = chiSquared(
      times(() => one.choose(logits)),
      weights,
    )
    t.ok(found < 20.5, `${JSON.stringify(parameters)}: ${found.toFixed(1)}`)
  }
  const plain = sampler({})
  const off = odds.map((it) => it ** 1.1)
  t.ok(
    chiSquared(
      times(() => plain.choose(logits)),
      off,
    ) > 20.5,
    'a tenth off would be seen',
  )
})

t.test('draws are independent between steps, seeds and candidates', async (t) => {
  const pairs = odds.flatMap((one) => odds.map((other) => one * other))
  const pair = (one, other) => one.choose(logits) * odds.length + other.choose(logits)
  const one = sampler({})
  t.ok(
    chiSquared(
      times(() => pair(one, one)),
      pairs,
    ) < 66.6,
  )
  t.ok(
    chiSquared(
      times((at) => pair(sampler({}, 2 * at), sampler({}, 2 * at + 1))),
      pairs,
    ) < 66.6,
  )
  t.ok(
    chiSquared(
      times((at) => pair(sampler({}, at, 0), sampler({}, at, 1))),
      pairs,
    ) < 66.6,
  )
  t.ok(
    chiSquared(
      times((at) => pair(sampler({}, at), sampler({}, at + 2 ** 32))),
      pairs,
    ) < 66.6,
  )
})

t.test('the long tail of a large vocabulary gets its share', async (t) => {
  const wide = new Float32Array(2001).fill(Math.log(0.0001))
  wide[1000] = Math.log(0.8)
  const one = sampler({})
  const places = Array.from({ length: 5000 }, () => Math.sign(one.choose(wide) - 1000) + 1)
  t.ok(chiSquared(places, [0.1, 0.8, 0.1]) < 13.8)
})

t.test('penalties', async (t) => {
  const run = (parameters) => {
    const one = sampler({ temperature: 0, ...parameters })
    return Array.from({ length: 6 }, () => one.choose(Float32Array.of(3, 2.2, 0.5)))
  }
  t.strictSame(run({}), [0, 0, 0, 0, 0, 0])
  t.strictSame(run({ presence_penalty: 1 }), [0, 1, 0, 0, 0, 0], 'presence counts once')
  t.strictSame(run({ frequency_penalty: 1 }), [0, 1, 0, 1, 0, 2], 'frequency counts each time')
  t.strictSame(run({ repetition_penalty: 2, seen: [0] }), [1, 0, 0, 0, 0, 0], 'with the prompt')
  t.throws(() => run({ suppress_tokens: [0, 1, 2] }), /leave no token to choose/)
  t.throws(() => sampler({}).choose(Float32Array.of(Number.NaN, Number.NaN)), /no finite logits/)
})

t.test('the bins cut where a full sort would', async (t) => {
  const scoreLists = fc.array(fc.integer({ min: 0, max: 900 }), { maxLength: 200 })
  const share = fc.integer({ min: 1, max: 99 }).map((it) => it / 100.1)
  const agrees = fc.property(scoreLists, fc.nat(30), share, (gaps, top_k, top_p) => {
    const scores = Float32Array.from([0, ...gaps], (it) => -((it / 100) ** 2))
    const sorted = [...scores].sort((one, other) => other - one)
    const left = sorted.filter((it) => it >= (sorted[top_k - 1] ?? -Infinity))
    let missing = top_p * left.reduce((sum, it) => sum + Math.exp(it), 0)
    const border = left.find((it) => {
      missing -= Math.exp(it)
      return missing <= 0
    })
    return lowestKept(scores, { top_k, top_p }) === border
  })
  t.doesNotThrow(() => fc.assert(agrees, { seed: 7, numRuns: scaled(100) }))
})

t.test('however a text is split, no part of a stopping word is let through', async (t) => {
  const text = (minLength) =>
    fc.string({ unit: fc.constantFrom(...'ab😀'), minLength, maxLength: 4 })
  const holds = fc.property(
    fc.array(text(0)),
    fc.array(text(1), { maxLength: 3 }),
    (pieces, words) => {
      const filter = new StopFilter(words)
      let [read, shown] = ['', '']
      for (const piece of pieces) {
        if (filter.hasStopped) break
        read += piece
        shown += filter.pass(piece)
        if (!shown.isWellFormed()) return false
      }
      const stops = words.map((it) => read.indexOf(it)).filter((at) => at >= 0)
      return shown + filter.rest() === read.slice(0, Math.min(...stops))
    },
  )
  t.doesNotThrow(() => fc.assert(holds, { seed: 7, numRuns: scaled(400) }))
})
