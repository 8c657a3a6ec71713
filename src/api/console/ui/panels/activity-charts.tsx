// Rates, latencies and queues, as charts and as columns.

import type { Activity } from '../activity.js'
import { Chart, type Line } from '../components/chart.js'
import { type Column, numberColumn } from '../components/table.js'
import { formatMs, formatNumber } from '../format.js'

interface ChartsProps {
  readonly activity: readonly Activity[]
  /** A workflow has no queue and no batches of its own. */
  readonly isWorkflow?: boolean
}

export function ActivityCharts({ activity, isWorkflow }: ChartsProps) {
  const xs = activity.map(({ at }) => at / 1000)
  const line = (name: string, colour: Line['colour'], key: keyof Activity): Line => ({
    name,
    colour,
    values: activity.map((it) => it[key] ?? null),
  })
  const running = line('running', isWorkflow ? 'first' : 'second', 'running')
  return (
    <div class={isWorkflow ? 'charts three' : 'charts'}>
      <Chart
        title={isWorkflow ? 'Runs a second' : 'Requests a second'}
        xs={xs}
        lines={[line('all', 'first', 'rate'), line('errors', 'bad', 'errorRate')]}
      />
      <Chart
        title="Latency, ms"
        xs={xs}
        lines={[line('p50', 'first', 'p50Ms'), line('p99', 'second', 'p99Ms')]}
      />
      {isWorkflow ? (
        <Chart title="Runs in progress" xs={xs} lines={[running]} />
      ) : (
        <>
          <Chart title="Queue" xs={xs} lines={[line('waiting', 'first', 'queued'), running]} />
          <Chart title="Batch size" xs={xs} lines={[line('mean', 'first', 'batchSize')]} />
        </>
      )}
    </div>
  )
}

/** For a list whose rows each have their latest activity. */
export function activityColumns(noun: string): Column<{ now: Activity | undefined }>[] {
  return [
    numberColumn(`${noun}/s`, ({ now }) => formatNumber(now?.rate)),
    numberColumn('Errors/s', ({ now }) => (
      <span class={now?.errorRate ? 'alarm' : ''}>{formatNumber(now?.errorRate)}</span>
    )),
    numberColumn('p50', ({ now }) => formatMs(now?.p50Ms)),
    numberColumn('p99', ({ now }) => formatMs(now?.p99Ms)),
  ]
}
