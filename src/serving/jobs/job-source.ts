import type { Lease } from '../../base/core/servable.js'
import { type Backlog, type Job, requeued, targetKey } from '../../storage/job-store.js'
import type { JobRunner } from './job-runner.js'
import type { JobsOptions } from './jobs.js'

/** Brings stored jobs to this server's runner. */
export interface JobSource {
  /** By `targetKey`. With replicas, only the jobs that none has claimed. */
  readonly backlogs: ReadonlyMap<string, Backlog>
  /** The jobs that have not started. */
  readonly waiting: number
  /** Reads what was left unfinished, before any job is `stored`. The result starts it. */
  prepare(): Promise<() => void>
  stored(job: Job): void
  /** Takes no more jobs, and resolves after `idle`. */
  stop(idle: Promise<void>): Promise<void>
  finished?(job: Job): void
}

/** For a server that runs alone: every job is its own. */
export class LocalJobSource implements JobSource {
  readonly backlogs = new Map<string, Backlog>()
  /** Until the jobs are resumed, so that a target which is unregistered meanwhile waits for them. */
  #held: (Lease | undefined)[] = []

  constructor(
    private readonly options: JobsOptions,
    private readonly runner: JobRunner,
  ) {}

  get waiting(): number {
    return this.runner.waiting
  }

  async prepare(): Promise<() => void> {
    const store = await this.options.stores.openIfPresent()
    const unfinished = await Promise.all(
      ((await store?.unfinished()) ?? []).map(async (job) => {
        this.#count(job, 1)
        if (job.status !== 'running') return job
        const progress = { ...requeued(job.nodes), interruptions: job.interruptions + 1 }
        // On a full disk the server must still start, so that responses can be fetched.
        await store?.update(job.id, progress).catch(() => {})
        return { ...job, ...progress }
      }),
    )
    this.#held = [...this.backlogs.values()].map(({ target }) => this.options.find(target))
    return () => {
      if (unfinished.length > 0)
        this.options.logger.info(`Resuming the unfinished jobs: ${unfinished.length}.`)
      for (const job of unfinished) this.runner.add(job)
      void this.stop()
    }
  }

  async stop(idle?: Promise<void>): Promise<void> {
    for (const lease of this.#held.splice(0)) lease?.release()
    await idle
  }

  stored(job: Job): void {
    this.#count(job, 1)
    this.runner.add(job)
  }

  finished(job: Job): void {
    this.#count(job, -1)
  }

  #count(job: Job, change: 1 | -1): void {
    const { target } = job
    const { jobs = 0, bytes = 0 } = this.backlogs.get(targetKey(target)) ?? {}
    const backlog = { target, jobs: jobs + change, bytes: bytes + change * job.bytes }
    if (backlog.jobs === 0) this.backlogs.delete(targetKey(target))
    else this.backlogs.set(targetKey(target), backlog)
  }
}
