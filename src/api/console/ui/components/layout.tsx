// The pieces that pages are laid out with: headings, cards, notices and badges.

import type { ComponentChildren } from 'preact'
import { useEffect, useErrorBoundary } from 'preact/hooks'
import { type ApiError, type Step, toApiError } from '../api.js'
import { formatMs } from '../format.js'
import { linkTo, type Section, sections } from '../navigation.js'
import type { Polled } from '../polling.js'

interface BoxProps {
  readonly title: string
  /** It stands beside the title. */
  readonly aside?: ComponentChildren
  readonly children: ComponentChildren
}

export function Page({ title, parent, aside, children }: BoxProps & { parent?: Section }) {
  useEffect(() => {
    document.title = `${title} · ortserve`
  }, [title])
  return (
    <>
      <div class="heading">
        <div>
          {parent && <a href={linkTo(parent)}>All {sections[parent].toLowerCase()}</a>}
          <h1>{title}</h1>
        </div>
        {aside}
      </div>
      {children}
    </>
  )
}

export function Card({ title, aside, children }: BoxProps) {
  return (
    <section class="card" aria-label={title} tabIndex={-1}>
      <div class="heading">
        <h2>{title}</h2>
        {aside}
      </div>
      {children}
    </section>
  )
}

/** Leaves out the facts that have no value. */
export function Facts({ facts }: { facts: Readonly<Record<string, ComponentChildren>> }) {
  return (
    <dl class="facts">
      {Object.entries(facts)
        .filter(([, value]) => value)
        .map(([name, value]) => (
          <div key={name}>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </div>
        ))}
    </dl>
  )
}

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
      {/* The app itself says so if the server does not respond. */}
      {error?.code !== 'UNREACHABLE' && <ErrorNotice error={error} />}
      {value === undefined ? (
        (error === undefined || error.code === 'UNREACHABLE') && <p class="muted">Loading…</p>
      ) : (
        // What has been unloaded must not look alive, but it may be back after a restart.
        <div class="page" hidden={isNotFound(error)}>
          {children(value)}
        </div>
      )}
    </>
  )
}

function isNotFound(error: ApiError | undefined): boolean {
  const codes = [
    'MODEL_NOT_FOUND',
    'VERSION_NOT_FOUND',
    'WORKFLOW_NOT_FOUND',
    'DEPLOYMENT_NOT_FOUND',
  ]
  return codes.includes(error?.code ?? '')
}

/** Without it, one response of an unexpected shape would stop every page until a reload. */
export function Contained({ children }: { children: ComponentChildren }) {
  const [error] = useErrorBoundary()
  if (error === undefined) return <>{children}</>
  const message = 'The console cannot show this page. Check its address, or reload it.'
  return <ErrorNotice error={{ message, detail: toApiError(error).message }} />
}

const tones = {
  good: ['succeeded', 'deployed', 'idle', 'passed', 'live'],
  busy: ['running', 'busy', 'loading'],
  bad: ['failed', 'stuck', 'offline'],
}

function toneOf(state: string): string {
  return Object.entries(tones).find(([, states]) => states.includes(state))?.[0] ?? 'plain'
}

export function Badge({ state }: { state: string }) {
  return <span class={`badge ${toneOf(state)}`}>{state}</span>
}

/** A bar with a piece for each of a job's nodes or a deployment's stages. */
export function Progress({ steps }: { steps: readonly Step[] }) {
  const named = (...states: string[]): string[] =>
    steps.filter(({ state }) => states.includes(state)).map(({ name }) => name)
  const words = [
    `${named('succeeded', 'skipped').length} of ${steps.length}`,
    ...named('running').map((name) => `${name} is running`),
    ...named('failed').map((name) => `${name} failed`),
  ]
  return (
    <div class="progress">
      <div aria-hidden="true">
        {steps.map(({ name, state, durationMs }) => (
          <span
            key={name}
            class={`${toneOf(state)} ${state}`}
            title={`${name}: ${state}, ${formatMs(durationMs)}`}
          />
        ))}
      </div>
      <small>{words.join(' · ')}</small>
    </div>
  )
}
