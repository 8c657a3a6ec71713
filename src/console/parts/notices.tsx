import type { ComponentChildren } from 'preact'
import type { ApiError } from '../api/client.js'
import type { Polled } from '../live/use-poll.js'

type Failure = Pick<ApiError, 'message' | 'detail' | 'status'>

export function ErrorNotice({ error }: { error: Failure | undefined }) {
  if (error === undefined) return null
  return (
    <div class="notice" role="alert">
      <strong>
        {error.status !== undefined && `${error.status} · `}
        {error.message}
      </strong>
      {error.detail && <p>{error.detail}</p>}
    </div>
  )
}

export function Empty({ title, children }: { title: string; children: ComponentChildren }) {
  return (
    <div class="empty">
      <strong>{title}</strong>
      {children}
    </div>
  )
}

interface LoadedProps<Value> {
  readonly polled: Polled<Value>
  readonly children: (value: Value) => ComponentChildren
}

/** What was last read stays under an error, so that a short outage loses no form. */
export function Loaded<Value>({ polled: { value, error }, children }: LoadedProps<Value>) {
  // The frame says so if the server does not answer.
  const shown = value !== undefined && error?.status === undefined ? undefined : error
  return (
    <>
      <ErrorNotice error={shown} />
      {value === undefined ? !error && <p class="muted">Loading…</p> : children(value)}
    </>
  )
}
