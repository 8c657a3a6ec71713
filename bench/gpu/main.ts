// ResNet-50 and MiniLM on each provider of this machine, through the whole server.
import { readFile, writeFile } from 'node:fs/promises'
import { availableParallelism, cpus } from 'node:os'
import { join } from 'node:path'
import { setTimeout as delay } from 'node:timers/promises'
import { fileURLToPath } from 'node:url'
import { parseArgs } from 'node:util'
import { readGpuUsage } from '../../src/base/system/host-metrics.js'
import { closedLoop } from '../peers/closed-loop.js'
import { run, sources } from '../peers/install.js'
import { printHeader, printRow, summary } from '../report.js'
import { runBenchmark } from '../run-benchmark.js'
import { startOrtserve } from '../servers.js'
import { connections } from '../wrk.js'
import type { BareRuns } from './bare-runs.js'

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
/** The server's default. */
const batchSize = 32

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

/** The largest ‖response - expected‖ / ‖expected‖, with the samples sent together so that they are joined. */
async function errorOf(url: string, type: string, samples: readonly Sample[]): Promise<number> {
  const errors = samples.slice(0, connections).map(async ({ body, expected }) => {
    const response = await fetch(url, { method: 'POST', body, headers: { 'content-type': type } })
    if (!response.ok) throw new Error(await response.text())
    const values = Object.values((await response.json()) as Record<string, number>)
    const gaps = expected.map((value, at) => value - (values[at] ?? Number.NaN))
    return Math.hypot(...gaps) / Math.hypot(...expected)
  })
  return Math.max(...(await Promise.all(errors)))
}

/** The first NVIDIA GPU's mean load and its peak memory in use, until `signal`. Dashes, without one. */
async function watchGpu(signal: AbortSignal): Promise<string[]> {
  const [loads, memories]: [number[], number[]] = [[], []]
  while (!signal.aborted) {
    await delay(500)
    const readings = await readGpuUsage(process.env, AbortSignal.timeout(10_000))
    const [load, memory] = ['GPUUtilization', 'GPUMemoryUsed'].map(
      (wanted) => readings.find(({ name }) => name === wanted)?.value,
    )
    if (load === undefined || memory === undefined) return ['-', '-']
    loads.push(load)
    memories.push(memory)
  }
  const meanLoad = loads.reduce((sum, load) => sum + load, 0) / loads.length
  return [meanLoad.toFixed(0), Math.max(...memories).toLocaleString('en')]
}

async function measureBare(name: string, provider: string, folder: string): Promise<void> {
  const script = fileURLToPath(new URL('./bare-runs.js', import.meta.url))
  const args = [script, join(folder, name, 'model.onnx'), provider, String(batchSize)]
  const runs: BareRuns = JSON.parse(await run(process.execPath, args))
  const times = [runs.oneRowMs, runs.fullBatchMs, runs.changedSizeMs, runs.newSizeMs]
  const rate = Math.round((batchSize * 1000) / runs.fullBatchMs).toLocaleString('en')
  printRow([name, provider, rate, ...times.map((ms) => ms.toFixed(1))], true)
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
  const load = async (clients: number, forSeconds: number) => {
    const result = await closedLoop({ url, payloads, folder }, { clients, seconds: forSeconds })
    if (result.failed > 0)
      throw new Error(`${result.failed} requests to ${name} failed on ${setup}.`)
    return result
  }
  const alone = await load(1, seconds)
  await load(connections, warmUpSeconds)
  const crowded = []
  const watch = new AbortController()
  const gpuUsage = watchGpu(watch.signal)
  try {
    for (let round = 0; round < rounds; round++) crowded.push(await load(connections, seconds))
  } finally {
    watch.abort()
  }
  const gpuFigures = await gpuUsage
  const described = await fetch(`${server.managementUrl}/models/${name}`)
  const [status] = (await described.json()) as { workers: unknown[] }[]
  await server.stop()
  const rates = crowded.map(({ rate }) => rate)
  const slowest = Math.max(...crowded.map(({ p99 }) => p99))
  const figures = [
    alone.p50.toFixed(1),
    summary(rates, 0),
    slowest.toFixed(0),
    ...gpuFigures,
    error.toExponential(0),
  ]
  printRow([name, `${provider}`, `${status?.workers.length}`, ...figures], error < 0.02)
}

await runBenchmark(async (folder) => {
  await run('python3', [join(sources, '../gpu/models.py'), folder])
  console.log(`${availableParallelism()} cores of ${cpus()[0]?.model}, Node ${process.version}.`)
  const crowd = `${connections} clients, a second`
  const figures = ['One client, ms', crowd, 'p99, ms', 'GPU busy, %', 'GPU MiB', 'Error']
  printHeader('Model', 'Provider', 'Workers', ...figures)
  const setups = flags.setups.split(',')
  for (const model of models) {
    for (const setup of setups) await measure(model, setup, folder)
  }

  const times = ['1 row', `${batchSize} rows`, 'Changed size', 'New size'].map((it) => `${it}, ms`)
  printHeader('Model', 'Provider, with no server', 'Rows a second', ...times)
  const providers = new Set(setups.map((setup) => setup.replace(/:.*/, '')))
  providers.delete('cpu')
  for (const { name } of models) {
    for (const provider of providers) await measureBare(name, provider, folder)
  }
})
