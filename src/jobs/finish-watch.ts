import type { Cancel, Clock } from '../core/clock.js'
import type { StoreAccess } from '../state/store-access.js'
import type { SharedJobStore } from './job-store.js'

const pollMs = 100

/** Finds out when other replicas finish the jobs that callers wait for here, with one query for all. */
export class FinishWatch {
  readonly #watchers = new Set<{ readonly id: string; onFinished(): void }>()
  #isPolling = false

  constructor(
    private readonly stores: StoreAccess<SharedJobStore>,
    private readonly clock: Clock,
  ) {}

  add(id: string, onFinished: () => void): Cancel {
    const watcher = { id, onFinished }
    this.#watchers.add(watcher)
    if (!this.#isPolling) void this.#poll()
    return () => this.#watchers.delete(watcher)
  }

  async #poll(): Promise<void> {
    this.#isPolling = true
    for (;;) {
      await new Promise<void>((resolve) => this.clock.after(pollMs, resolve))
      if (this.#watchers.size === 0) break
      const ids = [...this.#watchers].map(({ id }) => id)
      // While the database is away, callers just go on waiting.
      const finished = new Set(
        await this.stores
          .open()
          .then((store) => store.finishedAmong(ids))
          .catch(() => []),
      )
      for (const { id, onFinished } of this.#watchers) if (finished.has(id)) onFinished()
    }
    this.#isPolling = false
  }
}
