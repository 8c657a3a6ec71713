import type { Cancel } from '../core/clock.js'
import type { Job } from './job-store.js'

/** Brings stored jobs to this server's runner. */
export interface Feed {
  /** The jobs that have not started, and the bodies of all that count against `waiting_jobs_size`. */
  readonly total: { readonly jobs: number; readonly bytes: number }
  /** This server's part of the jobs that its runner does not have yet. */
  readonly share: number
  /** Reads what was left unfinished, before any job is `stored`. The result starts it. */
  prepare(): Promise<() => void>
  stored(job: Job): void
  finished(job: Job): void
  /** Calls back if the job is finished somewhere else. */
  watch(id: string, onFinished: () => void): Cancel
  /** Takes no more jobs, and once `idle` resolves, hands back those that it has. */
  stop(idle: Promise<void>): Promise<void>
}
