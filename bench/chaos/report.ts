import { printHeader } from '../report.js'
import { faults as allFaults } from './faults.js'
import { type Outcome, outcomes } from './outcomes.js'
import type { Results } from './run.js'

const maxShownViolations = 20

export function total(counts: ReadonlyMap<unknown, number>): number {
  return [...counts.values()].reduce((sum, count) => sum + count, 0)
}

export function printReport({ callLog, faults, operator, disk }: Results): void {
  printTable('Requests', [
    ...Object.entries(outcomes).map(
      ([outcome, label]) => [label, callLog.outcomes.get(outcome as Outcome) ?? 0] as const,
    ),
    ['All', callLog.calls],
  ])
  const kinds = new Set(allFaults.map(({ kind }) => kind))
  printTable('Faults', [
    ...[...kinds].map((kind) => [kind, faults.get(kind) ?? 0] as const),
    ['All', total(faults)],
  ])
  const jobs = [...callLog.jobs.values()]
  printTable('Jobs, among the requests', [
    ['Accepted with 202', jobs.filter(({ call }) => call.mode === 'async').length],
    ['With an Idempotency-Key', jobs.filter(({ call }) => call.mode === 'keyed').length],
    ['Succeeded', jobs.filter(({ result }) => result !== undefined).length],
    ['Calls repeated after a fault', callLog.retries],
  ])
  printTable('Management calls', [
    ['Acknowledged', operator.counts.acknowledged],
    ['Bad, and refused', operator.counts.rejected],
    ['Refused with 507 on a full disk', operator.counts.noRoom],
    ['Cut short by a restart', operator.counts.cutShort],
  ])
  if (disk.mountError !== undefined) {
    console.log(`\nThe disk was never full: it takes root to mount a tmpfs (${disk.mountError}).`)
  }
  console.log(`\nViolations: ${callLog.violations.length}`)
  for (const violation of callLog.violations.slice(0, maxShownViolations)) {
    console.log(`- ${violation}`)
  }
}

function printTable(title: string, rows: readonly (readonly [string, number])[]): void {
  printHeader(title, 'Count')
  for (const [label, count] of rows) console.log(`| ${label} | ${count.toLocaleString('en')} |`)
}
