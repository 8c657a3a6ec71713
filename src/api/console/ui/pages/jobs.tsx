// The list of jobs.

import { useState } from 'preact/hooks'
import { get, type Job, manage, path } from '../api.js'
import { ChoiceField, Outcome, useAction } from '../components/forms.js'
import { Badge, Empty, Loaded, Page, Progress } from '../components/layout.js'
import { type Column, numberColumn, Table } from '../components/table.js'
import { formatMoment, formatMs, noValue } from '../format.js'
import { linkTo } from '../navigation.js'
import { refresh, usePoll } from '../polling.js'

const statuses = ['queued', 'running', 'succeeded', 'failed', 'cancelled']
const limit = 100

const columns: Column<Job>[] = [
  { title: 'Job', kind: 'wide', cell: ({ shortId }) => <code>{shortId}</code> },
  {
    title: 'For',
    cell: ({ workflow, model = '', version }) =>
      workflow === undefined ? (
        <a href={linkTo('models', model)}>{[model, version].join(' ').trim()}</a>
      ) : (
        <a href={linkTo('workflows', workflow)}>{workflow}</a>
      ),
  },
  { title: 'Status', cell: ({ status }) => <Badge state={status} /> },
  {
    title: 'Nodes',
    cell: ({ nodes }) => (nodes.length > 0 ? <Progress steps={nodes} /> : noValue),
  },
  numberColumn('Accepted', ({ createdAt }) => formatMoment(createdAt)),
  numberColumn('Took', ({ createdAt, finishedAt }) =>
    finishedAt ? formatMs(Date.parse(finishedAt) - Date.parse(createdAt)) : noValue,
  ),
]

export function JobsPage() {
  const [status, setStatus] = useState('')
  const route = path`/jobs?limit=${limit}` + (status && path`&status=${status}`)
  const polled = usePoll(() => get<{ jobs: Job[] }>(route), route)
  const action = useAction()

  async function cancel(shortId: string): Promise<string> {
    // A poll can move another job's button under the pointer.
    if (!confirm(`Cancel job ${shortId}? This cannot be undone.`)) return ''
    const job = await manage<Job>('PUT', path`/jobs/${shortId}/cancel`)
    await refresh()
    return `Job ${shortId} ${job.status === 'cancelled' ? 'is cancelled' : 'had already finished'}.`
  }

  const cancelling: Column<Job> = {
    title: 'Action',
    kind: 'action',
    cell: ({ shortId, finishedAt }) =>
      finishedAt === undefined && (
        <button
          type="button"
          aria-label={`Cancel job ${shortId}`}
          onClick={() => action.run(() => cancel(shortId))}
        >
          Cancel
        </button>
      ),
  }
  const filter = (
    <ChoiceField label="Status" none="Any" choices={statuses} value={status} onChange={setStatus} />
  )
  return (
    <Page title="Jobs" aside={filter}>
      <Loaded polled={polled}>
        {({ jobs }) =>
          jobs.length > 0 ? (
            <>
              <Table
                label="Jobs"
                columns={[...columns, cancelling]}
                rows={jobs}
                keyOf={(it) => it.shortId}
              />
              {jobs.length === limit && (
                <p class="muted">
                  These are the newest {limit}.{!status && ' Choose a status to see others.'}
                </p>
              )}
            </>
          ) : (
            <NoJobs status={status} />
          )
        }
      </Loaded>
      <div class="toast">
        <Outcome action={action} />
      </div>
    </Page>
  )
}

function NoJobs({ status }: { status: string }) {
  return status ? (
    <Empty title={`No ${status} jobs`}>
      <p>Choose another status to see the rest.</p>
    </Empty>
  ) : (
    <Empty title="No jobs yet">
      <p>A job is a request that outlives its connection. Add this header to a prediction:</p>
      <pre>Prefer: respond-async</pre>
    </Empty>
  )
}
