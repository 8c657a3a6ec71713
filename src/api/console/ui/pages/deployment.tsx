import type { Deployment, RolloutStep, Stage, Traffic } from '../api/answers.js'
import { get, path } from '../api/client.js'
import { formatBytes, formatMoment, formatMs, formatNumber, noValue } from '../format.js'
import { usePoll } from '../live/use-poll.js'
import { Profile } from '../panels/profile.js'
import { Standings } from '../panels/traffic-form.js'
import { Badge, Card, ErrorNotice, Facts, Loaded, Page } from '../parts/frames.js'
import { type Column, figure, Table } from '../parts/table.js'
import { linkTo } from '../place.js'

const stageColumns: Column<Stage>[] = [
  { title: 'Stage', cell: ({ name }) => <b>{name}</b> },
  { title: 'State', cell: ({ state }) => <Badge state={state} /> },
  figure(
    'Took',
    ({ durationMs, attempts }) =>
      (durationMs > 0 ? formatMs(durationMs) : noValue) +
      (attempts > 1 ? `, ${attempts} tries` : ''),
  ),
  { title: 'Summary', kind: 'wide', cell: ({ summary }) => summary },
]

const stepColumns: Column<RolloutStep>[] = [
  { title: 'Step', kind: 'wide', cell: ({ kind, percent }) => <b>{`${kind} ${percent}%`}</b> },
  { title: 'Verdict', cell: ({ passed }) => <Badge state={passed ? 'passed' : 'failed'} /> },
  figure('Requests', ({ requests }) => formatNumber(requests)),
  figure('Faults', ({ faults }) => formatNumber(faults)),
  figure('Its p90', ({ latencyMs }) => formatMs(latencyMs.p90)),
  figure('Live p90', ({ liveLatencyMs }) => formatMs(liveLatencyMs.p90)),
]

interface Report {
  readonly deployment: Deployment
  readonly traffic: Traffic | undefined
}

export function DeploymentPage({ id }: { id: string }) {
  const polled = usePoll(async (): Promise<Report> => {
    const deployment = await get<Deployment>(path`/deployments/${id}`)
    const route = path`/models/${deployment.name}/traffic`
    return { deployment, traffic: deployment.traffic && (await get<Traffic>(route)) }
  })
  const found = polled.value?.deployment
  return (
    <Page
      title={found ? `${found.name} ${found.version}` : 'Deployment'}
      parent="deployments"
      aside={found && <Badge state={found.status} />}
    >
      <Loaded polled={polled}>{(report) => <Cards {...report} />}</Loaded>
    </Page>
  )
}

function Cards({ deployment, traffic }: Report) {
  const { name, status, error, parameters, archive } = deployment
  const stages = deployment.stages.map((it) =>
    it.state === 'pending' && status !== 'running' ? { ...it, state: 'not reached' } : it,
  )
  const resultOf = (stage: string) => stages.find((it) => it.name === stage)?.result
  const levels = resultOf('profile')?.levels
  const steps = resultOf('rollout')?.steps ?? []
  return (
    <>
      {error && <ErrorNotice error={{ message: 'It was rolled back.', detail: error }} />}
      <Card title="Stages">
        <Facts
          facts={{
            Model: traffic && <a href={linkTo('models', name)}>{name}</a>,
            Started: formatMoment(deployment.createdAt),
            Architecture: deployment.architecture,
            Parameters: parameters && formatNumber(parameters),
            Archive: archive && formatBytes(archive.bytes),
            Source: deployment.source,
          }}
        />
        <Table label="Stages" columns={stageColumns} rows={stages} keyOf={(it) => it.name} />
      </Card>
      {levels && (
        <Card title="Profile">
          <Profile levels={levels} />
        </Card>
      )}
      {steps.length > 0 && (
        <Card title="Rollout">
          <Table label="Steps" columns={stepColumns} rows={steps} />
        </Card>
      )}
      {traffic && (
        <Card title="Traffic and ratings">
          <Standings versions={traffic.versions} />
        </Card>
      )}
    </>
  )
}
