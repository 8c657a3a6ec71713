import type { Cancel } from '../../base/core/clock.js'
import type { Failure } from '../../base/core/errors.js'
import type { Target } from '../../base/core/inference.js'
import type { Lease } from '../../base/core/servable.js'
import type { Job } from '../../storage/job-store.js'
import type { JobSetting } from './job-source.js'

export interface TargetQueueOptions extends Pick<JobSetting, 'clock' | 'find'> {
  /** Resolves with the job if it is to wait again. Never rejects. */
  run(job: Job, lease: Lease): Promise<Job | undefined>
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
export class TargetQueue {
  readonly waiting = new Map<string, Job>()
  /** Its jobs wait for more than a free worker. */
  isStalled = false
  /** Keeps the target loaded for the waiting jobs, even if it is unregistered. */
  #held: Lease | undefined
  #stopExpecting: Cancel | undefined
  #running = 0
  #cancelRetry: Cancel | undefined
  /** After a refusal it is stalled for a while, so that another replica may take its jobs. */
  #restsUntil = 0

  constructor(
    private readonly target: Target,
    private readonly options: TargetQueueOptions,
  ) {}

  get load(): number {
    return this.waiting.size + this.#running
  }

  add(job: Job): void {
    this.waiting.set(job.id, job)
    this.#pump()
  }

  remove(id: string): void {
    if (this.waiting.delete(id)) this.#pump()
  }

  /** Those that wait stay on disk for the next start. */
  clear(): void {
    this.waiting.clear()
    this.#pump()
  }

  #pump(): void {
    this.#cancelRetry?.()
    this.isStalled = false
    if (this.waiting.size > 0) this.#startWhatFits()
    // The target may come back, or be scaled, without a word to this lane.
    if (this.waiting.size > 0) {
      this.#cancelRetry = this.options.clock.after(retryMs, () => this.#pump())
      return
    }
    this.#hold(undefined)
    if (this.#running === 0) this.options.onEmpty()
  }

  #hold(lease: Lease | undefined): void {
    this.#stopExpecting?.()
    this.#stopExpecting = lease?.servable.trackBacklog(() => this.waiting.size)
    this.#held?.release()
    this.#held = lease
  }

  #startWhatFits(): void {
    this.#hold(this.options.find(this.target))
    const held = this.#held
    const outage =
      held === undefined ? 'Nothing of that name is registered.' : held.servable.unavailableCause
    for (const job of this.waiting.values()) {
      if (held !== undefined && outage === undefined) {
        this.isStalled = this.options.clock.now() < this.#restsUntil
        if (this.isStalled || this.#running >= held.servable.capacity) return
        this.#start(job, held.acquire())
      } else if (held?.isDraining || this.options.isOverdue(job)) {
        this.waiting.delete(job.id)
        const message = `The job could not start on ${job.target.kind} ${job.target.name}.`
        this.options.abandon(job, { code: 'UNAVAILABLE', message, detail: outage })
      } else {
        this.isStalled = true
        return
      }
    }
  }

  #start(job: Job, lease: Lease): void {
    this.waiting.delete(job.id)
    this.#running += 1
    void this.options.run(job, lease).then((again) => {
      this.#running -= 1
      if (again !== undefined) {
        this.waiting.set(job.id, again)
        this.#restsUntil = this.options.clock.now() + retryMs
      }
      this.#pump()
      lease.release()
      this.options.onRoom()
    })
  }
}
