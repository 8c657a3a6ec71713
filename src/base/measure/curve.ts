// Throughput and latency at each concurrency.
import type { Measurement } from './closed-loop.js'
import { rounded, type Spread, spreadOf } from './statistics.js'

export interface Level {
  readonly concurrency: number
  readonly requests: number
  readonly failed: number
  /** Requests that succeeded, each second. */
  readonly throughput: number
  readonly latencyMs: Spread<50 | 90 | 99>
}

export function levelOf(
  concurrency: number,
  { requests, failed, timesMs, elapsedMs }: Measurement,
): Level {
  const throughput = timesMs.length === 0 ? 0 : rounded((timesMs.length * 1000) / elapsedMs, 3)
  return { concurrency, requests, failed, throughput, latencyMs: spreadOf(timesMs, [50, 90, 99]) }
}

export function isWithin({ failed, latencyMs: { p90 } }: Level, budgetMs = Infinity): boolean {
  return failed === 0 && p90 !== null && p90 <= budgetMs
}

/** The level of highest throughput that had no failure, and whose p90 is within the budget. */
export function bestLevel(levels: readonly Level[], budgetMs?: number): Level | undefined {
  const fitting = levels.filter((level) => isWithin(level, budgetMs))
  return fitting.sort((one, other) => other.throughput - one.throughput)[0]
}

export interface Curve {
  readonly levels: readonly Level[]
  /** Only with a budget. If no level meets it, the concurrency is null and the throughput 0. */
  readonly withinBudget?: {
    readonly budgetMs: number
    readonly concurrency: number | null
    readonly throughput: number
  }
}

export function curveOf(levels: readonly Level[], budgetMs: number | undefined): Curve {
  if (budgetMs === undefined) return { levels }
  const { concurrency = null, throughput = 0 } = bestLevel(levels, budgetMs) ?? {}
  return { levels, withinBudget: { budgetMs, concurrency, throughput } }
}
