// Where top_k, top_p and min_p cut a vocabulary off. Sorting it would cost as much as a small
// model's step, so scores are put in bins and only the bin at the border is sorted.

import type { Parameters } from './parameters.js'

const binsPerUnit = 16
const bins = new Float64Array(1024)

/**
 * The lowest score that stays. `scores` are log-probabilities, shifted so that the highest is 0.
 * As in transformers, top_p is a share of what top_k has left, and ties stay together.
 */
export function lowestKept(scores: Float32Array, cutoffs: Parameters): number {
  const { top_k = 0, top_p = 1, min_p = 0 } = cutoffs
  let floor = -Infinity
  if (top_k > 0) floor = borderOf(scores, floor, false, () => top_k)
  if (top_p < 1) floor = borderOf(scores, floor, true, (total) => total * top_p)
  return Math.max(floor, Math.log(min_p))
}

/** The rarer cutoffs, each on what the one before has left. A dropped token's score is -Infinity. */
export function dropUnusual(scores: Float32Array, floor: number, cutoffs: Parameters): void {
  const { typical_p = 1, epsilon_cutoff = 0, eta_cutoff = 0 } = cutoffs
  const keep = (choose: (odds: Odds[], entropy: number) => (it: Odds) => boolean): void => {
    const odds = oddsOf(scores, floor)
    const entropy = odds.reduce((sum, { p }) => sum - p * Math.log(p), 0)
    const stays = choose(odds, entropy)
    for (const it of odds) if (!stays(it)) scores[it.token] = -Infinity
  }
  const atLeast = (odds: readonly Odds[], min: number): ((it: Odds) => boolean) => {
    const best = odds.reduce((max, { p }) => Math.max(max, p), 0)
    return ({ p }) => p >= Math.min(min, best)
  }
  if (typical_p < 1) {
    keep((odds, entropy) => {
      const gap = ({ p }: Odds): number => Math.abs(Math.log(p) + entropy)
      let missing = typical_p
      for (const it of odds.sort((one, other) => gap(one) - gap(other))) {
        missing -= it.p
        if (missing <= 0) return (other) => gap(other) <= gap(it)
      }
      return () => true
    })
  }
  if (epsilon_cutoff > 0 && epsilon_cutoff < 1) keep((odds) => atLeast(odds, epsilon_cutoff))
  if (eta_cutoff > 0 && eta_cutoff < 1) {
    keep((odds, entropy) =>
      atLeast(odds, Math.min(eta_cutoff, Math.sqrt(eta_cutoff) * Math.exp(-entropy))),
    )
  }
}

interface Odds {
  readonly token: number
  readonly p: number
}

function oddsOf(scores: Float32Array, floor: number): Odds[] {
  // Below this, a probability rounds to 0.
  const lowest = Math.max(floor, -700)
  const tokens = [...scores.keys()].filter((token) => (scores[token] as number) >= lowest)
  const total = tokens.reduce((sum, token) => sum + Math.exp(scores[token] as number), 0)
  return tokens.map((token) => ({ token, p: Math.exp(scores[token] as number) / total }))
}

/** Goes down from the highest score until the tokens, or their probabilities, reach `goalOf`. */
function borderOf(
  scores: Float32Array,
  floor: number,
  isWeighted: boolean,
  goalOf: (total: number) => number,
): number {
  bins.fill(0)
  for (let token = 0; token < scores.length; token++) {
    const score = scores[token] as number
    if (score >= floor) (bins[binOf(score)] as number) += isWeighted ? Math.exp(score) : 1
  }
  let missing = goalOf(bins.reduce((sum, weight) => sum + weight))
  let bin = 0
  for (; bin < bins.length && (bins[bin] as number) < missing; bin++) missing -= bins[bin] as number
  const members: number[] = []
  for (let token = 0; token < scores.length; token++) {
    const score = scores[token] as number
    if (score >= floor && binOf(score) === bin) members.push(score)
  }
  for (const score of Float32Array.from(members).sort().reverse()) {
    missing -= isWeighted ? Math.exp(score) : 1
    if (missing <= 1e-12) return score
  }
  return floor
}

function binOf(score: number): number {
  return Math.min(-score * binsPerUnit, bins.length - 1) | 0
}
