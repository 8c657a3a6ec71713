import { median, summary } from '../report.js'
import { decimalsFor, formatFigure, headings, ranked } from './ranking.js'
import { type Entries, type Entry, type Results, valuesOf } from './results.js'
import type { Tuning } from './server-adapter.js'
import type { Target } from './targets.js'
import type { Workload } from './workloads.js'

/** Markdown: the targets, and then a table for each workload. */
export function formatTables(
  { machine, workloads: all }: Results,
  workloads: readonly Workload[],
): string {
  const measured = workloads.flatMap((workload) => {
    const entries = all[workload.name]
    return entries ? [{ workload, entries }] : []
  })
  const targetRows = measured.flatMap(({ workload, entries }) =>
    workload.targets.map((target, position) => [
      position === 0 ? workload.title : '',
      ...targetRow(target, entries),
    ]),
  )
  const blocks = [
    `${machine.cores} cores of ${machine.cpu}, ${machine.gigabytes} GB, Node ${machine.node}, ` +
      `ONNX Runtime ${machine.onnxruntime}. Each figure is a median, with the range of the rounds.`,
    table(['Workload', 'Measure', 'Target', 'Measured', 'Met'], targetRows),
    ...measured.flatMap(({ workload, entries }) => section(workload, entries)),
  ]
  return `${blocks.join('\n\n')}\n`
}

function targetRow(
  { description, measure, min, under, format = formatFigure }: Target,
  entries: Entries,
): string[] {
  const { value, against } = measure(entries)
  const goal = min ? `${min} or more` : under ? `under ${under}` : 'none'
  if (Number.isNaN(value)) return [description, goal, 'not measured', '']
  const isMet = value >= (min ?? 0) && value < (under ?? Number.POSITIVE_INFINITY)
  const shown = `${format(value)}${against ? ` (${against})` : ''}`
  return [description, goal, shown, goal === 'none' ? '' : isMet ? 'yes' : '**no**']
}

function section({ title, note, metrics, accuracy }: Workload, entries: Entries): string[] {
  const all = ranked(entries, metrics[0]).map(([, entry]) => entry)
  const rows = all.map((entry) => [
    entry.title,
    ...metrics.map((metric) => {
      const values = valuesOf(entry, metric)
      return values.length === 0 ? '' : summary(values, decimalsFor(median(values)))
    }),
    ...(accuracy ? [entry.accuracy === undefined ? '' : accuracy.format(entry.accuracy)] : []),
    entry.tuning ? describeTuning(entry.tuning) : 'defaults',
  ])
  const notes = [
    describeLoad(entries),
    note,
    new Set(all.map((it) => it.measuredAt)).size > 1 && 'These rows come from more than one run.',
    ...all.map(describeFailures),
  ]
  const header = [
    'Server',
    ...metrics.map((metric) => headings[metric]),
    ...(accuracy ? [accuracy.heading] : []),
    'Tuning',
  ]
  return [`### ${title}`, notes.filter(Boolean).join(' '), table(header, rows)]
}

function describeFailures(entry: Entry): string {
  if (entry.failure !== undefined) return `${entry.title} failed: ${entry.failure}`
  const failed = valuesOf(entry, 'failed').reduce((sum, count) => sum + count, 0)
  return failed > 0 ? `${entry.title} failed ${failed} of its requests, which are not counted.` : ''
}

function describeLoad(entries: Entries): string {
  const entry = Object.values(entries).find(({ failure }) => failure === undefined)
  const rounds = `Rounds: ${entry?.rounds.length ?? 0}.`
  const { clients, seconds, arrivalRate } = entry?.load ?? {}
  if (clients === undefined) return rounds
  const open = arrivalRate ? ` p50 and p99 are at ${arrivalRate} arrivals a second.` : ''
  return `${rounds} Closed loop: ${seconds} s with ${clients} ${clients === 1 ? 'client' : 'clients'}.${open}`
}

function describeTuning({
  workers,
  threads,
  batchSize,
  delayMs,
  frontEnds = 1,
  engine,
}: Tuning): string {
  return [
    engine,
    `${workers} x ${threads} ${threads === 1 ? 'thread' : 'threads'}`,
    batchSize > 1 && `batch ${batchSize}`,
    batchSize > 1 && delayMs > 0 && `delay ${delayMs} ms`,
    frontEnds > 1 && `${frontEnds} front ends`,
  ]
    .filter(Boolean)
    .join(', ')
}

function table(header: readonly string[], rows: readonly (readonly string[])[]): string {
  const line = (cells: readonly string[]): string => `| ${cells.join(' | ')} |`
  return [line(header), `${'|---'.repeat(header.length)}|`, ...rows.map(line)].join('\n')
}
