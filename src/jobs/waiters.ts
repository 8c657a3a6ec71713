import type { Cancel, Clock } from '../core/clock.js'
import type { JobAnswer } from './job-store.js'

type Waiter = (answer?: JobAnswer) => void

const pollMs = 100

/** The clients who wait for jobs to finish, by the job's id. Those of one job share its answer. */
export class Waiters {
  readonly #byJob = new Map<string, Set<Waiter>>()
  #isPolling = false

  /** `poll` looks for jobs that other replicas have finished, and tells of them. */
  constructor(
    private readonly clock: Clock,
    private readonly poll: ((ids: string[]) => Promise<void>) | undefined,
  ) {}

  add(id: string, waiter: Waiter): Cancel {
    const waiters = this.#byJob.get(id) ?? new Set()
    this.#byJob.set(id, waiters.add(waiter))
    if (!this.#isPolling) this.#pollLater()
    return () => {
      if (waiters.delete(waiter) && waiters.size === 0) this.#byJob.delete(id)
    }
  }

  tell(id: string, answer?: JobAnswer): void {
    for (const waiter of this.#byJob.get(id) ?? []) waiter(answer)
  }

  dismissAll(): void {
    for (const id of this.#byJob.keys()) this.tell(id)
  }

  #pollLater(): void {
    this.#isPolling = this.#byJob.size > 0
    if (!this.#isPolling || this.poll === undefined) return
    this.clock.after(pollMs, async () => {
      // While the database is away, clients just go on waiting.
      if (this.#byJob.size > 0) await this.poll?.([...this.#byJob.keys()]).catch(() => {})
      this.#pollLater()
    })
  }
}
