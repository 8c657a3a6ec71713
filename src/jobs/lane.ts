import type { Cancel, Clock } from '../core/clock.js'
import type { Failure } from '../core/errors.js'
import type { Lease } from '../core/servable.js'
import type { Job } from './job-store.js'

export interface LaneOptions {
  readonly clock: Clock
  /** Undefined while nothing has the target's name. */
  acquire(): Lease | undefined
  /** Resolves with `again` if the target refused the job before starting it. Never rejects. */
  run(job: Job, lease: Lease): Promise<'over' | 'again'>
  /** The job will never run. */
  abandon(job: Job, failure: Failure): void
  isOverdue(job: Job): boolean
  onEmpty(): void
  onRoom(): void
}

const retryMs = 500

/**
 * The jobs for one model or workflow. They start in order, and only as many as it can work on, so
 * that a backlog stays on disk and leaves the queue to plain requests.
 */
export class Lane {
  readonly #options: LaneOptions
  readonly #waiting = new Map<string, Job>()
  /** Keeps the target loaded for the waiting jobs, even if it is unregistered. */
  #held: Lease | undefined
  #stopExpecting: Cancel | undefined
  #running = 0
  #cancelRetry: Cancel | undefined
  #isStopped = false

  constructor(options: LaneOptions) {
    this.#options = options
  }

  get waiting(): number {
    return this.#waiting.size
  }

  get load(): number {
    return this.#waiting.size + this.#running
  }

  get waitingIds(): Iterable<string> {
    return this.#waiting.keys()
  }

  add(job: Job): void {
    this.#waiting.set(job.id, job)
    this.#pump()
  }

  remove(id: string): void {
    if (this.#waiting.delete(id)) this.#pump()
  }

  /** Starts no more jobs. Those that wait stay on disk for the next start. */
  stop(): void {
    this.#isStopped = true
    this.#waiting.clear()
    this.#pump()
  }

  #pump(): void {
    this.#cancelRetry?.()
    if (this.#waiting.size > 0) this.#startWhatFits()
    // The target may come back, or be scaled, without a word to this lane.
    if (this.#waiting.size > 0) {
      this.#cancelRetry = this.#options.clock.after(retryMs, () => this.#pump())
      return
    }
    this.#hold(undefined)
    if (this.#running === 0) this.#options.onEmpty()
  }

  #hold(lease: Lease | undefined): void {
    this.#stopExpecting?.()
    this.#stopExpecting = lease?.servable.expect(() => this.waiting)
    this.#held?.release()
    this.#held = lease
  }

  #startWhatFits(): void {
    const current = this.#options.acquire()
    if (current !== undefined) this.#hold(current)
    const held = this.#held
    const outage = held === undefined ? 'Nothing of that name is registered.' : held.servable.outage
    const isGoneForGood = held !== undefined && current === undefined
    for (const job of this.#waiting.values()) {
      if (held !== undefined && outage === undefined) {
        if (this.#running >= held.servable.capacity) return
        this.#start(job, held.lend())
      } else if (isGoneForGood || this.#options.isOverdue(job)) {
        this.#waiting.delete(job.id)
        const message = `The job could not start on ${job.target.kind} ${job.target.name}.`
        this.#options.abandon(job, { code: 'UNAVAILABLE', message, detail: outage })
      } else {
        return
      }
    }
  }

  #start(job: Job, lease: Lease): void {
    this.#waiting.delete(job.id)
    this.#running += 1
    void this.#options.run(job, lease).then((verdict) => {
      this.#running -= 1
      if (verdict === 'again' && !this.#isStopped) this.#waiting.set(job.id, job)
      this.#pump()
      lease.release()
      this.#options.onRoom()
    })
  }
}
