// When a version is worse than another. The test holds however often it is looked at.

import type { Traffic } from '../../base/core/traffic.js'
import { meanOf } from '../../base/measure/statistics.js'
import { type Wins, winsOver } from './battles.js'

/** The chances of winning that are set against one half, so that small and large leads both show. */
const leads = [0.505, 0.51, 0.525, 0.55, 0.6, 0.7, 0.8, 0.9]
const chances = leads.flatMap((chance) => [chance, 1 - chance])

/**
 * How many times likelier these results are between unequal versions than between equals. Between
 * equals, it ever reaches k in at most one run of k (Ville's inequality).
 */
function evidenceOf(wins: number, losses: number): number {
  return meanOf(
    chances.map((p) => Math.exp(wins * Math.log(2 * p) + losses * Math.log(2 * (1 - p)))),
  )
}

/** The traffic after the rule has looked at one pair. Both must have traffic, so one always stays. */
export function applyRule(
  traffic: Traffic,
  wins: Wins,
  pair: readonly [string, string],
  now: number,
): Traffic {
  const { retire, weights } = traffic
  const live = weights.filter(([, weight]) => weight > 0).map(([version]) => version)
  if (retire === undefined || !pair.every((version) => live.includes(version))) return traffic
  const isFirstAhead = winsOver(wins, ...pair) > winsOver(wins, pair[1], pair[0])
  const [better, worse] = isFirstAhead ? pair : [pair[1], pair[0]]
  const [won, lost] = [winsOver(wins, better, worse), winsOver(wins, worse, better)]
  // Each pair is one more chance of a false alarm.
  const pairs = (live.length * (live.length - 1)) / 2
  if (evidenceOf(won, lost) < pairs / (1 - retire.confidence)) return traffic
  const reason = `It lost ${won} of ${won + lost} battles with version ${better}.`
  return withRetired(traffic, worse, reason, now, retire.tearDownAfter)
}

export function withRetired(
  traffic: Traffic,
  version: string,
  reason: string,
  at: number,
  tearDownAfterSec: number,
): Traffic {
  const retirement = { version, reason, at, tearDownAt: at + tearDownAfterSec * 1000 }
  return {
    ...traffic,
    weights: traffic.weights.filter(([other]) => other !== version),
    retired: [...traffic.retired.filter((other) => other.version !== version), retirement],
  }
}
