// The seeded simulations whose figures are in bench/README.md.

import t from 'tap'
import { contest } from '../control/deploy/contest.js'
import { seeded } from '../support/deploying.js'

t.test('the rule retires the weaker version, and seldom one of equals', async (t) => {
  const runs = (count, strengths, battles) =>
    Array.from({ length: count }, (_, seed) => contest(strengths, battles, seeded(seed)))
  for (const [odds, battles] of [
    [0.55, 5000],
    [0.6, 1500],
    [0.8, 200],
  ]) {
    const ends = runs(200, { strong: odds, weak: 1 - odds }, battles)
    const median = ends.map(({ battle }) => battle).sort((a, b) => a - b)[100]
    t.comment(
      `A version that wins ${odds} retires the other after ${median} battles, at the median.`,
    )
    t.ok(ends.filter(({ retired }) => retired === 'weak').length >= 198, `at odds of ${odds}`)
  }
  for (const [count, equals] of [
    [1000, { a: 1, b: 1 }],
    [200, { a: 1, b: 1, c: 1, d: 1 }],
  ]) {
    const share = runs(count, equals, 2000).filter(({ retired }) => retired).length / count
    t.comment(
      `One of ${Object.keys(equals).length} equals is retired in ${share} of ${count} runs.`,
    )
    t.ok(share < 0.05)
  }
})
