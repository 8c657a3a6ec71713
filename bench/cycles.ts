// What a server keeps after it has loaded and unloaded models, and what each loaded model costs.
import { lstat, readdir, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { writeArchive } from '../src/artifacts/archive/write.js'
import { isolations } from '../src/base/core/model-settings.js'
import { type BenchModel, dense, sampleRow, tiny } from './models.js'
import { type BenchOptions, median, printHeader, printRow } from './report.js'
import { call, type RunningServer, startOrtserve } from './servers.js'
import { childMegabytes, descriptors, residentMegabytes, threads } from './usage.js'

const cycles = 200
/** Resident memory moves by half of this with the collector alone. */
const growthLimitMegabytes = 20
const modelCounts = [10, 100]

const startOpen = (folder: string, name: string, ...settings: string[]): Promise<RunningServer> => {
  const sets = [`state_dir=${name}`, ...settings].flatMap((setting) => ['--set', setting])
  return startOrtserve(['--dt', '--enable-model-api', '--model-store', '.', ...sets], folder)
}

async function loadAndAsk(server: RunningServer, model: BenchModel, name: string): Promise<void> {
  const query = `url=${model.name}.mar&model_name=${name}&initial_workers=1`
  await call('POST', `${server.managementUrl}/models?${query}`)
  const body = JSON.stringify({ inputs: { x: sampleRow(model).nested } })
  await call('POST', `${server.url}/predictions/${name}`, body)
}

export async function measureCycles({ folder }: BenchOptions): Promise<void> {
  const after = `after cycle 20 and ${cycles}`
  printHeader(
    'Model',
    'Isolation',
    'Resident MB, by fifths',
    `Descriptors, ${after}`,
    'Threads',
    'state_dir bytes',
    'MB gained since the middle',
    'Target',
  )
  for (const model of [tiny, dense]) {
    const megabytes = await archive(model, folder)
    for (const isolation of isolations) {
      const stateDir = `cycles-${model.name}-${isolation}`
      const server = await startOpen(folder, stateDir, `default_isolation=${isolation}`)
      const resident: number[] = []
      const counts: number[][] = []
      for (let cycle = 1; cycle <= cycles; cycle++) {
        await loadAndAsk(server, model, 'm')
        await call('DELETE', `${server.managementUrl}/models/m`)
        resident.push(await residentMegabytes(server))
        if (cycle !== 20 && cycle !== cycles) continue
        counts.push([
          await descriptors(server),
          await threads(server),
          await bytesIn(join(folder, stateDir)),
        ])
      }
      await server.stop()
      const fifths = [0, 1, 2, 3, 4].map((it) =>
        median(resident.slice((cycles * it) / 5, (cycles * (it + 1)) / 5)),
      )
      // Until the middle, the heap and the allocator's arenas are reaching their working size.
      const growth = Number(fifths[4]) - Number(fifths[2])
      const [early = [], late = []] = counts
      printRow(
        [
          megabytes < 1 ? 'Tiny' : `${megabytes.toFixed(0)} MB`,
          isolation,
          fifths.map(Math.round).join(', '),
          ...early.map((count, position) => `${count}, ${late[position]}`),
          growth.toFixed(0),
          `under ${growthLimitMegabytes}`,
        ],
        growth < growthLimitMegabytes &&
          late.every((count, position) => count <= Number(early[position])),
      )
    }
  }
}

export async function measureModelCount({ folder }: BenchOptions): Promise<void> {
  printHeader(
    'Isolation',
    'Models',
    'Seconds to load',
    'MB for each',
    '/metrics ms',
    '/ping ms',
    'Target',
  )
  await archive(tiny, folder)
  for (const isolation of isolations) {
    const costs: number[][] = []
    for (const count of modelCounts) {
      const server = await startOpen(
        folder,
        `count-${isolation}-${count}`,
        `default_isolation=${isolation}`,
      )
      const [idle, startedAt] = [await residentMegabytes(server), performance.now()]
      for (let model = 0; model < count; model++) await loadAndAsk(server, tiny, `m${model}`)
      const seconds = (performance.now() - startedAt) / 1000
      const megabytes = (await residentMegabytes(server)) - idle + (await childMegabytes(server))
      const times = [
        await timeOf(`${server.metricsUrl}/metrics`),
        await timeOf(`${server.url}/ping`),
      ]
      costs.push([seconds, megabytes, ...times])
      await server.stop()
      const isLinear = costs
        .at(-1)
        ?.every((cost, position) => cost < 20 * Number(costs[0]?.[position]))
      const figures = [seconds, megabytes / count, ...times].map((figure) => figure.toFixed(1))
      printRow([isolation, String(count), ...figures, 'totals under 20x'], isLinear === true)
    }
  }
}

async function archive(model: BenchModel, folder: string): Promise<number> {
  const bytes = model.encode()
  const serializedFile = join(folder, `${model.name}.onnx`)
  await writeFile(serializedFile, bytes)
  const contents = {
    modelName: model.name,
    version: '1.0',
    runtime: 'python',
    handler: 'tensor',
    serializedFile,
  }
  await writeArchive(contents, { format: 'zip-store', exportPath: folder, force: true })
  return bytes.length / 1e6
}

async function bytesIn(folder: string): Promise<number> {
  const paths = await readdir(folder, { recursive: true })
  const sizes = await Promise.all(paths.map(async (path) => (await lstat(join(folder, path))).size))
  return sizes.reduce((sum, size) => sum + size, 0)
}

async function timeOf(url: string): Promise<number> {
  const times: number[] = []
  for (let round = 0; round < 21; round++) {
    const sentAt = performance.now()
    await call('GET', url)
    times.push(performance.now() - sentAt)
  }
  return median(times)
}
