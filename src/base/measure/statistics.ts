import { sum } from '../core/numbers.js'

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
