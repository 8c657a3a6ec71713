import { rmSync } from 'node:fs'
import { mkdir, mkdtemp, writeFile } from 'node:fs/promises'
import { constants, tmpdir } from 'node:os'
import { dirname, join } from 'node:path'
import { messageOf } from '../../src/base/core/errors.js'
import { drawChart } from './chart.js'
import { type Options, readOptions } from './options.js'
import {
  type Entries,
  type Entry,
  type Participant,
  readResults,
  resultsToExtend,
  writeResults,
} from './results.js'
import { unlessFailed } from './rounds.js'
import { oneWorker } from './server-adapter.js'
import { formatTables } from './tables.js'
import { type Workload, workloads } from './workloads.js'

async function measure(workload: Workload, options: Options, folder: string): Promise<Entries> {
  const entries: Entries = {}
  const measuredAt = new Date().toISOString()
  const addEntry = (name: string, title: string): Entry => {
    entries[name] = { title, measuredAt, rounds: [] }
    return entries[name]
  }
  const participants: Participant[] = []
  for (const adapter of workload.adapters.filter(({ name }) => options.servers.includes(name))) {
    const entry = addEntry(adapter.name, adapter.name)
    const tuning = adapter.tunings?.[workload.profile]
    if (tuning) entry.tuning = { ...tuning, ...options.tuning }
    await unlessFailed(entry, async () => {
      entry.title = await adapter.install()
    })
    participants.push({ adapter, entry, tuning: entry.tuning ?? oneWorker })
  }
  if (participants.length === 0) return entries
  const { rounds, seconds } = options
  const fixture = await workload.fixture(folder)
  await workload.measure({ fixture, participants, addEntry, rounds, seconds, folder })
  return entries
}

async function measureAll(options: Options): Promise<void> {
  const adapters = options.workloads.flatMap((workload) => workload.adapters)
  if (!adapters.some(({ name }) => options.servers.includes(name))) {
    throw new Error('None of --servers takes part in the workloads of --only.')
  }
  const results = await resultsToExtend(options.files.results)
  const folder = await mkdtemp(join(tmpdir(), 'peers-'))
  process.on('exit', () => rmSync(folder, { recursive: true, force: true, maxRetries: 5 }))
  const done = new Map<Workload['measure'], Entries>()
  for (const workload of options.workloads) {
    console.error(`${workload.title}, at ${Math.round(process.uptime())} s`)
    const entries = done.get(workload.measure) ?? (await measure(workload, options, folder))
    done.set(workload.measure, entries)
    if (Object.keys(entries).length > 0)
      results.workloads[workload.name] = { ...results.workloads[workload.name], ...entries }
    // After each workload, so that a run that is cut short keeps what it has.
    await writeResults(options.files.results, results)
  }
}

// The servers have sessions of their own, so only the exit handlers can end them.
for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP'] as const)
  process.on(signal, () => process.exit(128 + constants.signals[signal]))

try {
  const options = readOptions()
  const { files } = options
  await mkdir(dirname(files.results), { recursive: true })
  if (!options.isReportOnly) await measureAll(options)
  const results = await readResults(files.results)
  await writeFile(files.tables, formatTables(results, workloads))
  await writeFile(files.chart, drawChart(results, workloads))
  console.log(formatTables(results, options.workloads))
} catch (error) {
  console.error(`error: ${messageOf(error)}`)
  process.exitCode = 1
}
