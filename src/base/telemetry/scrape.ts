// The server's own metrics: of models, generators, workflows, jobs and memory.

import { sum } from '../core/numbers.js'
import { type ModelStatus, workerStates } from '../core/servable.js'
import {
  buckets,
  byLabel,
  labelled,
  one,
  type Sample,
  type SeriesDefinition,
  total,
} from './series.js'
import type { ModelCounters, TokenTally } from './tallies.js'
import type { NodeTally, WorkflowTally } from './workflow-tallies.js'

type Read = SeriesDefinition['read']

const ofType =
  (type: SeriesDefinition['type']) =>
  (name: string, help: string, read: Read): SeriesDefinition => ({ name, type, help, read })
const [counter, gauge, histogram] = [ofType('counter'), ofType('gauge'), ofType('histogram')]

const perVersion =
  (read: (tally: ModelCounters, statuses: readonly ModelStatus[]) => Sample[]): Read =>
  ({ versions }) =>
    versions.flatMap(([tally, statuses]) =>
      labelled({ model_name: tally.name, model_version: tally.version }, read(tally, statuses)),
    )

const perGenerator = (read: (tokens: TokenTally) => Sample[]): Read =>
  perVersion(({ tokens }) => (tokens === undefined ? [] : read(tokens)))

const perWorkflow =
  (read: (tally: WorkflowTally) => Sample[]): Read =>
  ({ workflows }) =>
    workflows.flatMap((tally) => labelled({ workflow_name: tally.name }, read(tally)))

const perNode = (read: (tally: NodeTally) => Sample[]): Read =>
  perWorkflow(({ nodes }) => [...nodes].flatMap(([node, tally]) => labelled({ node }, read(tally))))

export const serverMetrics: readonly SeriesDefinition[] = [
  counter(
    'ortserve_requests_total',
    'Requests that have ended, by outcome.',
    perVersion(({ outcomes }) => byLabel('outcome', outcomes)),
  ),
  histogram(
    'ortserve_request_duration_seconds',
    'Time from entering the queue to the answer, for requests that ran.',
    perVersion(({ latency }) => buckets(latency)),
  ),
  histogram(
    'ortserve_queue_duration_seconds',
    'Time in the queue, for requests that ran.',
    perVersion(({ queueTime }) => buckets(queueTime)),
  ),
  histogram(
    'ortserve_batch_size',
    'Requests in each batch that a worker ran.',
    perVersion(({ batchSize }) => buckets(batchSize)),
  ),
  gauge(
    'ortserve_queue_depth',
    'Requests that are waiting for a worker.',
    perVersion((_, statuses) => one(total(statuses, (it) => it.queued))),
  ),
  gauge(
    'ortserve_requests_pending',
    'Requests that are queued or running, over all versions: the whole demand.',
    ({ families }) =>
      families.map(({ name, statuses }) => ({
        labels: { model_name: name },
        value: total(
          [...statuses].map((status) => status()),
          (it) => it.queued + it.running,
        ),
      })),
  ),
  gauge(
    'ortserve_workers',
    'Workers, by state.',
    perVersion((_, statuses) =>
      workerStates.map((state) => ({
        labels: { state },
        value: total(statuses, ({ workers }) => workers.filter((it) => it.state === state).length),
      })),
    ),
  ),
  counter(
    'ortserve_workers_lost_total',
    'Workers that died or were given up, by cause.',
    perVersion(({ losses }) => byLabel('cause', losses)),
  ),
  counter(
    'ortserve_prompt_tokens_total',
    'Tokens of prompts that were read.',
    perGenerator(({ prompt }) => one(prompt)),
  ),
  counter(
    'ortserve_generated_tokens_total',
    'Tokens that were generated, for every candidate.',
    perGenerator(({ generated }) => one(generated)),
  ),
  histogram(
    'ortserve_time_to_first_token_seconds',
    "Time from entering the queue to a request's first token.",
    perGenerator(({ timeToFirst }) => buckets(timeToFirst)),
  ),
  histogram(
    'ortserve_tokens_per_second',
    "Each request's speed after its first token.",
    perGenerator(({ rate }) => buckets(rate)),
  ),
  gauge(
    'ortserve_cache_tokens',
    "Tokens in the workers' key-value caches.",
    perGenerator(({ cache }) => one(cache.held)),
  ),
  gauge(
    'ortserve_cache_budget_tokens',
    "Tokens that the workers' key-value caches may hold.",
    perGenerator(({ cache }) => one(cache.budget)),
  ),
  counter(
    'ortserve_workflow_runs_total',
    'Runs that have ended or were refused, by outcome.',
    perWorkflow(({ outcomes }) => byLabel('outcome', outcomes)),
  ),
  histogram(
    'ortserve_workflow_duration_seconds',
    'Time from the start of a run to its end.',
    perWorkflow(({ duration }) => buckets(duration)),
  ),
  gauge(
    'ortserve_workflow_runs_pending',
    'Runs that are under way.',
    perWorkflow(({ holders }) => one(total(holders, ({ pending }) => pending()))),
  ),
  histogram(
    'ortserve_node_duration_seconds',
    'Time that a node took in a run, with its queue time and retries.',
    perNode(({ duration }) => buckets(duration)),
  ),
  counter(
    'ortserve_node_attempts_total',
    'Tries of a node that have ended.',
    perNode(({ attempts }) => one(attempts)),
  ),
  counter(
    'ortserve_node_errors_total',
    'Tries of a node that failed or timed out.',
    perNode(({ errors }) => one(errors)),
  ),
  counter(
    'ortserve_node_skips_total',
    'Runs that skipped a node.',
    perNode(({ skips }) => one(skips)),
  ),
  gauge('ortserve_jobs', 'Unfinished jobs, by status.', ({ unfinishedJobs }) =>
    byLabel('status', unfinishedJobs),
  ),
  gauge(
    'ortserve_demand',
    'Requests and jobs that wait or run, and clients who are being refused. Sum it over replicas.',
    ({ plainDemand, unfinishedJobs }) => one(plainDemand + sum(Object.values(unfinishedJobs))),
  ),
  gauge('ortserve_memory_limit_bytes', 'The memory budget, by account.', ({ memory }) =>
    byLabel('account', { models: memory.modelLimitBytes, requests: memory.requests.limitBytes }),
  ),
  gauge(
    'ortserve_memory_held_bytes',
    'What counts against the memory budget, by account and kind.',
    ({ memory }) => [
      { labels: { account: 'models', kind: 'worker' }, value: memory.modelBytes },
      ...labelled({ account: 'requests' }, byLabel('kind', memory.requests.bytesByKind)),
    ],
  ),
  counter(
    'ortserve_jobs_finished_total',
    'Jobs that have finished, by status.',
    ({ finishedJobs }) => byLabel('status', finishedJobs),
  ),
  counter(
    'ortserve_undelivered_answers_total',
    'Requests whose connection ended before their answer was through.',
    ({ families, workflows }) => [
      ...families.map(({ name, undelivered }) => ({
        labels: { model_name: name },
        value: undelivered,
      })),
      ...workflows.map(({ name, undelivered }) => ({
        labels: { workflow_name: name },
        value: undelivered,
      })),
    ],
  ),
]
