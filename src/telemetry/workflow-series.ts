import { sum } from '../core/numbers.js'
import {
  buckets,
  byLabel,
  labelled,
  one,
  type Read,
  type Sample,
  type SeriesDefinition,
  total,
} from './series.js'
import type { NodeTally, WorkflowTally } from './workflow-tallies.js'

const perWorkflow =
  (read: (tally: WorkflowTally) => Sample[]): Read =>
  ({ workflows }) =>
    workflows.flatMap((tally) => labelled({ workflow_name: tally.name }, read(tally)))

const perNode = (read: (tally: NodeTally) => Sample[]): Read =>
  perWorkflow(({ nodes }) => [...nodes].flatMap(([node, tally]) => labelled({ node }, read(tally))))

/** The metrics of workflows, jobs and lost answers. */
export const workflowSeries: readonly SeriesDefinition[] = [
  {
    name: 'ortserve_workflow_runs_total',
    type: 'counter',
    help: 'Runs that have ended or were refused, by outcome.',
    read: perWorkflow(({ outcomes }) => byLabel('outcome', outcomes)),
  },
  {
    name: 'ortserve_workflow_duration_seconds',
    type: 'histogram',
    help: 'Time from the start of a run to its end.',
    read: perWorkflow(({ duration }) => buckets(duration)),
  },
  {
    name: 'ortserve_workflow_runs_pending',
    type: 'gauge',
    help: 'Runs that are under way.',
    read: perWorkflow(({ holders }) => one(total(holders, ({ pending }) => pending()))),
  },
  {
    name: 'ortserve_node_duration_seconds',
    type: 'histogram',
    help: 'Time that a node took in a run, with its queue time and retries.',
    read: perNode(({ duration }) => buckets(duration)),
  },
  {
    name: 'ortserve_node_attempts_total',
    type: 'counter',
    help: 'Tries of a node that have ended.',
    read: perNode(({ attempts }) => one(attempts)),
  },
  {
    name: 'ortserve_node_errors_total',
    type: 'counter',
    help: 'Tries of a node that failed or timed out.',
    read: perNode(({ errors }) => one(errors)),
  },
  {
    name: 'ortserve_node_skips_total',
    type: 'counter',
    help: 'Runs that skipped a node.',
    read: perNode(({ skips }) => one(skips)),
  },
  {
    name: 'ortserve_jobs',
    type: 'gauge',
    help: 'Unfinished jobs, by status.',
    read: ({ unfinishedJobs }) => byLabel('status', unfinishedJobs),
  },
  {
    name: 'ortserve_demand',
    type: 'gauge',
    help: 'Requests and jobs that wait or run, and callers who are being refused. Sum it over replicas.',
    read: ({ plainDemand, unfinishedJobs }) =>
      one(plainDemand + sum(Object.values(unfinishedJobs))),
  },
  {
    name: 'ortserve_memory_limit_bytes',
    type: 'gauge',
    help: 'The memory budget, by account.',
    read: ({ memory }) =>
      byLabel('account', { models: memory.modelLimitBytes, requests: memory.requests.limitBytes }),
  },
  {
    name: 'ortserve_memory_held_bytes',
    type: 'gauge',
    help: 'What counts against the memory budget, by account and kind.',
    read: ({ memory }) => [
      { labels: { account: 'models', kind: 'worker' }, value: memory.modelBytes },
      ...labelled({ account: 'requests' }, byLabel('kind', memory.requests.bytesByKind)),
    ],
  },
  {
    name: 'ortserve_jobs_finished_total',
    type: 'counter',
    help: 'Jobs that have finished, by status.',
    read: ({ finishedJobs }) => byLabel('status', finishedJobs),
  },
  {
    name: 'ortserve_undelivered_answers_total',
    type: 'counter',
    help: 'Requests whose connection ended before their answer was through.',
    read: ({ families, workflows }) => [
      ...families.map(({ name, undelivered }) => ({
        labels: { model_name: name },
        value: undelivered,
      })),
      ...workflows.map(({ name, undelivered }) => ({
        labels: { workflow_name: name },
        value: undelivered,
      })),
    ],
  },
]
