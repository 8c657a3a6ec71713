import type { WorkerRange } from '../../../../base/core/model-settings.js'
import type { Workflow } from '../api/answers.js'
import { get, path } from '../api/client.js'
import { formatMs, formatNumber, noValue } from '../format.js'
import { activityOf, inMs, meanOf, quantileOf, workflowSubject } from '../live/activity.js'
import type { History } from '../live/history.js'
import { usePoll } from '../live/use-poll.js'
import { ActivityCharts } from '../panels/activity.js'
import { TryForm } from '../panels/try-form.js'
import { ScaleForm } from '../panels/version-card.js'
import { type MeasuredNode, WorkflowGraph } from '../panels/workflow-graph.js'
import { Card, Loaded, Page } from '../parts/frames.js'
import { type Column, figure, Table } from '../parts/table.js'
import { linkTo } from '../place.js'

const columns: Column<MeasuredNode>[] = [
  {
    title: 'Node',
    kind: 'wide',
    cell: ({ name, modelName }) =>
      modelName === undefined ? name : <a href={linkTo('models', modelName)}>{name}</a>,
  },
  { title: 'After', cell: ({ parents }) => parents.join(', ') || noValue },
  figure('Mean', ({ stats }) => formatMs(stats && inMs(meanOf(stats.durationSeconds)))),
  figure('p99', ({ stats }) => formatMs(stats && inMs(quantileOf(stats.durationSeconds, 0.99)))),
  figure('Tries', ({ stats }) => formatNumber(stats?.attempts)),
  figure('Errors', ({ stats }) => (
    <span class={stats?.errors ? 'alarm' : ''}>{formatNumber(stats?.errors)}</span>
  )),
  figure('Skips', ({ stats }) => formatNumber(stats?.skips)),
]

export function WorkflowPage({ name, history }: { name: string; history: History }) {
  const route = path`/workflows/${name}`
  const polled = usePoll(() => get<[Workflow]>(route))
  const tallies = history.at(-1)?.stats.workflows.find((it) => it.name === name)?.nodes
  return (
    <Page title={name} parent="workflows">
      <Loaded polled={polled}>
        {([workflow]) => {
          const nodes = workflow.nodes.map((node) => ({
            ...node,
            stats: tallies?.find((it) => it.name === node.name),
          }))
          return (
            <>
              <Card title="Activity">
                <ActivityCharts isWorkflow activity={activityOf(history, workflowSubject(name))} />
              </Card>
              <Card title="Nodes" aside={<small>Mean time and errors since it was loaded</small>}>
                <WorkflowGraph nodes={nodes} />
                <Table label="Nodes" columns={columns} rows={nodes} keyOf={(it) => it.name} />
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
  const least = workflow.nodes.flatMap(({ minWorkers }) => minWorkers ?? [])
  const most = workflow.nodes.flatMap(({ maxWorkers }) => maxWorkers ?? [])
  if (least.length === 0) return workflow
  return { minWorkers: Math.min(...least), maxWorkers: Math.max(...most) }
}
