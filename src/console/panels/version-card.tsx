import type { Version, Worker } from '../api/answers.js'
import { path } from '../api/client.js'
import { formatBytes, formatMoment, formatMs, noValue } from '../format.js'
import { Badge } from '../parts/badge.js'
import { Card, Facts } from '../parts/frames.js'
import { ErrorNotice } from '../parts/notices.js'
import { type Column, Table } from '../parts/table.js'
import { ScaleForm } from './scale-form.js'

const columns: Column<Worker>[] = [
  { title: 'Worker', cell: ({ id }) => id },
  { title: 'State', cell: ({ state }) => <Badge state={state} /> },
  {
    title: 'Device',
    cell: ({ executionProvider = noValue, deviceId = '' }) => `${executionProvider} ${deviceId}`,
  },
  { title: 'Threads', kind: 'figure', cell: ({ threads }) => threads },
  { title: 'Memory', kind: 'figure', cell: ({ memoryUsage }) => formatBytes(memoryUsage) },
  { title: 'Started', kind: 'figure', cell: ({ startTime }) => formatMoment(startTime) },
]

export function VersionCard({ version }: { version: Version }) {
  const { modelName, modelVersion, workers, maxWorkers, batchSize, maxBatchDelay, fault } = version
  const delay = maxBatchDelay > 0 ? `, within ${formatMs(maxBatchDelay)}` : ''
  return (
    <Card title={`Version ${modelVersion}`}>
      <Facts
        facts={{
          Source: version.modelUrl,
          Handler: version.handler,
          Batches: batchSize > 1 ? `Up to ${batchSize}${delay}` : 'Off',
          Isolation: version.isolation,
        }}
      />
      {fault && <ErrorNotice error={{ message: 'A worker cannot start.', detail: fault }} />}
      {workers.length > 0 ? (
        <Table label="Workers" columns={columns} rows={workers} keyOf={({ id }) => id} />
      ) : (
        <p class="muted">
          {maxWorkers > 0
            ? 'No workers. One starts with the next request.'
            : 'No workers, so it refuses requests. Scale it to serve.'}
        </p>
      )}
      <ScaleForm route={path`/models/${modelName}`} version={modelVersion} range={version} />
    </Card>
  )
}
