import type { Step } from '../api/answers.js'
import { formatMs } from '../format.js'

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
