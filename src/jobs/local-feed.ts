import type { Cancel } from '../core/clock.js'
import type { Logger } from '../core/logger.js'
import type { StoreAccess } from '../state/store-access.js'
import type { Feed } from './feed.js'
import type { JobRunner } from './job-runner.js'
import { type Job, type JobStore, requeued } from './job-store.js'

/** For a server that runs alone: every job is its own. */
export class LocalFeed implements Feed {
  readonly share = 0
  #bytes = 0

  constructor(
    private readonly stores: StoreAccess<JobStore>,
    private readonly runner: JobRunner,
    private readonly logger: Logger,
  ) {}

  get total(): Feed['total'] {
    return { jobs: this.runner.waiting, bytes: this.#bytes }
  }

  async prepare(): Promise<() => void> {
    const store = await this.stores.openIfPresent()
    const unfinished = await Promise.all(
      ((await store?.unfinished()) ?? []).map(async (job) => {
        this.#bytes += job.bytes
        if (job.status !== 'running') return job
        const progress = { ...requeued(job.nodes), interruptions: job.interruptions + 1 }
        // On a full disk the server must still start, so that answers can be fetched.
        await store?.update(job.id, progress).catch(() => {})
        return { ...job, ...progress }
      }),
    )
    return () => {
      if (unfinished.length > 0)
        this.logger.info(`Resuming the unfinished jobs: ${unfinished.length}.`)
      for (const job of unfinished) this.runner.add(job)
    }
  }

  stored(job: Job): void {
    this.#bytes += job.bytes
    this.runner.add(job)
  }

  finished(job: Job): void {
    this.#bytes -= job.bytes
  }

  watch(): Cancel {
    return () => {}
  }

  stop(idle: Promise<void>): Promise<void> {
    return idle
  }
}
