import type { Curve, Level } from '../../../base/measure/curve.js'

const barWidth = 24
const heads = [
  'Concurrency',
  'Requests',
  'Failed',
  'Per second',
  'Mean ms',
  'p50 ms',
  'p90 ms',
  'p99 ms',
]

/** A table, and a chart in plain characters, which any terminal and log can show. */
export function showCurve({ levels, withinBudget }: Curve): string {
  const rows = levels.map(
    ({ concurrency, requests, failed, throughput, latencyMs: { mean, p50, p90, p99 } }) => [
      ...[concurrency, requests, failed].map(String),
      ...[throughput, mean, p50, p90, p99].map(figure),
    ],
  )
  const widths = heads.map((head, column) =>
    Math.max(head.length, ...rows.map((row) => row[column]?.length ?? 0)),
  )
  const table = [heads, ...rows].map((row) =>
    row.map((cell, column) => cell.padStart(widths[column] ?? 0)).join('  '),
  )
  const rates = bars(levels, (level) => level.throughput)
  const times = bars(levels, (level) => level.latencyMs.p90)
  const line = (first: unknown, left = '', right = ''): string =>
    `${String(first).padStart(widths[0] ?? 0)}  ${left.padEnd(barWidth + 9)}${right}`
  const chart = [
    line('', 'Per second', 'p90 ms'),
    ...levels.map((it, at) => line(it.concurrency, rates[at], times[at])),
  ]
  const lines = [...table, '', ...chart]
  if (withinBudget !== undefined) {
    const { budgetMs, concurrency, throughput } = withinBudget
    lines.push(
      '',
      concurrency === null
        ? `No level had a p90 within ${budgetMs} ms and no failure.`
        : `With a p90 within ${budgetMs} ms: ${figure(throughput)} a second, at concurrency ${concurrency}.`,
    )
  }
  return lines.join('\n')
}

function bars(levels: readonly Level[], pick: (level: Level) => number | null): string[] {
  const values = levels.map(pick)
  const most = Math.max(...values.map((value) => value ?? 0)) || 1
  return values.map((value) =>
    `${'#'.repeat(Math.ceil(((value ?? 0) / most) * barWidth))} ${figure(value)}`.trim(),
  )
}

function figure(value: number | null): string {
  return value === null ? '-' : value.toFixed(value < 10 ? 2 : value < 1000 ? 1 : 0)
}
