import { rmSync } from 'node:fs'
import { mkdir, mkdtemp, writeFile } from 'node:fs/promises'
import { constants, tmpdir } from 'node:os'
import { dirname, join } from 'node:path'
import { messageOf } from '../../src/base/core/errors.js'
import { drawChart } from './chart.js'
import { oneWorker } from './contender.js'
import { type Options, readOptions } from './options.js'
import { type Entries, type Entry, readResults, resultsToExtend, writeResults } from './results.js'
import { unlessFailed } from './rounds.js'
import { formatTables } from './tables.js'
import type { Entrant } from './trial.js'
import { type Work, works } from './works.js'

async function measure(work: Work, options: Options, folder: string): Promise<Entries> {
  const entries: Entries = {}
  const measuredAt = new Date().toISOString()
  const addEntry = (name: string, title: string): Entry => {
    entries[name] = { title, measuredAt, rounds: [] }
    return entries[name]
  }
  const entrants: Entrant[] = []
  for (const contender of work.contenders.filter(({ name }) => options.servers.includes(name))) {
    const entry = addEntry(contender.name, contender.name)
    const tuning = contender.tunings?.[work.profile]
    if (tuning) entry.tuning = { ...tuning, ...options.tuning }
    await unlessFailed(entry, async () => {
      entry.title = await contender.install()
    })
    entrants.push({ contender, entry, tuning: entry.tuning ?? oneWorker })
  }
  if (entrants.length === 0) return entries
  const { rounds, seconds } = options
  const subject = await work.subject(folder)
  await work.measure({ subject, entrants, addEntry, rounds, seconds, folder })
  return entries
}

async function measureAll(options: Options): Promise<void> {
  const contenders = options.works.flatMap((work) => work.contenders)
  if (!contenders.some(({ name }) => options.servers.includes(name))) {
    throw new Error('None of --servers takes part in the works of --only.')
  }
  const results = await resultsToExtend(options.files.results)
  const folder = await mkdtemp(join(tmpdir(), 'peers-'))
  process.on('exit', () => rmSync(folder, { recursive: true, force: true, maxRetries: 5 }))
  const done = new Map<Work['measure'], Entries>()
  for (const work of options.works) {
    console.error(`${work.title}, at ${Math.round(process.uptime())} s`)
    const entries = done.get(work.measure) ?? (await measure(work, options, folder))
    done.set(work.measure, entries)
    if (Object.keys(entries).length > 0)
      results.works[work.name] = { ...results.works[work.name], ...entries }
    // After each work, so that a run that is cut short keeps what it has.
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
  await writeFile(files.tables, formatTables(results, works))
  await writeFile(files.chart, drawChart(results, works))
  console.log(formatTables(results, options.works))
} catch (error) {
  console.error(`error: ${messageOf(error)}`)
  process.exitCode = 1
}
