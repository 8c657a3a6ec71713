import { randomBytes } from 'node:crypto'
import type { Cancel } from '../core/clock.js'
import type { Cluster } from '../core/cluster.js'
import { messageOf, ServeError } from '../core/errors.js'
import type { Target } from '../core/inference.js'
import type { Lease } from '../core/servable.js'
import type { StoreAccess } from '../state/store-access.js'
import type { Feed } from './feed.js'
import { findEarlier, idempotencyOf, sameRequest } from './idempotency.js'
import { JobRunner } from './job-runner.js'
import {
  isFinished,
  type Job,
  type JobAnswer,
  type JobRequest,
  type JobStatus,
  type JobStore,
  type SharedJobStore,
} from './job-store.js'
import { LocalFeed } from './local-feed.js'
import { SharedFeed } from './shared-feed.js'
import { toStored } from './stored-request.js'
import { Sweeper, type SweeperOptions } from './sweeper.js'
import { Waiters } from './waiters.js'

export interface JobsOptions extends SweeperOptions {
  /** Set if replicas share the store. */
  readonly cluster?: (Cluster & { readonly jobs: StoreAccess<SharedJobStore> }) | undefined
  readonly maxWaiting: number
  readonly maxWaitingBytes: number
  /** Throws if there is no such target. */
  acquire(target: Target): Lease
  onFinished(job: Job): void
  /** Its answer is going out, to the request with this id. */
  onDelivered?(job: Job, answer: JobAnswer, requestId: string): void
}

/** `answer` is undefined if the job is unfinished. */
export interface JobResult {
  readonly job: Job
  readonly answer: JobAnswer | undefined
}

/** Work that outlives its connection, and the server. */
export class Jobs {
  readonly #options: JobsOptions
  readonly #waiters = new Waiters()
  readonly #runner: JobRunner
  readonly #feed: Feed
  readonly #beingStored = { jobs: 0, bytes: 0 }
  readonly #sweeper: Sweeper
  #isParked = false

  constructor(options: JobsOptions) {
    const { stores, cluster, clock, logger, retentionMs: patienceMs, onFinished } = options
    const find = (target: Target): Lease | undefined => {
      try {
        return options.acquire(target)
      } catch {
        return undefined
      }
    }
    this.#options = options
    this.#sweeper = new Sweeper(options)
    const runner: JobRunner = new JobRunner({
      stores,
      clock,
      logger,
      patienceMs,
      maxAnswerBytes: options.maxResultBytes,
      find,
      inherit: (target) => shared?.lend(target),
      onRoom: () => shared?.refill(),
      onFinished: (job, answer) => {
        this.#feed.finished(job)
        onFinished(job)
        this.#waiters.tell(job.id, answer)
        if (cluster === undefined) void this.#sweeper.sweep()
      },
    })
    const shared: SharedFeed | undefined =
      cluster &&
      new SharedFeed({ stores: cluster.jobs, cluster, runner, clock, logger, patienceMs, find })
    this.#runner = runner
    this.#feed = shared ?? new LocalFeed(stores, runner, logger)
  }

  get counts(): { readonly queued: number; readonly running: number } {
    return { queued: this.#runner.waiting + this.#feed.share, running: this.#runner.running }
  }

  get isParked(): boolean {
    return this.#isParked
  }

  /** Reads what an earlier server left unfinished, before any `submit`. The result starts it. */
  async findUnfinished(): Promise<() => void> {
    const resume = await this.#feed.prepare()
    const { cluster, stores } = this.#options
    if (cluster !== undefined || (await stores.openIfPresent()) !== undefined) this.#sweeper.start()
    return resume
  }

  /**
   * Resolves once the job is on disk. With a key that `caller` has used, it is the earlier job. It
   * runs on `target`, which may be a version that the caller left open.
   */
  async submit(
    asked: Target,
    request: JobRequest,
    key: string | undefined,
    target = asked,
    caller?: string,
  ): Promise<Job> {
    const { stores, clock } = this.#options
    let idempotency: Job['idempotency']
    if (key !== undefined) {
      idempotency = idempotencyOf(key, asked, request, caller)
      const store = await this.#openSwept()
      const earlier = store && (await findEarlier(store, key, idempotency))
      if (earlier !== undefined) return earlier
    }

    const bytes = request.body.length
    const lease = this.#admit(target, bytes)
    this.#beingStored.jobs += 1
    this.#beingStored.bytes += bytes
    try {
      const store = await stores.open()
      const id = randomBytes(18).toString('base64url')
      const job: Job = {
        id,
        target,
        status: 'queued',
        nodes: [],
        bytes,
        interruptions: 0,
        createdAt: clock.epoch(),
        finishedAt: undefined,
        idempotency,
      }
      const stored = await store.create(job, toStored(request)).catch((error: unknown) => {
        throw error instanceof ServeError ? error : cannotStore(messageOf(error))
      })
      if (stored.id === id) this.#feed.stored(job)
      this.#sweeper.start()
      return sameRequest(stored, idempotency)
    } finally {
      this.#beingStored.jobs -= 1
      this.#beingStored.bytes -= bytes
      lease.release()
    }
  }

  async get(id: string): Promise<Job> {
    const job = /^[\w-]{24}$/.test(id) ? await (await this.#openSwept())?.get(id) : undefined
    if (job !== undefined) return job
    throw new ServeError(
      'JOB_NOT_FOUND',
      `Job not found: ${id}`,
      'Finished jobs expire; see job_retention and job_results_size.',
    )
  }

  async recent(most: number, status: JobStatus | undefined): Promise<Job[]> {
    return (await (await this.#openSwept())?.recent(most, status)) ?? []
  }

  async unfinished(): Promise<Job[]> {
    return (await (await this.#options.stores.openIfPresent())?.unfinished()) ?? []
  }

  /** Waits for the answer until `waitMs` has passed, `onGiveUp`'s callback is called, or the server parks. */
  async result(
    id: string,
    waitMs: number,
    onGiveUp: (giveUp: () => void) => void,
  ): Promise<JobResult> {
    // Listening comes before looking, so that an answer cannot slip between the two.
    const wait = this.#waiters.add(id)
    const isTimed = waitMs > 0 && Number.isFinite(waitMs)
    const stopTimer = isTimed ? this.#options.clock.after(waitMs, wait.end) : undefined
    let stopWatching: Cancel | undefined
    try {
      const { job, answer: stored } = await this.#lookUp(id)
      if (isFinished(job)) return { job, answer: stored }
      if (waitMs === 0 || this.#isParked) return { job, answer: undefined }
      onGiveUp(wait.end)
      stopWatching = this.#feed.watch(id, wait.end)
      const answer = await wait.answer
      return answer === undefined ? await this.#lookUp(id) : { job, answer }
    } finally {
      stopWatching?.()
      stopTimer?.()
      wait.end()
    }
  }

  noteDelivery(job: Job, answer: JobAnswer, requestId: string): void {
    this.#options.onDelivered?.(job, answer, requestId)
  }

  /** A job that has finished stays as it is. */
  async cancel(id: string): Promise<Job> {
    const job = await this.get(id)
    if (isFinished(job)) return job
    await this.#runner.cancel(job)
    return this.get(id)
  }

  /** Lets running nodes finish, and leaves the rest on disk. New jobs are still accepted. */
  async park(): Promise<void> {
    await this.#feed.stop(this.#runner.park())
    this.#isParked = true
    this.#waiters.dismissAll()
  }

  async close(): Promise<void> {
    await this.#sweeper.stop()
    await this.#options.stores.close()
  }

  async #lookUp(id: string): Promise<JobResult> {
    const job = await this.get(id)
    return {
      job,
      answer: isFinished(job) ? await (await this.#options.stores.open()).answer(id) : undefined,
    }
  }

  #admit(target: Target, bytes: number): Lease {
    // A database says for itself why it takes no job.
    if (this.#runner.isHoldingAnswers && this.#options.cluster === undefined)
      throw cannotStore('Earlier answers are waiting for room')
    const lease = this.#options.acquire(target)
    const cause = this.#overflowCause(bytes) ?? lease.servable.outage
    if (cause === undefined) return lease
    lease.release()
    throw new ServeError(
      'UNAVAILABLE',
      `The job was not accepted for ${target.kind} ${target.name}.`,
      cause,
    )
  }

  #overflowCause(bytes: number): string | undefined {
    const { maxWaiting, maxWaitingBytes } = this.#options
    if (this.#feed.total.jobs + this.#beingStored.jobs >= maxWaiting) {
      return `There are ${maxWaiting} jobs waiting, which is max_waiting_jobs.`
    }
    if (this.#feed.total.bytes + this.#beingStored.bytes + bytes > maxWaitingBytes) {
      return `With it, the unfinished jobs would be over waiting_jobs_size (${maxWaitingBytes} bytes).`
    }
    return undefined
  }

  /** What has expired is never seen. In a database, where a sweep costs more, it may be for a minute. */
  async #openSwept(): Promise<JobStore | undefined> {
    const { stores, cluster } = this.#options
    if (cluster === undefined) await this.#sweeper.sweep()
    return stores.openIfPresent()
  }
}

function cannotStore(cause: string): ServeError {
  const detail = `${cause}. Make room on the disk of state_dir, or lower job_results_size.`
  return new ServeError(
    'NOT_SAVED',
    'The job was not accepted, because it cannot be stored.',
    detail,
  )
}
