import type { Address } from '../core/ledger.js'

export type Weights = readonly (readonly [version: string, weight: number])[]
export type Wins = readonly (readonly [winner: string, loser: string, count: number])[]

export interface RetireRule {
  /** At least this share of runs never retires one of several equals. */
  readonly confidence: number
  /** Seconds for which a retired version stays loaded. */
  readonly tearDownAfter: number
}

export interface Retirement {
  readonly version: string
  /** In milliseconds since 1970. */
  readonly at: number
  readonly reason: string
  /** Undefined once it has been unloaded. */
  readonly tearDownAt: number | undefined
}

/** How one model's requests are divided among its versions, and how those have fared. It is stored. */
export interface TrafficRecord {
  readonly model: string
  /** With none, the default version takes all. */
  readonly weights: Weights
  readonly stickyHeader?: string | undefined
  readonly retire?: RetireRule | undefined
  readonly wins: Wins
  readonly retired: readonly Retirement[]
}

export const trafficShelf = 'traffic'

export function trafficAddress(model: string): Address<TrafficRecord> {
  return { shelf: trafficShelf, key: model }
}

export function blankRecord(model: string): TrafficRecord {
  return { model, weights: [], wins: [], retired: [] }
}

export function winsOver(wins: Wins, winner: string, loser: string): number {
  return wins.find((it) => it[0] === winner && it[1] === loser)?.[2] ?? 0
}

export function withWin(wins: Wins, winner: string, loser: string): Wins {
  const others = wins.filter((it) => it[0] !== winner || it[1] !== loser)
  return [...others, [winner, loser, winsOver(wins, winner, loser) + 1]]
}
