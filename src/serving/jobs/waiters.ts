import { type Cancel, type Clock, pause } from '../../base/core/clock.js'
import type { SharedJobStore } from '../../storage/cluster.js'
import type { JobResponse, LazyStore } from '../../storage/job-store.js'

type Waiter = (response?: JobResponse) => void

const pollMs = 100

/** The clients who wait for jobs to finish, by the job's id. Those of one job share its response. */
export class Waiters {
  readonly #byJob = new Map<string, Set<Waiter>>()
  #isPolling = false

  constructor(
    private readonly clock: Clock,
    private readonly shared: LazyStore<SharedJobStore> | undefined,
  ) {}

  add(id: string, waiter: Waiter): Cancel {
    const waiters = this.#byJob.get(id) ?? new Set()
    this.#byJob.set(id, waiters.add(waiter))
    if (this.shared !== undefined && !this.#isPolling) void this.#poll(this.shared)
    return () => {
      if (waiters.delete(waiter) && waiters.size === 0) this.#byJob.delete(id)
    }
  }

  notify(id: string, response?: JobResponse): void {
    for (const waiter of this.#byJob.get(id) ?? []) waiter(response)
  }

  releaseAll(): void {
    for (const id of this.#byJob.keys()) this.notify(id)
  }

  /** Finds the jobs that other replicas finish, with one query for all. */
  async #poll(shared: LazyStore<SharedJobStore>): Promise<void> {
    this.#isPolling = true
    while (this.#byJob.size > 0) {
      await pause(this.clock, pollMs)
      try {
        const store = await shared.open()
        for (const id of await store.finishedAmong([...this.#byJob.keys()]))
          this.notify(id, await store.response(id))
      } catch {
        // While the database is unreachable, clients keep waiting.
      }
    }
    this.#isPolling = false
  }
}
