// A version's workers, and the form that scales them.

import { useState } from 'preact/hooks'
import type { WorkerRange } from '../../../../base/core/model-settings.js'
import { manage, path, type Version, type Worker } from '../api.js'
import { ActionForm, NumberField } from '../components/forms.js'
import { Badge, Card, ErrorNotice, Facts } from '../components/layout.js'
import { type Column, numberColumn, Table } from '../components/table.js'
import { formatBytes, formatMoment, formatMs, noValue } from '../format.js'
import { refresh } from '../polling.js'

const columns: Column<Worker>[] = [
  { title: 'Worker', cell: ({ id }) => id },
  { title: 'State', cell: ({ state }) => <Badge state={state} /> },
  {
    title: 'Device',
    cell: ({ executionProvider = noValue, deviceId = '' }) => `${executionProvider} ${deviceId}`,
  },
  numberColumn('Threads', ({ threads }) => threads),
  numberColumn('Memory', ({ memoryUsage }) => formatBytes(memoryUsage)),
  numberColumn('Started', ({ startTime }) => formatMoment(startTime)),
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
            : 'No workers, so it rejects requests. Scale it to serve.'}
        </p>
      )}
      <ScaleForm route={path`/models/${modelName}`} version={modelVersion} range={version} />
    </Card>
  )
}

interface ScaleProps {
  /** Of a model or a workflow. */
  readonly route: string
  readonly version?: string
  readonly range: WorkerRange
}

export function ScaleForm({ route, version, range }: ScaleProps) {
  // The fields follow the server until one is edited.
  const [draft, setDraft] = useState<{ min: string; max: string } | undefined>(undefined)
  const { min, max } = draft ?? { min: String(range.minWorkers), max: String(range.maxWorkers) }

  async function scale(): Promise<string> {
    const query = path`?synchronous=true&min_worker=${Number(min)}&max_worker=${Number(max)}`
    const ofVersion = version === undefined ? '' : path`&model_version=${version}`
    const { status } = await manage<{ status: string }>('PUT', route + query + ofVersion)
    await refresh()
    setDraft((latest) => (latest === draft ? undefined : latest))
    return status
  }

  return (
    <ActionForm verb="Scale" work={scale}>
      <NumberField label="Min workers" value={min} onChange={(it) => setDraft({ min: it, max })} />
      <NumberField label="Max workers" value={max} onChange={(it) => setDraft({ min, max: it })} />
    </ActionForm>
  )
}
