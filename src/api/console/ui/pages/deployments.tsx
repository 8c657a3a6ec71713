// The list of deployments, and one deployment.

import {
  type Deployment,
  get,
  type Level,
  path,
  type RolloutStep,
  type Stage,
  type Traffic,
} from '../api.js'
import { Chart } from '../components/chart.js'
import { Badge, Card, ErrorNotice, Facts, Loaded, Page, Progress } from '../components/layout.js'
import { type Column, ListPage, numberColumn, Table } from '../components/table.js'
import {
  formatBytes,
  formatMoment,
  formatMs,
  formatNumber,
  formatPercent,
  noValue,
} from '../format.js'
import { linkTo } from '../navigation.js'
import { TrafficTable } from '../panels/traffic-form.js'
import { usePoll } from '../polling.js'

const columns: Column<Deployment>[] = [
  {
    title: 'Deployment',
    kind: 'wide',
    cell: ({ id, name, version }) => <a href={linkTo('deployments', id)}>{`${name} ${version}`}</a>,
  },
  { title: 'Status', cell: ({ status }) => <Badge state={status} /> },
  { title: 'Stages', cell: ({ stages }) => <Progress steps={stages} /> },
  numberColumn('Traffic', ({ traffic }) => formatPercent(traffic?.percent)),
  numberColumn('Rating', ({ traffic }) => formatNumber(traffic?.rating)),
  numberColumn('Started', ({ createdAt }) => formatMoment(createdAt)),
]

export function DeploymentsPage() {
  const polled = usePoll(() =>
    get<{ deployments: Deployment[] }>('/deployments').then((it) => it.deployments),
  )
  return (
    <ListPage label="Deployments" polled={polled} columns={columns} keyOf={(it) => it.id}>
      <p>
        A deployment checks a new version and takes it to live traffic. With the model API on, write
        its <code>name</code> and <code>source</code> in a file, and run:
      </p>
      <pre>ortserve deploy model.yaml --url {location.origin}</pre>
    </ListPage>
  )
}

const stageColumns: Column<Stage>[] = [
  { title: 'Stage', cell: ({ name }) => <b>{name}</b> },
  { title: 'State', cell: ({ state }) => <Badge state={state} /> },
  numberColumn(
    'Took',
    ({ durationMs, attempts }) =>
      (durationMs > 0 ? formatMs(durationMs) : noValue) +
      (attempts > 1 ? `, ${attempts} attempts` : ''),
  ),
  { title: 'Summary', kind: 'wide', cell: ({ summary }) => summary },
]

const stepColumns: Column<RolloutStep>[] = [
  { title: 'Step', kind: 'wide', cell: ({ kind, percent }) => <b>{`${kind} ${percent}%`}</b> },
  { title: 'Verdict', cell: ({ passed }) => <Badge state={passed ? 'passed' : 'failed'} /> },
  numberColumn('Requests', ({ requests }) => formatNumber(requests)),
  numberColumn('Errors', ({ faults }) => formatNumber(faults)),
  numberColumn('Its p90', ({ latencyMs }) => formatMs(latencyMs.p90)),
  numberColumn('Live p90', ({ liveLatencyMs }) => formatMs(liveLatencyMs.p90)),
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
          <TrafficTable versions={traffic.versions} />
        </Card>
      )}
    </>
  )
}

const levelColumns: Column<Level>[] = [
  numberColumn('Concurrency', ({ concurrency }) => concurrency),
  numberColumn('Requests/s', ({ throughput }) => formatNumber(throughput)),
  numberColumn('Failed', ({ failed }) => formatNumber(failed)),
  ...(['p50', 'p90', 'p99'] as const).map((it) =>
    numberColumn<Level>(it, ({ latencyMs }) => formatMs(latencyMs[it])),
  ),
]

function Profile({ levels }: { levels: readonly Level[] }) {
  const xs = levels.map(({ concurrency }) => concurrency)
  const latencies = (name: 'p50' | 'p99') => levels.map(({ latencyMs }) => latencyMs[name] ?? null)
  return (
    <>
      <div class="charts">
        <Chart
          title="Requests a second, by concurrency"
          isStepped
          xs={xs}
          lines={[
            { name: 'succeeded', colour: 'first', values: levels.map((it) => it.throughput) },
          ]}
        />
        <Chart
          title="Latency in ms, by concurrency"
          isStepped
          xs={xs}
          lines={[
            { name: 'p50', colour: 'first', values: latencies('p50') },
            { name: 'p99', colour: 'second', values: latencies('p99') },
          ]}
        />
      </div>
      <Table label="Levels" columns={levelColumns} rows={levels} />
    </>
  )
}
