// ResNet-50 and MiniLM on each provider of this machine, through the whole server.
import { readFile, writeFile } from 'node:fs/promises'
import { availableParallelism, cpus } from 'node:os'
import { join } from 'node:path'
import { parseArgs } from 'node:util'
import { printHeader, printRow, summary } from '../figures.js'
import { closedLoop } from '../peers/closed-loop.js'
import { run, sources } from '../peers/install.js'
import { runBenchmark } from '../run-benchmark.js'
import { startOrtserve } from '../servers.js'
import { connections } from '../wrk.js'

const models = [
  { name: 'resnet', handler: 'image_classifier', contentType: 'image/jpeg' },
  { name: 'minilm', handler: 'text_embedding', contentType: 'text/plain' },
] as const

interface Sample {
  readonly body: Buffer
  readonly expected: readonly number[]
}

const { values: flags } = parseArgs({
  options: {
    setups: { type: 'string', default: 'cpu,cuda,cuda:4,webgpu' },
    rounds: { type: 'string', default: '3' },
    seconds: { type: 'string', default: '6' },
  },
})
const [rounds, seconds] = [Number(flags.rounds), Number(flags.seconds)]
/** A GPU prepares its kernels anew for each shape. */
const warmUpSeconds = 4

async function readSamples(home: string): Promise<Sample[]> {
  const listed: { file: string; expected: number[] }[] = JSON.parse(
    await readFile(join(home, 'samples.json'), 'utf8'),
  )
  return Promise.all(
    listed.map(async ({ file, expected }) => ({
      body: await readFile(join(home, file)),
      expected,
    })),
  )
}

/** The largest ‖answer - expected‖ / ‖expected‖, with the samples sent together so that they are joined. */
async function errorOf(url: string, type: string, samples: readonly Sample[]): Promise<number> {
  const errors = samples.slice(0, connections).map(async ({ body, expected }) => {
    const answer = await fetch(url, { method: 'POST', body, headers: { 'content-type': type } })
    if (!answer.ok) throw new Error(await answer.text())
    const values = Object.values((await answer.json()) as Record<string, number>)
    const gaps = expected.map((value, at) => value - (values[at] ?? Number.NaN))
    return Math.hypot(...gaps) / Math.hypot(...expected)
  })
  return Math.max(...(await Promise.all(errors)))
}

async function measure(
  model: (typeof models)[number],
  setup: string,
  folder: string,
): Promise<void> {
  const { name, handler, contentType } = model
  const [provider, workers] = setup.split(':')
  const home = join(folder, name)
  const settings = { executionProviders: [provider], minWorkers: workers && Number(workers) }
  await writeFile(join(home, 'model-config.yaml'), JSON.stringify(settings))
  const samples = await readSamples(home)
  const server = await startOrtserve([home, '--handler', handler], folder, { usesGpus: true })
  const url = `${server.url}/predictions/${name}`
  const error = await errorOf(url, contentType, samples)
  const payloads = samples.map(({ body }) => ({ headers: { 'content-type': contentType }, body }))
  const load = async (callers: number, forSeconds: number) => {
    const result = await closedLoop({ url, payloads, folder }, { callers, seconds: forSeconds })
    if (result.failed > 0)
      throw new Error(`${result.failed} requests to ${name} failed on ${setup}.`)
    return result
  }
  const alone = await load(1, seconds)
  await load(connections, warmUpSeconds)
  const crowded = []
  for (let round = 0; round < rounds; round++) crowded.push(await load(connections, seconds))
  const described = await fetch(`${server.managementUrl}/models/${name}`)
  const [status] = (await described.json()) as { workers: unknown[] }[]
  await server.stop()
  const rates = crowded.map(({ rate }) => rate)
  const slowest = Math.max(...crowded.map(({ p99 }) => p99))
  const figures = [
    alone.p50.toFixed(1),
    summary(rates, 0),
    slowest.toFixed(0),
    error.toExponential(0),
  ]
  printRow([name, `${provider}`, `${status?.workers.length}`, ...figures], error < 0.02)
}

await runBenchmark(async (folder) => {
  await run('python3', [join(sources, '../gpu/models.py'), folder])
  console.log(`${availableParallelism()} cores of ${cpus()[0]?.model}, Node ${process.version}.`)
  const crowd = `${connections} callers, a second`
  printHeader('Model', 'Provider', 'Workers', 'One caller, ms', crowd, 'p99, ms', 'Error')
  for (const model of models) {
    for (const setup of flags.setups.split(',')) await measure(model, setup, folder)
  }
})
