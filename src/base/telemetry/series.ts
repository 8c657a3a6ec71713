// What a metric of `/metrics` is made of.
import type { RequestMemory } from '../core/request-memory.js'
import type { ModelStatus } from '../core/servable.js'
import type { Distribution, FamilyTally, ModelCounters } from './tallies.js'
import type { WorkflowTally } from './workflow-tallies.js'

type Labels = Readonly<Record<string, string>>

export interface Sample {
  readonly labels: Labels
  readonly value: number
  /** `_bucket`, `_sum` or `_count`, in a histogram. */
  readonly suffix?: string
}

/** Everything that one scrape reads. */
export interface Snapshot {
  readonly families: readonly FamilyTally[]
  readonly workflows: readonly WorkflowTally[]
  readonly unfinishedJobs: Readonly<Record<string, number>>
  readonly plainDemand: number
  readonly memory: {
    readonly modelLimitBytes: number
    readonly modelBytes: number
    readonly requests: RequestMemory
  }
  readonly finishedJobs: Readonly<Record<string, number>>
  readonly versions: readonly (readonly [ModelCounters, readonly ModelStatus[]])[]
}

export interface SeriesDefinition {
  readonly name: string
  readonly type: 'counter' | 'gauge' | 'histogram'
  readonly help: string
  read(snapshot: Snapshot): Sample[]
}

export const one = (value: number): Sample[] => [{ labels: {}, value }]

export const byLabel = (label: string, counts: Readonly<Record<string, number>>): Sample[] =>
  Object.entries(counts).map(([key, value]) => ({ labels: { [label]: key }, value }))

export const labelled = (labels: Labels, samples: readonly Sample[]): Sample[] =>
  samples.map((sample) => ({ ...sample, labels: { ...labels, ...sample.labels } }))

export function buckets(
  { bounds, counts, sum }: Distribution,
  format: (bound: number) => string = String,
): Sample[] {
  let total = 0
  const cumulative = Array.from(counts, (count, bucket) => {
    total += count
    const bound = bounds[bucket]
    return {
      suffix: '_bucket',
      labels: { le: bound === undefined ? '+Inf' : format(bound) },
      value: total,
    }
  })
  return [
    ...cumulative,
    { suffix: '_sum', labels: {}, value: sum },
    { suffix: '_count', labels: {}, value: total },
  ]
}

export function total<Item>(items: Iterable<Item>, value: (item: Item) => number): number {
  return [...items].reduce((sum, item) => sum + value(item), 0)
}
