import { writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { setTimeout as delay } from 'node:timers/promises'
import { fastestShape, type LoopResult, type LoopShape, runBareLoop } from './bare-loop.js'
import { type BenchModel, convolutional, dense, loopRow, sampleRow, tiny } from './models.js'
import { type BenchOptions, median, printHeader, printRow, summary } from './report.js'
import { type RunningServer, startEcho, startOrtserve, stopServers } from './servers.js'
import { applyLoad } from './wrk.js'

/** One model on disk, and the two ways to drive it. */
interface Subject {
  readonly options: BenchOptions
  load(server: RunningServer, seconds: number): Promise<number>
  loop(shape: LoopShape, seconds: number): Promise<LoopResult>
}

interface Baseline {
  readonly description: string
  measure(): Promise<number>
}

const warmUpSeconds = 5
/** For a server to finish the requests that wrk left behind, before the baseline has the cores. */
const settleMs = 1000

const cases = [
  { model: tiny, target: 0.6, prepare: echoBaseline },
  { model: convolutional, target: 0.85, prepare: loopBaseline },
  { model: dense, target: undefined, prepare: loopBaseline },
]

/** Responses a second, against what the same cores give without the server's work. */
export async function measureThroughput(options: BenchOptions): Promise<void> {
  printHeader('Model', 'Baseline', 'Baseline, a second', 'ortserve, a second', 'Ratio', 'Target')
  for (const { model, target, prepare } of cases) {
    const modelFile = join(options.folder, `${model.name}.onnx`)
    await writeFile(modelFile, model.encode())
    const subject = subjectFor(model, modelFile, options)
    const baseline = await prepare(subject)
    const server = await startOrtserve([modelFile], options.folder)
    await checkResponse(server, model, subject)
    await subject.load(server, warmUpSeconds)
    const [theirs, ours, ratios]: [number[], number[], number[]] = [[], [], []]
    for (let round = 0; round < options.rounds; round++) {
      await delay(settleMs)
      const [their, our] = [await baseline.measure(), await subject.load(server, options.seconds)]
      theirs.push(their)
      ours.push(our)
      ratios.push(our / their)
    }
    await stopServers()
    const figures = [summary(theirs, 0), summary(ours, 0), summary(ratios, 2)]
    printRow(
      [model.description, baseline.description, ...figures, `${target ?? 'none'}`],
      median(ratios) >= (target ?? 0),
    )
  }
}

function subjectFor(model: BenchModel, modelFile: string, options: BenchOptions): Subject {
  const { name } = model
  return {
    options,
    load: async ({ url }, seconds) =>
      (await applyLoad(`${url}/predictions/${name}`, bodyFor(model), seconds, options.folder)).rate,
    loop: (shape, seconds) => runBareLoop({ ...shape, modelFile, row: loopRow(model), seconds }),
  }
}

async function echoBaseline({ options, load }: Subject): Promise<Baseline> {
  const server = await startEcho(options.folder)
  await load(server, warmUpSeconds)
  return { description: 'fastify echo', measure: () => load(server, options.seconds) }
}

async function loopBaseline({ options, loop }: Subject): Promise<Baseline> {
  const shape = await fastestShape((candidate) => loop(candidate, 2))
  return {
    description: `bare loop: ${shape.sessions} x ${shape.threads} threads, batch ${shape.batchSize}`,
    measure: async () => (await loop(shape, options.seconds)).rowsPerSecond,
  }
}

async function checkResponse(
  { url }: RunningServer,
  model: BenchModel,
  { loop }: Subject,
): Promise<void> {
  const { firstRow } = await loop({ sessions: 1, threads: 1, batchSize: 1 }, 0)
  const response = await fetch(`${url}/predictions/${model.name}`, {
    method: 'POST',
    body: bodyFor(model),
  })
  const { outputs } = (await response.json()) as { outputs?: { y: number[][] } }
  const isSame = firstRow.every(
    (value, i) => Math.abs(value - (outputs?.y[0]?.[i] ?? Number.NaN)) < 1e-4,
  )
  if (!isSame) throw new Error(`The server's response for ${model.name} is not the runtime's.`)
}

function bodyFor(model: BenchModel): string {
  return JSON.stringify({ inputs: { x: sampleRow(model).nested } })
}
