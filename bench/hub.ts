// Hub models whose graph is built here: the start, the memory of the build, and the graph's speed.
import { readdir, rm, stat } from 'node:fs/promises'
import { join } from 'node:path'
import { setTimeout as delay } from 'node:timers/promises'
import { type LoopRow, runBareLoop } from './bare-loop.js'
import { minilmFixture, resnetFixture } from './peers/fixtures.js'
import { cached } from './peers/install.js'
import { type BenchOptions, median, printHeader, printRow, summary } from './report.js'
import { call, type RunningServer, startOrtserve } from './servers.js'
import { peakOfProgram } from './usage.js'

const minilm = 'hf://sentence-transformers/all-MiniLM-L6-v2'
/** Two thirds of it is one tensor, so a build that held a whole tensor would show. */
const large = ['hf://FacebookAI/xlm-roberta-base', '--handler', 'text_embedding']
const maxSeconds = { first: 5, later: 1.5 }
const maxShareOfModel = 0.5
/** Two runs of one graph differ by about this much. */
const minRatio = 0.98

/** A hub cache of the benchmark's own, so that it can drop the graphs and keep the downloads. */
interface Hub {
  serve(args: readonly string[]): Promise<RunningServer>
  dropGraphs(): Promise<void>
  /** Builds the graph afresh, and gives the path of its model.onnx. */
  build(args: readonly string[]): Promise<string>
}

export async function measureHub(options: BenchOptions): Promise<void> {
  const hub = await openHub(options.folder)
  try {
    await measureStarts(hub, options)
    await measureBuildMemory(hub)
    await measureGraphs(hub, options)
  } finally {
    await hub.dropGraphs()
  }
}

async function openHub(folder: string): Promise<Hub> {
  const home = await cached('hub', [], async () => {})
  const graphs = join(home, 'ortserve/v1/graphs')
  const hub: Hub = {
    serve: (args) => startOrtserve(args, folder, { env: { HF_HOME: home } }),
    dropGraphs: () => rm(graphs, { recursive: true, force: true }),
    async build(args) {
      await hub.dropGraphs()
      await (await hub.serve(args)).stop()
      const [name = ''] = await readdir(graphs)
      return join(graphs, name, 'model.onnx')
    },
  }
  return hub
}

async function measureStarts(hub: Hub, { rounds }: BenchOptions): Promise<void> {
  const secondsToAnswer = async (): Promise<number> => {
    const startedAt = performance.now()
    const server = await hub.serve([minilm])
    await call('POST', `${server.url}/predictions/all-MiniLM-L6-v2`, '{"inputs": "A text."}')
    const seconds = (performance.now() - startedAt) / 1000
    await server.stop()
    return seconds
  }
  // For the download.
  await hub.build([minilm])
  const [first, later]: [number[], number[]] = [[], []]
  for (let round = 0; round < rounds; round++) {
    await hub.dropGraphs()
    first.push(await secondsToAnswer())
    later.push(await secondsToAnswer())
  }
  printHeader('Start of all-MiniLM-L6-v2', 'Seconds to the first response', 'Target')
  const rows = [
    ['First, after the download', first, maxSeconds.first],
    ['Later', later, maxSeconds.later],
  ] as const
  for (const [name, times, limit] of rows)
    printRow([name, summary(times, 2), `under ${limit}`], median(times) < limit)
}

async function measureBuildMemory(hub: Hub): Promise<void> {
  const built = hub.build(large)
  const ended = built.then(
    () => true,
    () => true,
  )
  let peak = 0
  while (!(await Promise.race([ended, delay(10, false)])))
    peak = Math.max(peak, await peakOfProgram(process, 'build-entry.js'))
  const size = (await stat(`${await built}.data`)).size / 1e6
  if (peak === 0) throw new Error('The process that builds the graph was never seen.')
  printHeader('Build', 'Weights, MB', 'Peak of the build, MB', 'Share', 'Target')
  const figures = [size.toFixed(0), peak.toFixed(0), (peak / size).toFixed(2)]
  printRow(
    ['xlm-roberta-base', ...figures, `under ${maxShareOfModel}`],
    peak / size < maxShareOfModel,
  )
}

async function measureGraphs(hub: Hub, { rounds, seconds }: BenchOptions): Promise<void> {
  const [text, image] = [await minilmFixture(), await resnetFixture()]
  const pixels = Object.fromEntries(Object.values(image.row).map((it) => ['pixel_values', it]))
  const cases = [
    { name: 'all-MiniLM-L6-v2', source: minilm, fixture: text, row: text.row, batchSizes: [1, 8] },
    {
      name: 'ResNet-50',
      source: 'hf://microsoft/resnet-50',
      fixture: image,
      row: pixels,
      batchSizes: [1],
    },
  ]
  printHeader('Model', 'Batch', 'Export, rows a second', 'Built here', 'Ratio', 'Target')
  for (const { name, source, fixture, row, batchSizes } of cases) {
    const [exported, built] = [join(fixture.folder, 'model.onnx'), await hub.build([source])]
    for (const batchSize of batchSizes) {
      const [theirs, ours]: [number[], number[]] = [[], []]
      for (let round = 0; round < rounds; round++) {
        const sides: [number[], string, LoopRow][] = [
          [theirs, exported, fixture.row],
          [ours, built, row],
        ]
        for (const [rates, modelFile, row] of round % 2 === 0 ? sides : sides.reverse()) {
          const job = { sessions: 1, threads: 1, batchSize, modelFile, row, seconds: seconds / 2 }
          rates.push((await runBareLoop(job)).rowsPerSecond)
        }
      }
      const ratios = ours.map((rate, round) => rate / (theirs[round] ?? Number.NaN))
      const figures = [summary(theirs, 1), summary(ours, 1), summary(ratios, 2)]
      printRow([name, `${batchSize}`, ...figures, `${minRatio}`], median(ratios) >= minRatio)
    }
  }
}
