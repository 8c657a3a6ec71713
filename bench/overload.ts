// What gets through at ten times a model's capacity.
import { mkdir, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { setTimeout as delay } from 'node:timers/promises'
import { request } from 'undici'
import { type BenchModel, convolutional, deep, sampleRow } from './models.js'
import { type Offer, offerLoad } from './open-loop.js'
import { type BenchOptions, median, percentile, printHeader, printRow, summary } from './report.js'
import { type RunningServer, startOrtserve } from './servers.js'
import { writeWorkflow } from './workflows.js'
import { applyLoad, connections } from './wrk.js'

const factor = 10
const minShare = 0.9
/** For the queue to fill, or to empty. */
const settlingMs = 1000
const timeoutMs = 500

const pause = 'await new Promise((done) => setTimeout(done, 10))'
const image = JSON.stringify({ inputs: { x: sampleRow(convolutional).nested } })
const onCpu = ({ name, description }: BenchModel, ...flags: string[]): Workload => ({
  name: [description, ...flags.slice(1)].join(', '),
  args: [`${name}.onnx`, ...flags],
  path: `/predictions/${name}`,
  body: image,
})
const workloads: readonly Workload[] = [
  { name: 'Handler that waits 10 ms', args: ['waiting'], path: '/predictions/waiting', body: '{}' },
  {
    name: 'Workflow of two such nodes',
    args: ['--dt', '--set', 'load_workflows=pair'],
    path: '/wfpredict/pair',
    body: '{}',
  },
  // One of its batches takes seconds, and responses come a batch at a time.
  { ...onCpu(deep), stretch: 3 },
  onCpu(convolutional),
  onCpu(convolutional, '--set', 'cpu_budget=1'),
]

interface Workload {
  readonly name: string
  readonly args: readonly string[]
  readonly path: string
  readonly body: string
  /** How many times longer its rounds are. */
  readonly stretch?: number
}

interface Traffic {
  /** Both a second. */
  readonly offered: number
  readonly useful: number
  readonly rejectionMs: readonly number[]
}

interface Round extends Traffic {
  readonly peak: number
  readonly probeMs: readonly number[]
}

type Clients = (offer: Offer, folder: string) => Promise<Traffic>

const manners: Readonly<Record<string, Clients>> = {
  wait: (offer) => atFixedRate(offer),
  'set a deadline': (offer) => atFixedRate({ ...offer, headers: [`x-timeout-ms: ${timeoutMs}`] }),
  'hang up': (offer) => atFixedRate({ ...offer, hangUpMs: timeoutMs }),
  'retry at once': withoutPause,
}

export async function measureOverload(options: BenchOptions): Promise<void> {
  const { rounds, folder } = options
  await writeWorks(folder)
  printHeader(
    'Workload',
    'Clients',
    'Peak, a second',
    'Offered',
    'Rejection ms: p50, p99',
    'Probe ms: p50, p99',
    'Useful share of peak',
    'Target',
  )
  for (const { name, args, path, body, stretch = 1 } of workloads) {
    const seconds = options.seconds * stretch
    const server = await startOrtserve(args, folder)
    const url = server.url + path
    await applyLoad(url, body, 3, folder)
    const results = new Map(Object.keys(manners).map((manner) => [manner, [] as Round[]]))
    for (let round = 0; round < rounds; round++) {
      await untilIdle(server)
      const { rate: peak } = await applyLoad(url, body, seconds, folder)
      for (const [manner, clients] of Object.entries(manners)) {
        await untilIdle(server)
        const load = clients({ url, body, rate: factor * peak, seconds }, folder)
        const [traffic, probeMs] = await Promise.all([load, probeDuring(load, server)])
        results.get(manner)?.push({ ...traffic, peak, probeMs })
      }
    }
    await server.stop()
    for (const [manner, all] of results) print(name, manner, all)
  }
}

async function atFixedRate(offer: Offer): Promise<Traffic> {
  const all = await offerLoad({ ...offer, seconds: offer.seconds + (2 * settlingMs) / 1000 })
  const responses = all.filter(({ atMs }) => atMs > 2 * settlingMs)
  const odd = responses.find(({ status, hasRetryAfter }) =>
    status === 503 ? !hasRetryAfter : ![0, 200, 504].includes(status),
  )
  if (odd !== undefined) throw new Error(`A response under overload was ${JSON.stringify(odd)}.`)
  return {
    offered: responses.length / offer.seconds,
    useful: responses.filter(({ status }) => status === 200).length / offer.seconds,
    rejectionMs: responses.filter(({ status }) => status === 503).map(({ ms }) => ms),
  }
}

/** Ten times the connections, each of which ignores `Retry-After`. */
async function withoutPause({ url, body, seconds }: Offer, folder: string): Promise<Traffic> {
  const options = { allowFailures: true, clients: factor * connections }
  const { rate, requests, failed } = await applyLoad(url, body, seconds, folder, options)
  return { offered: rate, useful: (rate * (requests - failed)) / requests, rejectionMs: [] }
}

async function untilIdle({ metricsUrl }: RunningServer): Promise<void> {
  const scrape = async (): Promise<string> => (await request(`${metricsUrl}/metrics`)).body.text()
  do await delay(settlingMs / 4)
  while (/state="busy"} [1-9]/.test(await scrape()))
}

/** Each probe has a new connection, as Kubernetes' do. */
async function probeDuring(load: Promise<unknown>, server: RunningServer): Promise<number[]> {
  let isOver = false
  void Promise.allSettled([load]).then(() => {
    isOver = true
  })
  const times: number[] = []
  while (!isOver) {
    for (const url of [`${server.url}/ping`, `${server.metricsUrl}/metrics`]) {
      await delay(125)
      const sentAt = performance.now()
      await (await request(url, { reset: true })).body.text()
      times.push(performance.now() - sentAt)
    }
  }
  return times
}

function print(name: string, kind: string, rounds: readonly Round[]): void {
  const spread = (times: readonly number[]): string =>
    times.length === 0 ? '' : [0.5, 0.99].map((it) => percentile(times, it).toFixed(1)).join(', ')
  const shares = rounds.map(({ useful, peak }) => useful / peak)
  printRow(
    [
      name,
      kind,
      median(rounds.map(({ peak }) => peak)).toFixed(0),
      `${median(rounds.map(({ offered, peak }) => offered / peak)).toFixed(1)}x`,
      spread(rounds.flatMap(({ rejectionMs }) => rejectionMs)),
      spread(rounds.flatMap(({ probeMs }) => probeMs)),
      summary(shares, 2),
      String(minShare),
    ],
    median(shares) > minShare,
  )
}

async function writeWorks(folder: string): Promise<void> {
  for (const model of [convolutional, deep])
    await writeFile(join(folder, `${model.name}.onnx`), model.encode())
  await mkdir(join(folder, 'waiting/MAR-INF'), { recursive: true })
  const model = { modelName: 'waiting', modelVersion: '1.0', handler: 'handler.mjs' }
  await writeFile(join(folder, 'waiting/MAR-INF/MANIFEST.json'), JSON.stringify({ model }))
  const handler = `export default { async handle() { ${pause}; return ['done'] } }`
  await writeFile(join(folder, 'waiting/handler.mjs'), handler)
  const node = `async () => (${pause}, 'done')`
  await writeWorkflow(folder, 'pair', 'dag: {a: [b]}', `export const a = ${node}, b = a`)
}
