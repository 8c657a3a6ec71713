// What gets through at ten times a model's capacity.
import { mkdir, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { setTimeout as delay } from 'node:timers/promises'
import { request } from 'undici'
import { type BenchOptions, median, percentile, printHeader, printRow, summary } from './figures.js'
import { convolutional, sampleRow } from './models.js'
import { type Offer, offerLoad } from './open-loop.js'
import { type RunningServer, startOrtserve } from './servers.js'
import { writeWorkflow } from './workflows.js'
import { applyLoad } from './wrk.js'

const factor = 10
const leastShare = 0.9
/** For the queue to fill. */
const settlingMs = 1000
const patienceMs = 250

type Callers = Pick<Offer, 'headers' | 'hangUpMs'>

const callers: Readonly<Record<string, Callers>> = {
  wait: {},
  [`set a deadline of ${patienceMs} ms`]: { headers: [`x-timeout-ms: ${patienceMs}`] },
  [`hang up after ${patienceMs} ms`]: { hangUpMs: patienceMs },
}

const pause = 'await new Promise((done) => setTimeout(done, 10))'
const image = JSON.stringify({ inputs: { x: sampleRow(convolutional).nested } })
const targets = [
  { name: 'Handler that waits 10 ms', path: '/predictions/waiting', body: '{}' },
  { name: 'Workflow of two such nodes', path: '/wfpredict/pair', body: '{}' },
  { name: 'Compute-bound model', path: '/predictions/convolutional', body: image },
]

interface Round {
  readonly peak: number
  readonly offered: number
  readonly share: number
  readonly refusalMs: number[]
  readonly probeMs: number[]
}

export async function measureOverload({ rounds, seconds, folder }: BenchOptions): Promise<void> {
  await writeTargets(folder)
  const sources = ['waiting', 'convolutional.onnx']
  const server = await startOrtserve([...sources, '--set', 'load_workflows=pair'], folder)
  printHeader(
    'Work',
    'Callers',
    'Peak, a second',
    'Offered',
    'Refusal ms: p50, p99',
    '/ping and /metrics ms: p50, p99',
    'Useful share of peak',
    'Target',
  )
  for (const { name, path, body } of targets) {
    const url = server.url + path
    await applyLoad(url, body, 3, folder)
    const results = new Map(Object.keys(callers).map((kind) => [kind, [] as Round[]]))
    for (let round = 0; round < rounds; round++) {
      const { rate: peak } = await applyLoad(url, body, seconds, folder)
      for (const [kind, manner] of Object.entries(callers)) {
        const offer = {
          ...manner,
          url,
          body,
          rate: factor * peak,
          seconds: seconds + settlingMs / 1000,
        }
        results.get(kind)?.push(await overload(server, offer, peak))
      }
    }
    for (const [kind, all] of results) print(name, kind, all)
  }
  await server.stop()
}

async function overload(server: RunningServer, offer: Offer, peak: number): Promise<Round> {
  await delay(settlingMs)
  let isOver = false
  const probeMs: number[] = []
  const probing = [`${server.url}/ping`, `${server.metricsUrl}/metrics`].map(async (url) => {
    while (!isOver) {
      const sentAt = performance.now()
      await (await request(url)).body.text()
      probeMs.push(performance.now() - sentAt)
      await delay(250)
    }
  })
  const answers = (await offerLoad(offer)).filter(({ atMs }) => atMs > settlingMs)
  isOver = true
  await Promise.all(probing)
  const odd = answers.find(({ status, hasRetryAfter }) =>
    status === 503 ? !hasRetryAfter : ![0, 200, 504].includes(status),
  )
  if (odd !== undefined) throw new Error(`An answer under overload was ${JSON.stringify(odd)}.`)
  const span = offer.seconds - settlingMs / 1000
  return {
    peak,
    offered: answers.length / span / peak,
    share: answers.filter(({ status }) => status === 200).length / span / peak,
    refusalMs: answers.filter(({ status }) => status === 503).map(({ ms }) => ms),
    probeMs,
  }
}

function print(name: string, kind: string, rounds: readonly Round[]): void {
  const spread = (times: number[]): string =>
    times.length === 0
      ? 'none'
      : [0.5, 0.99].map((it) => percentile(times, it).toFixed(1)).join(', ')
  const shares = rounds.map(({ share }) => share)
  printRow(
    [
      name,
      kind,
      median(rounds.map(({ peak }) => peak)).toFixed(0),
      `${median(rounds.map(({ offered }) => offered)).toFixed(1)}x`,
      spread(rounds.flatMap(({ refusalMs }) => refusalMs)),
      spread(rounds.flatMap(({ probeMs }) => probeMs)),
      summary(shares, 2),
      String(leastShare),
    ],
    median(shares) > leastShare,
  )
}

async function writeTargets(folder: string): Promise<void> {
  await writeFile(join(folder, 'convolutional.onnx'), convolutional.encode())
  await mkdir(join(folder, 'waiting/MAR-INF'), { recursive: true })
  const model = { modelName: 'waiting', modelVersion: '1.0', handler: 'handler.mjs' }
  await writeFile(join(folder, 'waiting/MAR-INF/MANIFEST.json'), JSON.stringify({ model }))
  const handler = `export default { async handle() { ${pause}; return ['done'] } }`
  await writeFile(join(folder, 'waiting/handler.mjs'), handler)
  const node = `async () => (${pause}, 'done')`
  await writeWorkflow(folder, 'pair', 'dag: {a: [b]}', `export const a = ${node}, b = a`)
}
