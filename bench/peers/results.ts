// The results file. Every table and the chart are made from it alone.
import { existsSync } from 'node:fs'
import { readFile, writeFile } from 'node:fs/promises'
import { cpus, totalmem } from 'node:os'
import { isDeepStrictEqual } from 'node:util'
import { type BenchOptions, median } from '../report.js'
import type { Fixture } from './fixtures.js'
import { pinnedVersion } from './install.js'
import { cores, type ServerAdapter, type Tuning } from './server-adapter.js'

const formatVersion = 2

/** Responses a second, milliseconds, or megabytes. */
export type Metric = 'rate' | 'p50' | 'p99' | 'cpuMs' | 'mainThreadMs' | 'startMs' | 'megabytes'
/** One round's, with the number of requests that failed in it. */
export type RoundMetrics = Partial<Record<Metric | 'failed', number>>

/** One server at one workload. */
export interface Entry {
  title: string
  /** Entries with the same time were measured in turn with each other. */
  measuredAt: string
  tuning?: Tuning
  /** The closed loop's clients and seconds, and the fixed rate. */
  load?: Readonly<Record<string, number>>
  /** Against PyTorch in float32: the lowest cosine, or the share with the same top class. */
  accuracy?: number
  rounds: RoundMetrics[]
  failure?: string
}

export type Entries = Record<string, Entry>

export interface Results {
  readonly version: number
  readonly machine: Readonly<Record<'cpu' | 'node' | 'onnxruntime', string>> &
    Readonly<Record<'cores' | 'gigabytes', number>>
  readonly workloads: Record<string, Entries>
}

export async function readResults(path: string): Promise<Results> {
  const results: Results = JSON.parse(await readFile(path, 'utf8'))
  if (results.version !== formatVersion)
    throw new Error(`${path} is of version ${results.version}, not ${formatVersion}.`)
  return results
}

/** The file's results to add to, unless they are another machine's. */
export async function resultsToExtend(path: string): Promise<Results> {
  const machine = {
    cpu: cpus()[0]?.model ?? 'unknown',
    cores,
    gigabytes: Math.round(totalmem() / 2 ** 30),
    node: process.version,
    onnxruntime: await pinnedVersion('shared', 'onnxruntime'),
  }
  const earlier = existsSync(path) ? await readResults(path) : undefined
  if (earlier && isDeepStrictEqual(earlier.machine, machine)) return earlier
  if (earlier) console.error(`The results in ${path} are another machine's, and will be replaced.`)
  return { version: formatVersion, machine, workloads: {} }
}

export async function writeResults(path: string, results: Results): Promise<void> {
  const rounded = (_key: string, value: unknown): unknown =>
    typeof value === 'number' && !Number.isInteger(value) ? Number(value.toPrecision(5)) : value
  await writeFile(path, `${JSON.stringify(results, rounded, 2)}\n`)
}

export function valuesOf(entry: Entry | undefined, metric: keyof RoundMetrics): number[] {
  return entry?.rounds.flatMap((figures) => figures[metric] ?? []) ?? []
}

/** NaN if it was not measured. */
export function medianOf(entry: Entry | undefined, metric: Metric): number {
  const values = valuesOf(entry, metric)
  return values.length > 0 ? median(values) : Number.NaN
}

/** One workload, about to be measured. */
export interface BenchRun extends BenchOptions {
  readonly fixture: Fixture
  readonly participants: readonly Participant[]
  /** Adds a row to the results for something that is not a server. */
  addEntry(name: string, title: string): Entry
}

export interface Participant {
  readonly adapter: ServerAdapter
  readonly tuning: Tuning
  readonly entry: Entry
}
