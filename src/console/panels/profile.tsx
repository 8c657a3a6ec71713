import type { Level } from '../api/answers.js'
import { formatMs, formatNumber } from '../format.js'
import { Chart } from '../parts/chart.js'
import { type Column, Table } from '../parts/table.js'

const columns: Column<Level>[] = [
  { title: 'Concurrency', kind: 'figure', cell: ({ concurrency }) => concurrency },
  { title: 'Requests/s', kind: 'figure', cell: ({ throughput }) => formatNumber(throughput) },
  { title: 'Failed', kind: 'figure', cell: ({ failed }) => formatNumber(failed) },
  ...(['p50', 'p90', 'p99'] as const).map(
    (title): Column<Level> => ({
      title,
      kind: 'figure',
      cell: ({ latencyMs }) => formatMs(latencyMs[title]),
    }),
  ),
]

export function Profile({ levels }: { levels: readonly Level[] }) {
  const xs = levels.map(({ concurrency }) => concurrency)
  const latencies = (name: 'p50' | 'p99') => levels.map(({ latencyMs }) => latencyMs[name] ?? null)
  return (
    <>
      <div class="charts">
        <Chart
          title="Requests a second, by concurrency"
          isStepped
          xs={xs}
          lines={[{ name: 'answered', colour: 'first', values: levels.map((it) => it.throughput) }]}
        />
        <Chart
          title="Latency in ms, by concurrency"
          isStepped
          xs={xs}
          lines={[
            { name: 'p50', colour: 'first', values: latencies('p50') },
            { name: 'p99', colour: 'second', values: latencies('p99') },
          ]}
        />
      </div>
      <Table label="Levels" columns={columns} rows={levels} keyOf={(it) => levels.indexOf(it)} />
    </>
  )
}
