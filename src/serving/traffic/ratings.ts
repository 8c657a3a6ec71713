// Rates versions by their battles, and retires one that is shown to be worse. The ratings are
// Bradley-Terry's, which unlike Elo's updates do not depend on the order of the battles.
import { sum } from '../../base/core/collections.js'
import { meanOf, rounded } from '../../base/telemetry/load-test.js'
import type { Traffic } from '../../storage/serving-record.js'
import { type Wins, winsOver } from './battles.js'

export interface Standing {
  readonly battles: number
  readonly wins: number
  /** These three are null until it has had a battle. The interval is of 95%. */
  readonly winRatio: number | null
  readonly rating: number | null
  readonly ratingInterval: readonly [number, number] | null
}

export const unrated: Standing = {
  battles: 0,
  wins: 0,
  winRatio: null,
  rating: null,
  ratingInterval: null,
}

const meanRating = 1000
/** 400 points ahead is ten wins for each loss. */
const pointsPerLogOdds = 400 / Math.LN10
/** A prior of 350 points either way keeps the rating of an unbeaten version finite. */
const priorPrecision = (pointsPerLogOdds / 350) ** 2
const z95 = 1.96

type Matrix = number[][]

export function standingsOf(wins: Wins): Map<string, Standing> {
  const versions = [...new Set(wins.flatMap((it) => [it[0], it[1]]))]
  const won = versions.map(() => versions.map(() => 0))
  for (const [winner, loser, count] of wins)
    won[versions.indexOf(winner)]?.splice(versions.indexOf(loser), 1, count)
  const { strengths, covariance } = fit(won)
  const rowMeans = covariance.map(meanOf)
  const standings = versions.map((version, i): [string, Standing] => {
    const own = sum(won[i] ?? [])
    const battles = own + sum(won.map((row) => row[i] ?? 0))
    // Only differences are measured, so this is the variance of its lead over the mean.
    const variance = cell(covariance, i, i) - 2 * (rowMeans[i] ?? 0) + meanOf(rowMeans)
    const ratingAt = (z: number): number =>
      rounded(meanRating + pointsPerLogOdds * ((strengths[i] ?? 0) + z * Math.sqrt(variance)), 1)
    const ratingInterval = [ratingAt(-z95), ratingAt(z95)] as const
    const winRatio = rounded(own / battles, 4)
    return [version, { battles, wins: own, winRatio, rating: ratingAt(0), ratingInterval }]
  })
  return new Map(standings)
}

/** Newton's method, in steps of at most one. The prior centres the strengths on 0. */
function fit(won: Matrix): { strengths: number[]; covariance: Matrix } {
  let strengths = won.map(() => 0)
  for (let round = 0; ; round++) {
    const chance = strengths.map((own) => strengths.map((other) => 1 / (1 + Math.exp(other - own))))
    const met = (i: number, j: number): number => cell(won, i, j) + cell(won, j, i)
    const slope = chance.map(
      (row, i) =>
        sum(row.map((p, j) => cell(won, i, j) - met(i, j) * p)) -
        priorPrecision * (strengths[i] ?? 0),
    )
    const information = chance.map((row, i) => {
      const shares = row.map((p, j) => met(i, j) * p * (1 - p))
      return shares.map((share, j) => (i === j ? sum(shares) + priorPrecision : -share))
    })
    const covariance = inverse(information)
    const step = covariance.map((row) => sum(row.map((value, j) => value * (slope[j] ?? 0))))
    const longest = Math.max(0, ...step.map(Math.abs))
    if (longest < 1e-7 || round === 100) return { strengths, covariance }
    strengths = strengths.map((value, i) => value + (step[i] ?? 0) / Math.max(1, longest))
  }
}

/** Gauss-Jordan elimination. The diagonal dominates, so no rows need be swapped. */
function inverse(matrix: Matrix): Matrix {
  let rows = matrix.map((row, i) => [...row, ...row.map((_, j) => Number(i === j))])
  for (const i of matrix.keys()) {
    const pivot = (rows[i] ?? []).map((value) => value / cell(rows, i, i))
    rows = rows.map((row, at) =>
      at === i ? pivot : row.map((value, j) => value - (row[i] ?? 0) * (pivot[j] ?? 0)),
    )
  }
  return rows.map((row) => row.slice(matrix.length))
}

function cell(matrix: Matrix, row: number, column: number): number {
  return matrix[row]?.[column] ?? 0
}

/** The chances of winning that are set against one half, so that small and large leads both show. */
const leads = [0.505, 0.51, 0.525, 0.55, 0.6, 0.7, 0.8, 0.9]
const chances = leads.flatMap((chance) => [chance, 1 - chance])

/**
 * How many times likelier these results are between unequal versions than between equals. Between
 * equals, it ever reaches k in at most one run of k (Ville's inequality), so it can be
 * tested after every battle.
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
