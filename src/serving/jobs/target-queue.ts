import type { Cancel } from '../../base/core/clock.js'
import type { Target } from '../../base/core/inference.js'
import type { Lease } from '../../base/core/servable.js'
import type { Job } from '../../storage/job-store.js'
import type { JobRunner } from './job-runner.js'
import type { JobsOptions } from './jobs.js'

const recheckMs = 500

/**
 * The jobs for one model or workflow. They start in order, and only as many as it can work on, so
 * that a backlog stays on disk and leaves the queue to plain requests.
 */
export class TargetQueue {
  readonly waiting = new Map<string, Job>()
  /** Its jobs wait for more than a free worker. */
  isStalled = false
  /** Keeps the target loaded for the waiting jobs, even if it is unregistered. */
  #held: Lease | undefined
  #stopTracking: Cancel | undefined
  #running = 0
  #cancelRecheck: Cancel | undefined
  /** After a rejection it is stalled for a while, so that another replica may take its jobs. */
  #stalledUntil = 0

  constructor(
    private readonly target: Target,
    private readonly runner: JobRunner,
    private readonly options: JobsOptions,
    private readonly onEmpty: () => void,
  ) {}

  get load(): number {
    return this.waiting.size + this.#running
  }

  add(job: Job): void {
    this.waiting.set(job.id, job)
    this.#dispatch()
  }

  remove(id: string): void {
    if (this.waiting.delete(id)) this.#dispatch()
  }

  /** Those that wait stay on disk for the next start. */
  clear(): void {
    this.waiting.clear()
    this.#dispatch()
  }

  #dispatch(): void {
    this.#cancelRecheck?.()
    this.isStalled = false
    if (this.waiting.size > 0) this.#startWhatFits()
    // The target may come back, or be scaled, without telling this queue.
    if (this.waiting.size > 0) {
      this.#cancelRecheck = this.options.clock.after(recheckMs, () => this.#dispatch())
      return
    }
    this.#hold(undefined)
    if (this.#running === 0) this.onEmpty()
  }

  #hold(lease: Lease | undefined): void {
    this.#stopTracking?.()
    this.#stopTracking = lease?.servable.trackBacklog(() => this.waiting.size)
    this.#held?.release()
    this.#held = lease
  }

  #startWhatFits(): void {
    this.#hold(this.options.find(this.target))
    const held = this.#held
    const cause =
      held === undefined ? 'Nothing of that name is registered.' : held.servable.unavailableCause
    for (const job of this.waiting.values()) {
      if (held !== undefined && cause === undefined) {
        this.isStalled = this.options.clock.now() < this.#stalledUntil
        if (this.isStalled || this.#running >= held.servable.capacity) return
        this.#start(job, held.acquire())
      } else if (held?.isDraining || this.runner.isOverdue(job.createdAt)) {
        this.waiting.delete(job.id)
        const message = `The job could not start on ${job.target.kind} ${job.target.name}.`
        this.runner.fail(job, { code: 'UNAVAILABLE', message, detail: cause })
      } else {
        this.isStalled = true
        return
      }
    }
  }

  #start(job: Job, lease: Lease): void {
    this.waiting.delete(job.id)
    this.#running += 1
    void this.runner.run(job, lease).then((again) => {
      this.#running -= 1
      if (again !== undefined) {
        this.waiting.set(job.id, again)
        this.#stalledUntil = this.options.clock.now() + recheckMs
      }
      this.#dispatch()
      lease.release()
      this.runner.events.onRoom()
    })
  }
}
