import { mkdtemp, rm, writeFile } from 'node:fs/promises'
import { availableParallelism, cpus, tmpdir } from 'node:os'
import { join } from 'node:path'
import { setTimeout as delay } from 'node:timers/promises'
import { parseArgs } from 'node:util'
import { messageOf } from '../src/core/errors.js'
import { type LoopShape, runBareLoop } from './bare-loop.js'
import { type BenchModel, convolutional, dense, sampleRow, tiny } from './models.js'
import { type RunningServer, startEcho, startOrtserve } from './servers.js'
import { connections, measureThroughput } from './wrk.js'

interface Baseline {
  readonly description: string
  measure(): Promise<number>
}

const { values: flags } = parseArgs({
  options: {
    rounds: { type: 'string', default: '5' },
    seconds: { type: 'string', default: '8' },
    only: { type: 'string' },
  },
})
const [rounds, seconds] = [Number(flags.rounds), Number(flags.seconds)]
const warmUpSeconds = 3
/** For a server to finish the requests that wrk left behind, before the baseline has the cores. */
const settleMs = 1000
const cores = availableParallelism()
const folder = await mkdtemp(join(tmpdir(), 'ortserve-bench-'))
const servers: RunningServer[] = []

const cases = [
  { model: tiny, target: 0.6, baseline: echoBaseline },
  { model: convolutional, target: 0.85, baseline: loopBaseline },
  { model: dense, target: undefined, baseline: loopBaseline },
].filter(({ model }) => flags.only === undefined || model.name === flags.only)

try {
  console.log(
    `${cores} cores of ${cpus()[0]?.model}, Node ${process.version}; ${connections} connections.`,
  )
  console.log(`Per second: the median (range) of ${rounds} interleaved rounds of ${seconds} s.\n`)
  console.log(
    '| Model | Baseline | Baseline | ortserve | Ratio | Target |\n|---|---|---|---|---|---|',
  )
  for (const { model, target, baseline } of cases) {
    const row = await compare(model, baseline)
    const isMissed = target !== undefined && row.ratio < target
    console.log(`| ${row.cells.join(' | ')} | ${target ?? 'none'}${isMissed ? ', missed' : ''} |`)
    if (isMissed) process.exitCode = 1
    await Promise.all(servers.splice(0).map((server) => server.stop()))
  }
} catch (error) {
  console.error(`error: ${messageOf(error)}`)
  process.exitCode = 1
} finally {
  await Promise.all(servers.map((server) => server.stop()))
  await rm(folder, { recursive: true, force: true })
}

async function compare(
  model: BenchModel,
  prepareBaseline: (model: BenchModel) => Promise<Baseline>,
): Promise<{ ratio: number; cells: string[] }> {
  await writeFile(fileOf(model), model.encode())
  const baseline = await prepareBaseline(model)
  const server = await startOrtserve(fileOf(model), folder)
  servers.push(server)
  await checkAnswer(server, model)
  await load(server, model, warmUpSeconds)
  const [theirs, ours, ratios]: [number[], number[], number[]] = [[], [], []]
  for (let round = 0; round < rounds; round++) {
    await delay(settleMs)
    const [their, our] = [await baseline.measure(), await load(server, model, seconds)]
    theirs.push(their)
    ours.push(our)
    ratios.push(our / their)
  }
  const cells = [
    model.description,
    baseline.description,
    summary(theirs, 0),
    summary(ours, 0),
    summary(ratios, 2),
  ]
  return { ratio: median(ratios), cells }
}

async function echoBaseline(model: BenchModel): Promise<Baseline> {
  const server = await startEcho(folder)
  servers.push(server)
  await load(server, model, warmUpSeconds)
  return { description: 'fastify echo', measure: () => load(server, model, seconds) }
}

/** The loop gets whichever division of the cores, and whichever batch size, is fastest. */
async function loopBaseline(model: BenchModel): Promise<Baseline> {
  const sessionCounts = Array.from({ length: cores }, (_, i) => i + 1).filter(
    (count) => cores % count === 0,
  )
  let best = { shape: { sessions: 1, threads: cores, batchSize: 1 }, rate: 0 }
  for (const sessions of sessionCounts) {
    for (const batchSize of [1, 8, 32, connections]) {
      const shape = { sessions, threads: cores / sessions, batchSize }
      const rate = (await loop(model, shape, 2)).rowsPerSecond
      if (rate > best.rate) best = { shape, rate }
    }
  }
  const { sessions, threads, batchSize } = best.shape
  return {
    description: `bare loop: ${sessions} x ${threads} threads, batch ${batchSize}`,
    measure: async () => (await loop(model, best.shape, seconds)).rowsPerSecond,
  }
}

async function checkAnswer({ url }: RunningServer, model: BenchModel): Promise<void> {
  const { firstRow } = await loop(model, { sessions: 1, threads: 1, batchSize: 1 }, 0)
  const response = await fetch(`${url}/predictions/${model.name}`, {
    method: 'POST',
    body: bodyFor(model),
  })
  const { outputs } = (await response.json()) as { outputs?: { y: number[][] } }
  const isSame = firstRow.every(
    (value, i) => Math.abs(value - (outputs?.y[0]?.[i] ?? Number.NaN)) < 1e-4,
  )
  if (!isSame) throw new Error(`The server's answer for ${model.name} is not the runtime's.`)
}

function loop(
  model: BenchModel,
  shape: LoopShape,
  duration: number,
): ReturnType<typeof runBareLoop> {
  const { rowDims } = model
  return runBareLoop({
    ...shape,
    modelFile: fileOf(model),
    row: sampleRow(model).values,
    rowDims,
    seconds: duration,
  })
}

function load({ url }: RunningServer, model: BenchModel, duration: number): Promise<number> {
  return measureThroughput(`${url}/predictions/${model.name}`, bodyFor(model), duration, folder)
}

function bodyFor(model: BenchModel): string {
  return JSON.stringify({ inputs: { x: sampleRow(model).nested } })
}

function fileOf({ name }: BenchModel): string {
  return join(folder, `${name}.onnx`)
}

function median(values: readonly number[]): number {
  const sorted = values.toSorted((a, b) => a - b)
  const middle = (sorted.length - 1) / 2
  return ((sorted[Math.floor(middle)] ?? 0) + (sorted[Math.ceil(middle)] ?? 0)) / 2
}

function summary(values: readonly number[], decimals: number): string {
  const format = (value: number): string =>
    value.toLocaleString('en', { minimumFractionDigits: decimals, maximumFractionDigits: decimals })
  return `${format(median(values))} (${format(Math.min(...values))}-${format(Math.max(...values))})`
}
