// How fast workers that follow demand finish a burst, beside the same workers started by hand.
import { mkdir, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { request } from 'undici'
import { formatManifest, manifestPath } from '../src/artifacts/archive/manifest.js'
import { type BenchOptions, median, printHeader, printRow, summary } from './report.js'
import { call, startOrtserve } from './servers.js'

const burst = 200
const target = 1.25

const workloads = [
  {
    name: 'Waits 200 ms',
    maxWorkers: 8,
    work: 'await new Promise((done) => setTimeout(done, 200))',
  },
  {
    name: 'Waits 1 s',
    maxWorkers: 32,
    work: 'await new Promise((done) => setTimeout(done, 1000))',
  },
  {
    name: 'Computes',
    maxWorkers: 8,
    work: 'for (let i = 0; i < 1e7; i++) globalThis.sum = Math.sqrt(i)',
  },
]

type Way = 'following' | 'started with the burst' | 'warm'

export async function measureBurst({ folder, rounds }: BenchOptions): Promise<void> {
  printHeader(
    'Handler',
    'maxWorkers',
    'Workers reached',
    'Decisions',
    'Seconds',
    'Started at once',
    'Already warm',
    'Ratio',
    'Target',
  )
  for (const [position, { name, maxWorkers, work }] of workloads.entries()) {
    const model = join(folder, `burst-${position}`)
    await writeModel(model, work, maxWorkers)
    const runs: Record<Way, Run[]> = { following: [], 'started with the burst': [], warm: [] }
    for (let round = 0; round < rounds; round++) {
      for (const way of ['following', 'started with the burst', 'warm'] as const)
        runs[way].push(await runBurst(model, way, runs.following.at(-1)?.workers ?? 1, folder))
    }
    const seconds = (way: Way): number[] => runs[way].map((it) => it.seconds)
    const ratios = seconds('following').map(
      (it, round) => it / (seconds('started with the burst')[round] ?? 0),
    )
    const decisions = runs.following.map((it) => it.decisions)
    const cells = [
      name,
      String(maxWorkers),
      summary(
        runs.following.map((it) => it.workers),
        0,
      ),
      summary(decisions, 0),
      ...(['following', 'started with the burst', 'warm'] as const).map((way) =>
        summary(seconds(way), 2),
      ),
      summary(ratios, 2),
      String(target),
    ]
    printRow(cells, median(ratios) <= target && median(decisions) === 1)
  }
}

interface Run {
  readonly seconds: number
  readonly workers: number
  readonly decisions: number
}

async function runBurst(model: string, way: Way, count: number, folder: string): Promise<Run> {
  const server = await startOrtserve([model, '--ncs'], folder)
  const scale = (): Promise<void> =>
    call('PUT', `${server.managementUrl}/models/m?min_worker=${count}&synchronous=true`)
  if (way === 'warm') await scale()
  const startedAt = performance.now()
  await Promise.all([
    way === 'started with the burst' && scale(),
    ...Array.from({ length: burst }, () => call('POST', `${server.url}/predictions/m`, 'x')),
  ])
  const seconds = (performance.now() - startedAt) / 1000
  const [{ workers }] = (await (await request(`${server.managementUrl}/models/m`)).body.json()) as [
    { workers: [] },
  ]
  await server.stop()
  return {
    seconds,
    workers: workers.length,
    decisions: server.log().split('Scaling from').length - 1,
  }
}

async function writeModel(folder: string, work: string, maxWorkers: number): Promise<void> {
  const manifest = {
    runtime: 'python',
    modelName: 'm',
    modelVersion: '1.0',
    handler: 'handler.mjs',
    configFile: 'config.yaml',
  }
  await mkdir(join(folder, 'MAR-INF'), { recursive: true })
  await writeFile(join(folder, manifestPath), formatManifest(manifest, new Date()))
  await writeFile(
    join(folder, 'handler.mjs'),
    `export default { async handle() { ${work}; return ['ok'] } }`,
  )
  await writeFile(
    join(folder, 'config.yaml'),
    `minWorkers: 1\nmaxWorkers: ${maxWorkers}\njobQueueSize: ${burst}\n`,
  )
}
