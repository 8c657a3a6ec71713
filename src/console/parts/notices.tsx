import type { ComponentChildren } from 'preact'
import { useErrorBoundary } from 'preact/hooks'
import { type ApiError, toApiError } from '../api/client.js'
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
  return (
    <>
      {/* The frame says so if the server does not answer. */}
      {!error?.isUnanswered && <ErrorNotice error={error} />}
      {value === undefined ? (
        (error?.isUnanswered ?? true) && <p class="muted">Loading…</p>
      ) : (
        // What has been unloaded must not look alive, but it may be back after a restart.
        <div class="page" hidden={error?.status === 404}>
          {children(value)}
        </div>
      )}
    </>
  )
}

/** Without it, one answer of an unexpected shape would stop every page until a reload. */
export function Contained({ children }: { children: ComponentChildren }) {
  const [error] = useErrorBoundary()
  if (error === undefined) return <>{children}</>
  const message = 'The console cannot show this page. Check its address, or reload it.'
  return <ErrorNotice error={{ message, detail: toApiError(error).message }} />
}
