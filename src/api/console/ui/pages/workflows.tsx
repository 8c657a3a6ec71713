// The list of workflows, and one workflow.

import type { WorkerRange } from '../../../../base/core/model-settings.js'
import type { WorkflowStats } from '../../../../base/core/stats.js'
import {
  type Activity,
  activityOf,
  type History,
  inMs,
  meanOf,
  quantileOf,
  workflowSubject,
} from '../activity.js'
import { get, getNames, path, type Workflow } from '../api.js'
import { Card, Loaded, Page } from '../components/layout.js'
import { type Column, ListPage, numberColumn, Table } from '../components/table.js'
import { formatMs, formatNumber, noValue } from '../format.js'
import { linkTo } from '../navigation.js'
import { ActivityCharts, activityColumns } from '../panels/activity-charts.js'
import { TryForm } from '../panels/try-form.js'
import { ScaleForm } from '../panels/version-card.js'
import { type MeasuredNode, WorkflowGraph } from '../panels/workflow-graph.js'
import { usePoll } from '../polling.js'

interface Row {
  readonly name: string
  readonly stats: WorkflowStats | undefined
  readonly now: Activity | undefined
}

const columns: Column<Row>[] = [
  {
    title: 'Workflow',
    kind: 'wide',
    cell: ({ name }) => <a href={linkTo('workflows', name)}>{name}</a>,
  },
  numberColumn('Nodes', ({ stats }) => formatNumber(stats?.nodes.length)),
  numberColumn('In progress', ({ stats }) => formatNumber(stats?.running)),
  ...activityColumns('Runs'),
]

export function WorkflowsPage({ history }: { history: History }) {
  const { value: names, error } = usePoll(() => getNames('workflows'))
  const rowOf = (name: string): Row => ({
    name,
    stats: history.at(-1)?.stats.workflows.find((it) => it.name === name),
    now: activityOf(history.slice(-2), workflowSubject(name))[0],
  })
  const polled = { value: names?.map(rowOf), error }
  return (
    <ListPage label="Workflows" polled={polled} columns={columns} keyOf={(it) => it.name}>
      <p>
        A workflow chains models and functions. Name one in <code>load_workflows</code>, or register
        one if the model API is on:
      </p>
      <pre>curl -X POST '{location.origin}/workflows?url=flow.war'</pre>
    </ListPage>
  )
}

const nodeColumns: Column<MeasuredNode>[] = [
  {
    title: 'Node',
    kind: 'wide',
    cell: ({ name, modelName }) =>
      modelName === undefined ? name : <a href={linkTo('models', modelName)}>{name}</a>,
  },
  { title: 'After', cell: ({ parents }) => parents.join(', ') || noValue },
  numberColumn('Mean', ({ stats }) => formatMs(stats && inMs(meanOf(stats.durationSeconds)))),
  numberColumn('p99', ({ stats }) =>
    formatMs(stats && inMs(quantileOf(stats.durationSeconds, 0.99))),
  ),
  numberColumn('Attempts', ({ stats }) => formatNumber(stats?.attempts)),
  numberColumn('Errors', ({ stats }) => (
    <span class={stats?.errors ? 'alarm' : ''}>{formatNumber(stats?.errors)}</span>
  )),
  numberColumn('Skips', ({ stats }) => formatNumber(stats?.skips)),
]

export function WorkflowPage({ name, history }: { name: string; history: History }) {
  const route = path`/workflows/${name}`
  const polled = usePoll(() => get<[Workflow]>(route))
  const nodeStats = history.at(-1)?.stats.workflows.find((it) => it.name === name)?.nodes
  return (
    <Page title={name} parent="workflows">
      <Loaded polled={polled}>
        {([workflow]) => {
          const nodes = workflow.nodes.map((node) => ({
            ...node,
            stats: nodeStats?.find((it) => it.name === node.name),
          }))
          return (
            <>
              <Card title="Activity">
                <ActivityCharts isWorkflow activity={activityOf(history, workflowSubject(name))} />
              </Card>
              <Card title="Nodes" aside={<small>Mean time and errors since it was loaded</small>}>
                <WorkflowGraph nodes={nodes} />
                <Table label="Nodes" columns={nodeColumns} rows={nodes} keyOf={(it) => it.name} />
              </Card>
              <Card title="Workers">
                <p class="muted">
                  This scales every node that it owns. To scale one, open that node.
                </p>
                <ScaleForm route={route} range={rangeOf(workflow)} />
              </Card>
              <Card title="Try it">
                <TryForm route={path`/wfpredict/${name}`} />
              </Card>
            </>
          )
        }}
      </Loaded>
    </Page>
  )
}

/** The workflow's own fields are its spec's defaults, which scaling does not change. */
function rangeOf(workflow: Workflow): WorkerRange {
  const mins = workflow.nodes.flatMap(({ minWorkers }) => minWorkers ?? [])
  const maxes = workflow.nodes.flatMap(({ maxWorkers }) => maxWorkers ?? [])
  if (mins.length === 0) return workflow
  return { minWorkers: Math.min(...mins), maxWorkers: Math.max(...maxes) }
}
