import type { Deployment } from '../api/answers.js'
import { get } from '../api/client.js'
import { formatMoment, formatNumber, formatPercent } from '../format.js'
import { usePoll } from '../live/use-poll.js'
import { Badge, Empty, Loaded, Page, Progress } from '../parts/frames.js'
import { type Column, figure, Table } from '../parts/table.js'
import { linkTo } from '../place.js'

const columns: Column<Deployment>[] = [
  {
    title: 'Deployment',
    kind: 'wide',
    cell: ({ id, name, version }) => <a href={linkTo('deployments', id)}>{`${name} ${version}`}</a>,
  },
  { title: 'Status', cell: ({ status }) => <Badge state={status} /> },
  { title: 'Stages', cell: ({ stages }) => <Progress steps={stages} /> },
  figure('Traffic', ({ traffic }) => formatPercent(traffic?.percent)),
  figure('Rating', ({ traffic }) => formatNumber(traffic?.rating)),
  figure('Started', ({ createdAt }) => formatMoment(createdAt)),
]

export function DeploymentsPage() {
  const polled = usePoll(() => get<{ deployments: Deployment[] }>('/deployments'))
  return (
    <Page title="Deployments">
      <Loaded polled={polled}>
        {({ deployments }) =>
          deployments.length > 0 ? (
            <Table label="Deployments" columns={columns} rows={deployments} keyOf={(it) => it.id} />
          ) : (
            <Empty title="No deployments yet">
              <p>
                A deployment checks a new version and takes it to live traffic. With the model API
                on, write its <code>name</code> and <code>source</code> in a file, and run:
              </p>
              <pre>ortserve deploy model.yaml --url {location.origin}</pre>
            </Empty>
          )
        }
      </Loaded>
    </Page>
  )
}
