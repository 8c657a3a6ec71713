// A closed-loop load test and its statistics, for deployments and for `ortserve profile`.
import type { Clock } from '../core/clock.js'
import { sum } from '../core/collections.js'

export interface Load {
  readonly concurrency: number
  readonly requests: number
  /** After this, no more requests start. */
  readonly limitMs?: number | undefined
}

export interface Measurement {
  readonly requests: number
  readonly failed: number
  readonly firstFailure: string | undefined
  /** Of the requests that succeeded. */
  readonly timesMs: readonly number[]
  readonly elapsedMs: number
}

/** Makes request number `index`, and resolves with the cause if it failed. A rejection ends the run. */
export type Send = (index: number) => Promise<string | undefined>

/** Each client sends its next request as soon as it has a response. */
export async function measure(
  send: Send,
  { concurrency, requests, limitMs = Number.POSITIVE_INFINITY }: Load,
  clock: Clock,
  onProgress: (done: number) => void = () => {},
): Promise<Measurement> {
  const timesMs: number[] = []
  const startedAt = clock.now()
  let [sent, failed, isBroken] = [0, 0, false]
  let firstFailure: string | undefined
  const call = async (): Promise<void> => {
    do {
      const sentAt = clock.now()
      const failure = await send(sent++)
      if (failure === undefined) timesMs.push(clock.now() - sentAt)
      else failed += 1
      firstFailure ??= failure
      onProgress(timesMs.length + failed)
    } while (sent < requests && !isBroken && clock.now() - startedAt < limitMs)
  }
  await Promise.all(Array.from({ length: Math.min(concurrency, requests) }, call)).finally(() => {
    isBroken = true
  })
  return { requests: sent, failed, firstFailure, timesMs, elapsedMs: clock.now() - startedAt }
}

// Throughput and latency at each concurrency.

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

export function meanOf(values: readonly number[]): number {
  return sum(values) / values.length
}

/** Of the mean, from the sample's own spread. 0 for fewer than two values. */
export function standardErrorOf(values: readonly number[]): number {
  if (values.length < 2) return 0
  const mean = meanOf(values)
  const squares = sum(values.map((value) => (value - mean) ** 2))
  return Math.sqrt(squares / (values.length - 1) / values.length)
}

/** Interpolated linearly between the two nearest ranks, as NumPy does by default. */
export function percentileOf(sorted: ArrayLike<number>, percent: number): number {
  const rank = ((sorted.length - 1) * percent) / 100
  const [below = Number.NaN, above = below] = [sorted[Math.floor(rank)], sorted[Math.ceil(rank)]]
  return below + (above - below) * (rank % 1)
}

export function rounded(value: number, decimals: number): number {
  return Number(value.toFixed(decimals))
}

export type Spread<Percent extends number> = Readonly<Record<'mean' | `p${Percent}`, number | null>>

/** To the microsecond. Each figure is null if there are no times. */
export function spreadOf<const Percent extends number>(
  timesMs: readonly number[],
  percents: readonly Percent[],
): Spread<Percent> {
  const sorted = Float64Array.from(timesMs).sort()
  const figure = (ms: number): number | null => (timesMs.length === 0 ? null : rounded(ms, 3))
  return Object.fromEntries([
    ['mean', figure(meanOf(timesMs))],
    ...percents.map((percent) => [`p${percent}`, figure(percentileOf(sorted, percent))]),
  ])
}
