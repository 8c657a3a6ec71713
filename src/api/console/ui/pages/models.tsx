// The list of models, and one model.

import { useState } from 'preact/hooks'
import { sum } from '../../../../base/core/collections.js'
import type { VersionStats } from '../../../../base/core/stats.js'
import { type Activity, activityOf, type History, modelSubject } from '../activity.js'
import { get, getNames, path, type Traffic, type Version } from '../api.js'
import { ChoiceField } from '../components/forms.js'
import { Card, Loaded, Page } from '../components/layout.js'
import { type Column, ListPage, numberColumn } from '../components/table.js'
import { formatNumber } from '../format.js'
import { linkTo } from '../navigation.js'
import { ActivityCharts, activityColumns } from '../panels/activity-charts.js'
import { TrafficForm, TrafficTable } from '../panels/traffic-form.js'
import { TryForm } from '../panels/try-form.js'
import { VersionCard } from '../panels/version-card.js'
import { usePoll } from '../polling.js'

interface Row {
  readonly name: string
  readonly versions: readonly VersionStats[]
  readonly now: Activity | undefined
}

const total = (key: 'workers' | 'queued') => (row: Row) =>
  formatNumber(sum(row.versions.map((it) => it[key])))

const columns: Column<Row>[] = [
  { title: 'Model', kind: 'wide', cell: ({ name }) => <a href={linkTo('models', name)}>{name}</a> },
  { title: 'Versions', cell: ({ versions }) => versions.map((it) => it.version).join(', ') },
  numberColumn('Workers', total('workers')),
  numberColumn('Queue', total('queued')),
  ...activityColumns('Requests'),
]

export function ModelsPage({ history }: { history: History }) {
  const { value: names, error } = usePoll(() => getNames('models'))
  const rowOf = (name: string): Row => ({
    name,
    versions: history.at(-1)?.stats.models.filter((it) => it.name === name) ?? [],
    now: activityOf(history.slice(-2), modelSubject(name))[0],
  })
  const polled = { value: names?.map(rowOf), error }
  return (
    <ListPage label="Models" polled={polled} columns={columns} keyOf={(it) => it.name}>
      <p>Name one when you start the server, or register one if the model API is on:</p>
      <pre>{`ortserve serve model.onnx\ncurl -X POST '${location.origin}/models?url=model.mar&initial_workers=1'`}</pre>
    </ListPage>
  )
}

export function ModelPage({ name, history }: { name: string; history: History }) {
  const polled = usePoll(() =>
    Promise.all([
      get<Version[]>(path`/models/${name}/all`),
      get<Traffic>(path`/models/${name}/traffic`),
    ]),
  )
  return (
    <Page title={name} parent="models">
      <Loaded polled={polled}>
        {([versions, traffic]) => (
          <>
            <ActivityCard name={name} versions={versions} history={history} />
            <Card title="Traffic">
              <TrafficTable versions={traffic.versions} />
              <TrafficForm traffic={traffic} />
            </Card>
            {versions.map((version) => (
              <VersionCard key={version.modelVersion} version={version} />
            ))}
            <Card title="Try it">
              <TryForm route={path`/predictions/${name}`} versions={versions} />
            </Card>
          </>
        )}
      </Loaded>
    </Page>
  )
}

function ActivityCard(props: { name: string; versions: readonly Version[]; history: History }) {
  const [chosen, setChosen] = useState('')
  const choices = props.versions.map(({ modelVersion }) => modelVersion)
  const shown = choices.find((it) => it === chosen)
  const chooser = choices.length > 1 && (
    <ChoiceField
      label="Show"
      none="All versions"
      choices={choices}
      value={shown ?? ''}
      onChange={setChosen}
    />
  )
  return (
    <Card title="Activity" aside={chooser}>
      <ActivityCharts activity={activityOf(props.history, modelSubject(props.name, shown))} />
    </Card>
  )
}
