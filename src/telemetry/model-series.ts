import { workerStates } from '../core/servable.js'
import { buckets, byLabel, one, perVersion, type SeriesDefinition, total } from './series.js'

/** The server's own metrics of its models. */
export const modelSeries: readonly SeriesDefinition[] = [
  {
    name: 'ortserve_requests_total',
    type: 'counter',
    help: 'Requests that have ended, by outcome.',
    read: perVersion(({ outcomes }) => byLabel('outcome', outcomes)),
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
    read: perVersion((_, statuses) => one(total(statuses, (it) => it.queued))),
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
    read: perVersion(({ losses }) => byLabel('cause', losses)),
  },
]
