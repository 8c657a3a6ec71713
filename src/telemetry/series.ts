import { type ModelStatus, workerStates } from '../core/servable.js'
import type { Distribution, FamilyTally, ModelTally } from './tallies.js'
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
  readonly finishedJobs: Readonly<Record<string, number>>
  readonly versions: readonly (readonly [ModelTally, readonly ModelStatus[]])[]
}

export interface SeriesDefinition {
  readonly name: string
  readonly type: 'counter' | 'gauge' | 'histogram'
  readonly help: string
  read(snapshot: Snapshot): Sample[]
}

type Read = SeriesDefinition['read']

export const perVersion =
  (read: (tally: ModelTally, statuses: readonly ModelStatus[]) => Sample[]): Read =>
  ({ versions }) =>
    versions.flatMap(([tally, statuses]) =>
      read(tally, statuses).map((sample) => ({
        ...sample,
        labels: { model_name: tally.name, model_version: tally.version, ...sample.labels },
      })),
    )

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

/** The server's own metrics of its models. */
export const modelSeries: readonly SeriesDefinition[] = [
  {
    name: 'ortserve_requests_total',
    type: 'counter',
    help: 'Requests that have ended, by outcome.',
    read: perVersion(({ outcomes }) =>
      Object.entries(outcomes).map(([outcome, value]) => ({ labels: { outcome }, value })),
    ),
  },
  {
    name: 'ortserve_request_duration_seconds',
    type: 'histogram',
    help: 'Time from entering the queue to the answer, for requests that ran.',
    read: perVersion(({ latency }) => buckets(latency)),
  },
  {
    name: 'ortserve_queue_duration_seconds',
    type: 'histogram',
    help: 'Time in the queue, for requests that ran.',
    read: perVersion(({ queueTime }) => buckets(queueTime)),
  },
  {
    name: 'ortserve_batch_size',
    type: 'histogram',
    help: 'Requests in each batch that a worker ran.',
    read: perVersion(({ batchSize }) => buckets(batchSize)),
  },
  {
    name: 'ortserve_queue_depth',
    type: 'gauge',
    help: 'Requests that are waiting for a worker.',
    read: perVersion((_, statuses) => [{ labels: {}, value: total(statuses, (it) => it.queued) }]),
  },
  {
    name: 'ortserve_requests_pending',
    type: 'gauge',
    help: 'Requests that are queued or running, over all versions: the whole demand.',
    read: ({ families }) =>
      families.map(({ name, statuses }) => ({
        labels: { model_name: name },
        value: total(
          [...statuses].map((status) => status()),
          (it) => it.queued + it.running,
        ),
      })),
  },
  {
    name: 'ortserve_workers',
    type: 'gauge',
    help: 'Workers, by state.',
    read: perVersion((_, statuses) =>
      workerStates.map((state) => ({
        labels: { state },
        value: total(statuses, ({ workers }) => workers.filter((it) => it.state === state).length),
      })),
    ),
  },
  {
    name: 'ortserve_workers_lost_total',
    type: 'counter',
    help: 'Workers that died or were given up, by cause.',
    read: perVersion(({ losses }) =>
      Object.entries(losses).map(([cause, value]) => ({ labels: { cause }, value })),
    ),
  },
]
