import type { Level } from '../api/answers.js'
import { formatMs, formatNumber } from '../format.js'
import { Chart } from '../parts/chart.js'
import { type Column, figure, Table } from '../parts/table.js'

const columns: Column<Level>[] = [
  figure('Concurrency', ({ concurrency }) => concurrency),
  figure('Requests/s', ({ throughput }) => formatNumber(throughput)),
  figure('Failed', ({ failed }) => formatNumber(failed)),
  ...(['p50', 'p90', 'p99'] as const).map((it) =>
    figure<Level>(it, ({ latencyMs }) => formatMs(latencyMs[it])),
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
      <Table label="Levels" columns={columns} rows={levels} />
    </>
  )
}
