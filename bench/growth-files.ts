import { mkdir, mkdtemp, rm, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { GCProfiler, getHeapStatistics } from 'node:v8'
import { writeTarGz } from '../src/artifacts/archive/tar.js'
import { unpack } from '../src/artifacts/archive/unpack.js'
import { writeZip } from '../src/artifacts/archive/zip.js'
import { parseSpec } from '../src/artifacts/spec/parse-spec.js'
import { type BenchOptions, median, printHeader, printRow } from './report.js'

const factor = 10
/** Linear growth, and room for noise. Quadratic growth would give 100. */
const growthLimit = 15

/** One reading of a file. It may give a clean-up, which is not measured. */
type Work = () => Promise<(() => Promise<void>) | undefined>

interface Subject {
  readonly name: string
  readonly base: number
  prepare(size: number, folder: string): Promise<Work>
}

const subjects: readonly Subject[] = [
  { name: 'Nodes in a chain', base: 100, prepare: async (size) => reading(chainOf(size)) },
  { name: 'Nodes side by side', base: 100, prepare: async (size) => reading(fanOf(size)) },
  {
    name: 'Entries in a zip',
    base: 500,
    prepare: (size, folder) => unpacking('zip', size, folder),
  },
  {
    name: 'Entries in a tar.gz',
    base: 500,
    prepare: (size, folder) => unpacking('tar.gz', size, folder),
  },
]

/** How the cost of reading a spec and of unpacking an archive grows with ten times the size. */
export async function measureFileGrowth({ rounds, folder }: BenchOptions): Promise<void> {
  printHeader('File', 'Size', 'CPU ms', 'MB allocated', 'Growth in time, memory', 'Target')
  for (const { name, base, prepare } of subjects) {
    const [small, large] = [await prepare(base, folder), await prepare(base * factor, folder)]
    await costOf(large)
    const costs: { small: Cost; large: Cost }[] = []
    for (let round = 0; round < rounds; round++) {
      costs.push({ small: await costOf(small), large: await costOf(large) })
    }
    const [time, memory] = [compare(costs, 'ms'), compare(costs, 'mb')]
    const growth = `${time.ratio.toFixed(1)}, ${memory.ratio.toFixed(1)}`
    printRow(
      [name, `${base} to ${base * factor}`, time.text, memory.text, growth, `${growthLimit}`],
      Math.max(time.ratio, memory.ratio) <= growthLimit,
    )
  }
}

interface Cost {
  readonly ms: number
  /** All that was put on the heap, which bounds its peak and does not depend on when it is swept. */
  readonly mb: number
}

function compare(
  costs: readonly { small: Cost; large: Cost }[],
  key: keyof Cost,
): { text: string; ratio: number } {
  const from = median(costs.map(({ small }) => small[key]))
  const to = median(costs.map(({ large }) => large[key]))
  return { text: `${from.toFixed(1)} to ${to.toFixed(1)}`, ratio: to / from }
}

async function costOf(work: Work): Promise<Cost> {
  const profiler = new GCProfiler()
  profiler.start()
  const [heapBefore, cpuBefore] = [getHeapStatistics().used_heap_size, process.cpuUsage()]
  const cleanUp = await work()
  const { user, system } = process.cpuUsage(cpuBefore)
  let bytes = getHeapStatistics().used_heap_size - heapBefore
  for (const { beforeGC, afterGC } of profiler.stop().statistics) {
    bytes += beforeGC.heapStatistics.usedHeapSize - afterGC.heapStatistics.usedHeapSize
  }
  await cleanUp?.()
  return { ms: (user + system) / 1000, mb: bytes / 1e6 }
}

const namesUpTo = (length: number): string[] => Array.from({ length }, (_, at) => `node${at}`)

function reading(spec: string): Work {
  return () => parseSpec(spec, 'workflow.yaml').then(() => undefined)
}

/** Each node merges shared settings in, and has a condition on its parent. */
function specOf(edges: readonly (readonly [string, string])[], dag: string): string {
  const models = edges.map(
    ([parent, name]) =>
      `  ${name}:\n    <<: *all\n    url: ${name}.mar\n    when: ${parent}.x > 1\n`,
  )
  return `all: &all { timeout-ms: 500 }\nmodels:\n${models.join('')}dag:\n${dag}`
}

function chainOf(size: number): string {
  const edges = namesUpTo(size)
    .slice(1)
    .map((name, at) => [`node${at}`, name] as const)
  return specOf(edges, edges.map(([parent, name]) => `  ${parent}: [${name}]\n`).join(''))
}

function fanOf(size: number): string {
  const names = namesUpTo(size - 2)
  const dag = `  split: [${names.join(', ')}]\n${names.map((name) => `  ${name}: [join]\n`).join('')}`
  return specOf(
    names.map((name) => ['split', name]),
    dag,
  )
}

async function unpacking(format: 'zip' | 'tar.gz', size: number, parent: string): Promise<Work> {
  const folder = await mkdtemp(join(parent, 'archive-'))
  const [source, archive, target] = [join(folder, 'a.js'), join(folder, 'a'), join(folder, 'out')]
  await writeFile(source, 'export {}\n'.repeat(100))
  const files = new Map(namesUpTo(size).map((name, at) => [`lib/${at >> 4}/${name}.js`, source]))
  const packing = { manifestPath: 'MANIFEST.json', manifest: '{}', files, signal: undefined }
  await (format === 'zip' ? writeZip(archive, true, packing) : writeTarGz(archive, 'top', packing))
  return async () => {
    await mkdir(target)
    await unpack(archive, target)
    return () => rm(target, { recursive: true })
  }
}
