import { type ModelStatus, workerStates } from '../core/servable.js'
import type { Distribution, FamilyTally, HostGauges, ModelTally, Traffic } from './tallies.js'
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
  readonly hostname: string
  readonly host: HostGauges
  readonly responses: Readonly<Record<'2XX' | '4XX' | '5XX', number>>
  readonly families: readonly FamilyTally[]
  readonly workflows: readonly WorkflowTally[]
  readonly unfinishedJobs: Readonly<Record<string, number>>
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

function torchServe(
  name: string,
  type: 'counter' | 'gauge',
  unit: string,
  read: Read,
): SeriesDefinition {
  return { name, type, help: `Torchserve prometheus ${type} metric with unit: ${unit}`, read }
}

const perHost =
  (value: (snapshot: Snapshot) => number): Read =>
  (snapshot) => [{ labels: { Level: 'Host', Hostname: snapshot.hostname }, value: value(snapshot) }]

const perRequestedVersion =
  (value: (traffic: Traffic) => number): Read =>
  ({ families, hostname }) =>
    families.flatMap(({ name, unpinned, versions }) => {
      const pinned = [...versions.values()].map((tally) => [tally.version, tally.pinned] as const)
      return [...new Map([...pinned, ['default', unpinned]])].map(([version, traffic]) => ({
        labels: { model_name: name, model_version: version, hostname },
        value: value(traffic),
      }))
    })

const perLastBatch =
  (value: (family: FamilyTally) => number): Read =>
  ({ families, hostname }) =>
    families.map((family) => ({
      labels: { ModelName: family.name, Level: 'Model', Hostname: hostname },
      value: value(family),
    }))

const perVersion =
  (read: (tally: ModelTally, statuses: readonly ModelStatus[]) => Sample[]): Read =>
  ({ versions }) =>
    versions.flatMap(([tally, statuses]) =>
      read(tally, statuses).map((sample) => ({
        ...sample,
        labels: { model_name: tally.name, model_version: tally.version, ...sample.labels },
      })),
    )

export function buckets({ bounds, counts, sum }: Distribution): Sample[] {
  let total = 0
  const cumulative = Array.from(counts, (count, bucket) => {
    total += count
    return { suffix: '_bucket', labels: { le: String(bounds[bucket] ?? '+Inf') }, value: total }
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

/** The metrics of the server and its models: TorchServe's under their names, then ours. */
export const modelSeries: readonly SeriesDefinition[] = [
  ...(['2XX', '4XX', '5XX'] as const).map((kind) =>
    torchServe(
      `Requests${kind}`,
      'counter',
      'Count',
      perHost(({ responses }) => responses[kind]),
    ),
  ),
  torchServe(
    'ts_inference_requests_total',
    'counter',
    'Count',
    perRequestedVersion((it) => it.requests),
  ),
  torchServe(
    'ts_inference_latency_microseconds',
    'counter',
    'Microseconds',
    perRequestedVersion((it) => it.latencyMs * 1000),
  ),
  torchServe(
    'ts_queue_latency_microseconds',
    'counter',
    'Microseconds',
    perRequestedVersion((it) => it.queueMs * 1000),
  ),
  torchServe(
    'QueueTime',
    'gauge',
    'Milliseconds',
    perHost(({ host }) => host.queueMs),
  ),
  torchServe(
    'WorkerThreadTime',
    'gauge',
    'Milliseconds',
    perHost(({ host }) => host.overheadMs),
  ),
  torchServe('WorkerLoadTime', 'gauge', 'Milliseconds', ({ versions, hostname }) =>
    versions.flatMap(([{ name, version, workerLoadMs }]) =>
      [...workerLoadMs].map(([id, value]) => ({
        labels: { WorkerName: `W-${id}-${name}_${version}`, Level: 'Host', Hostname: hostname },
        value,
      })),
    ),
  ),
  torchServe(
    'HandlerTime',
    'gauge',
    'ms',
    perLastBatch((it) => it.lastBatch.handlerMs),
  ),
  torchServe(
    'PredictionTime',
    'gauge',
    'ms',
    perLastBatch((it) => it.lastBatch.workerMs),
  ),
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
