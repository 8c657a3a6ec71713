import type { Histogram } from '../../core/stats.js'

export const emptyHistogram: Histogram = { bounds: [], counts: [], sum: 0 }

export function sumOf(values: readonly number[]): number {
  return values.reduce((sum, value) => sum + value, 0)
}

/** With a `sign` of -1, what `one` has gained since it was `other`. */
export function combined(one: Histogram, other: Histogram, sign = 1): Histogram {
  const { bounds, counts } = one.counts.length > 0 ? one : other
  return {
    bounds,
    counts: counts.map((_, at) => (one.counts[at] ?? 0) + sign * (other.counts[at] ?? 0)),
    sum: one.sum + sign * other.sum,
  }
}

export function meanOf({ counts, sum }: Histogram): number | null {
  const count = sumOf(counts)
  return count === 0 ? null : sum / count
}

/** Linear within a bucket, as Prometheus estimates it. */
export function quantileOf({ bounds, counts }: Histogram, share: number): number | null {
  let rank = share * sumOf(counts)
  for (const [at, count] of counts.entries()) {
    if (count > 0 && rank <= count) {
      const lower = bounds[at - 1] ?? 0
      return lower + (((bounds[at] ?? lower) - lower) * rank) / count
    }
    rank -= count
  }
  return null
}

export function inMs(seconds: number | null): number | null {
  return seconds === null ? null : seconds * 1000
}
