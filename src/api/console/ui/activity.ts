// Samples the server's totals, and turns them into what happened between two samples.

import { useRef } from 'preact/hooks'
import { sum } from '../../../base/core/collections.js'
import type { Histogram, Stats, VersionStats } from '../../../base/core/stats.js'
import { get } from './api.js'
import { type Polled, pollMs, usePoll } from './polling.js'

export interface Sample {
  /** In milliseconds since 1970. */
  readonly at: number
  readonly stats: Stats
  /** A read has failed since the sample before, so what happened between them is unknown. */
  readonly followsGap: boolean
}

/** Oldest first. The server keeps only totals, so it starts when the page opens. */
export type History = readonly Sample[]

const keptMs = 5 * 60_000

export function useHistory(): Polled<History> {
  const kept = useRef<History>([])
  const hasFailed = useRef(false)
  return usePoll(async () => {
    const stats = await get<Stats>('/stats').catch((error: unknown) => {
      hasFailed.current = true
      throw error
    })
    const at = Date.now()
    const earlier = kept.current.filter((it) => at - it.at < keptMs)
    // A refresh comes between two polls, and a rate over a moment would be a spike.
    const isTooSoon = earlier.length > 1 && at - (earlier.at(-1)?.at ?? 0) < pollMs / 2
    const replaced = isTooSoon ? earlier.pop() : undefined
    const followsGap = hasFailed.current || (replaced?.followsGap ?? false)
    hasFailed.current = false
    kept.current = [...earlier, { at, stats, followsGap }]
    return kept.current
  })
}

/** A version's totals, or a workflow's. */
type Totals = Pick<VersionStats, 'outcomes' | 'durationSeconds' | 'running'> & Partial<VersionStats>

/** Picks the totals that are shown as one. */
export type Subject = (stats: Stats) => readonly Totals[]

export function modelSubject(name: string, version?: string): Subject {
  return ({ models }) =>
    models.filter((it) => it.name === name && it.version === (version ?? it.version))
}

export function workflowSubject(name: string): Subject {
  return ({ workflows }) => workflows.filter((it) => it.name === name)
}

/** After a gap it has only `at`. */
export interface Activity {
  readonly at: number
  /** These two are for each second. */
  readonly rate?: number
  readonly errorRate?: number
  readonly p50Ms?: number | null
  readonly p99Ms?: number | null
  readonly batchSize?: number | null
  readonly queued?: number
  readonly running?: number
}

export function activityOf(history: History, subject: Subject): Activity[] {
  return history.flatMap((sample, position) => {
    const earlier = history[position - 1]
    if (earlier === undefined || earlier.at >= sample.at) return []
    return sample.followsGap ? { at: sample.at } : between(earlier, sample, subject)
  })
}

function between(earlier: Sample, { at, stats }: Sample, subject: Subject): Activity {
  const pairs = subject(stats).map((now) => {
    const before = subject(earlier.stats).find(({ version }) => version === now.version)
    // Totals start again with a restart or a reload.
    return { now, before: before && requestsOf(before) <= requestsOf(now) ? before : undefined }
  })
  const perSecond = (read: (totals: Totals) => number): number => {
    const gains = pairs.map(({ now, before }) => read(now) - (before ? read(before) : 0))
    return (Math.max(0, sum(gains)) * 1000) / (at - earlier.at)
  }
  const gained = (name: 'durationSeconds' | 'batchSize'): Histogram =>
    pairs
      .map(({ now, before }) =>
        combined(now[name] ?? emptyHistogram, before?.[name] ?? emptyHistogram, -1),
      )
      .reduce((all, it) => combined(all, it), emptyHistogram)
  const durations = gained('durationSeconds')
  return {
    at,
    rate: perSecond(requestsOf),
    errorRate: perSecond(errorsOf),
    p50Ms: inMs(quantileOf(durations, 0.5)),
    p99Ms: inMs(quantileOf(durations, 0.99)),
    batchSize: meanOf(gained('batchSize')),
    queued: sum(pairs.map(({ now }) => now.queued ?? 0)),
    running: sum(pairs.map(({ now }) => now.running)),
  }
}

function requestsOf({ outcomes }: Totals): number {
  return sum(Object.values(outcomes))
}

/** A client's leaving is no error. */
function errorsOf({ outcomes: { invalid, failed, refused, expired } }: Totals): number {
  return invalid + failed + refused + expired
}

const emptyHistogram: Histogram = { bounds: [], counts: [], sum: 0 }

/** With a `sign` of -1, what `one` has gained since it was `other`. */
function combined(one: Histogram, other: Histogram, sign = 1): Histogram {
  const { bounds, counts } = one.counts.length > 0 ? one : other
  return {
    bounds,
    counts: counts.map((_, at) => (one.counts[at] ?? 0) + sign * (other.counts[at] ?? 0)),
    sum: one.sum + sign * other.sum,
  }
}

export function meanOf(histogram: Histogram): number | null {
  const count = sum(histogram.counts)
  return count === 0 ? null : histogram.sum / count
}

/** Linear within a bucket, as Prometheus estimates it. */
export function quantileOf({ bounds, counts }: Histogram, share: number): number | null {
  let rank = share * sum(counts)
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
