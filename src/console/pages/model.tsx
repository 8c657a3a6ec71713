import { useState } from 'preact/hooks'
import type { Traffic, Version } from '../api/answers.js'
import { get, path } from '../api/client.js'
import { activityOf, modelSubject } from '../live/activity.js'
import type { History } from '../live/history.js'
import { usePoll } from '../live/use-poll.js'
import { ActivityCharts } from '../panels/activity.js'
import { Standings } from '../panels/standings.js'
import { TrafficForm } from '../panels/traffic-form.js'
import { TryForm } from '../panels/try-form.js'
import { VersionCard } from '../panels/version-card.js'
import { ChoiceField } from '../parts/fields.js'
import { Card, Page } from '../parts/frames.js'
import { Loaded } from '../parts/notices.js'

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
              <Standings versions={traffic.versions} />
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
