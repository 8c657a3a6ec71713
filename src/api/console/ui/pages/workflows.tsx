import type { WorkflowStats } from '../../../../base/core/stats.js'
import { getNames } from '../api/client.js'
import { formatNumber } from '../format.js'
import { type Activity, activityOf, workflowSubject } from '../live/activity.js'
import type { History } from '../live/history.js'
import { usePoll } from '../live/use-poll.js'
import { activityColumns } from '../panels/activity.js'
import { Empty, Loaded, Page } from '../parts/frames.js'
import { type Column, figure, Table } from '../parts/table.js'
import { linkTo } from '../place.js'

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
  figure('Nodes', ({ stats }) => formatNumber(stats?.nodes.length)),
  figure('Under way', ({ stats }) => formatNumber(stats?.running)),
  ...activityColumns('Runs'),
]

export function WorkflowsPage({ history }: { history: History }) {
  const polled = usePoll(() => getNames('workflows'))
  const rowOf = (name: string): Row => ({
    name,
    stats: history.at(-1)?.stats.workflows.find((it) => it.name === name),
    now: activityOf(history.slice(-2), workflowSubject(name))[0],
  })
  return (
    <Page title="Workflows">
      <Loaded polled={polled}>
        {(all) =>
          all.length > 0 ? (
            <Table
              label="Workflows"
              columns={columns}
              rows={all.map(rowOf)}
              keyOf={(it) => it.name}
            />
          ) : (
            <Empty title="No workflows yet">
              <p>
                A workflow chains models and functions. Name one in <code>load_workflows</code>, or
                register one if the model API is on:
              </p>
              <pre>curl -X POST '{location.origin}/workflows?url=flow.war'</pre>
            </Empty>
          )
        }
      </Loaded>
    </Page>
  )
}
