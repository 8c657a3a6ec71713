import type { VersionStats } from '../../core/stats.js'
import type { ListedModel } from '../api/answers.js'
import { getAll } from '../api/client.js'
import { formatNumber } from '../format.js'
import { type Activity, activityOf, modelSubject } from '../live/activity.js'
import { sumOf } from '../live/histogram.js'
import type { History } from '../live/history.js'
import { usePoll } from '../live/use-poll.js'
import { activityColumns } from '../panels/activity.js'
import { Page } from '../parts/frames.js'
import { Empty, Loaded } from '../parts/notices.js'
import { type Column, Table } from '../parts/table.js'
import { linkTo } from '../place.js'

interface Row {
  readonly name: string
  readonly versions: readonly VersionStats[]
  readonly now: Activity | undefined
}

const total = (figure: 'workers' | 'queued') => (row: Row) =>
  formatNumber(sumOf(row.versions.map((it) => it[figure])))

const columns: Column<Row>[] = [
  { title: 'Model', kind: 'wide', cell: ({ name }) => <a href={linkTo('models', name)}>{name}</a> },
  { title: 'Versions', cell: ({ versions }) => versions.map((it) => it.version).join(', ') },
  { title: 'Workers', kind: 'figure', cell: total('workers') },
  { title: 'Queue', kind: 'figure', cell: total('queued') },
  ...activityColumns('Requests'),
]

export function ModelsPage({ history }: { history: History }) {
  const polled = usePoll(() => getAll<ListedModel>('models'))
  const rowOf = ({ modelName: name }: ListedModel): Row => ({
    name,
    versions: history.at(-1)?.stats.models.filter((it) => it.name === name) ?? [],
    now: activityOf(history.slice(-2), modelSubject(name))[0],
  })
  return (
    <Page title="Models">
      <Loaded polled={polled}>
        {(models) =>
          models.length > 0 ? (
            <Table
              label="Models"
              columns={columns}
              rows={models.map(rowOf)}
              keyOf={(it) => it.name}
            />
          ) : (
            <Empty title="No models yet">
              <p>Name one when you start the server, or register one if the model API is on:</p>
              <pre>{`ortserve serve model.onnx\ncurl -X POST '${location.origin}/models?url=model.mar&initial_workers=1'`}</pre>
            </Empty>
          )
        }
      </Loaded>
    </Page>
  )
}
