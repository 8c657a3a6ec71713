import { randomBytes } from 'node:crypto'
import type { Cancel, Clock } from '../core/clock.js'
import type { Cluster } from '../core/cluster.js'
import { messageOf, PassingError, ServeError } from '../core/errors.js'
import type { Target } from '../core/inference.js'
import type { Logger } from '../core/logger.js'
import type { Lease } from '../core/servable.js'
import type { StoreAccess } from '../state/store-access.js'
import type { Feed } from './feed.js'
import { idempotencyOf } from './idempotency.js'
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

export interface JobsOptions {
  readonly stores: StoreAccess<JobStore>
  /** Set if replicas share the store. */
  readonly cluster?: (Cluster & { readonly jobs: StoreAccess<SharedJobStore> }) | undefined
  readonly clock: Clock
  readonly logger: Logger
  readonly retentionMs: number
  readonly maxResultBytes: number
  readonly maxWaiting: number
  readonly maxWaitingBytes: number
  /** Throws if there is no such target. */
  acquire(target: Target): Lease
  onFinished(job: Job): void
}

/** `answer` is undefined if the job is unfinished. */
export interface JobResult {
  readonly job: Job
  readonly answer: JobAnswer | undefined
}

type Waiter = (answer: JobAnswer | undefined) => void

/** Tokens and sessions do not belong on disk. */
const unstoredHeaders = ['authorization', 'proxy-authorization', 'cookie', 'idempotency-key']
const sweepMs = 60_000

/** Work that outlives its connection, and the server. */
export class Jobs {
  readonly #options: JobsOptions
  readonly #waiters = new Map<string, Set<Waiter>>()
  readonly #runner: JobRunner
  readonly #feed: Feed
  readonly #beingStored = { jobs: 0, bytes: 0 }
  #cancelSweep: Cancel | undefined
  #sweeping: Promise<void> = Promise.resolve()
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
        for (const waiter of this.#waiters.get(job.id) ?? []) waiter(answer)
        if (cluster === undefined) void this.#sweep()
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
    if (cluster !== undefined || (await stores.openIfPresent()) !== undefined)
      this.#sweepRegularly()
    return resume
  }

  /**
   * Resolves once the job is on disk. With a key that is known, it is the earlier job. It runs on
   * `target`, which may be a version that the caller left open.
   */
  async submit(
    asked: Target,
    request: JobRequest,
    key: string | undefined,
    target = asked,
  ): Promise<Job> {
    const { stores, clock } = this.#options
    const idempotency = key === undefined ? undefined : idempotencyOf(key, asked, request)
    const known = idempotency && (await (await this.#openSwept())?.findByKey(idempotency.key))
    if (known !== undefined) return sameRequest(known, idempotency)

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
      if (this.#cancelSweep === undefined) this.#sweepRegularly()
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
    let waiter: Waiter = () => {}
    const told = new Promise<JobAnswer | undefined>((resolve) => {
      waiter = resolve
    })
    // Listening comes before looking, so that an answer cannot slip between the two.
    const waiters = this.#waiters.get(id) ?? new Set()
    this.#waiters.set(id, waiters.add(waiter))
    const stopTimer =
      waitMs > 0 && Number.isFinite(waitMs)
        ? this.#options.clock.after(waitMs, () => waiter(undefined))
        : undefined
    let stopWatching: Cancel | undefined
    try {
      const { job, answer: stored } = await this.#lookUp(id)
      if (isFinished(job)) return { job, answer: stored }
      if (waitMs === 0 || this.#isParked) return { job, answer: undefined }
      onGiveUp(() => waiter(undefined))
      stopWatching = this.#feed.watch(id, () => waiter(undefined))
      const answer = await told
      return answer === undefined ? await this.#lookUp(id) : { job, answer }
    } finally {
      stopWatching?.()
      stopTimer?.()
      waiters.delete(waiter)
      if (waiters.size === 0) this.#waiters.delete(id)
    }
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
    for (const waiters of this.#waiters.values()) for (const waiter of waiters) waiter(undefined)
  }

  async close(): Promise<void> {
    this.#cancelSweep?.()
    await this.#sweeping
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

  #sweepRegularly(): void {
    void this.#sweep()
    this.#cancelSweep = this.#options.clock.after(sweepMs, () => this.#sweepRegularly())
  }

  /** What has expired is never seen. In a database, where a sweep costs more, it may be for a minute. */
  async #openSwept(): Promise<JobStore | undefined> {
    const { stores, cluster } = this.#options
    if (cluster === undefined) await this.#sweep()
    return stores.openIfPresent()
  }

  #sweep(): Promise<void> {
    const { stores, clock, logger, retentionMs, maxResultBytes } = this.#options
    this.#sweeping = stores
      .openIfPresent()
      .then((store) => store?.expire(clock.epoch() - retentionMs, maxResultBytes))
      .catch((error: unknown) => {
        if (!(error instanceof PassingError))
          logger.error(`Cannot remove expired jobs: ${messageOf(error)}`)
      })
    return this.#sweeping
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

function sameRequest(job: Job, idempotency: Job['idempotency']): Job {
  if (job.idempotency?.request === idempotency?.request) return job
  throw new ServeError(
    'KEY_REUSED',
    'This Idempotency-Key was used for a different request.',
    'Send the same body to the same address, or choose a new key.',
  )
}

function toStored({
  id,
  headers,
  rawHeaders,
  body,
  fields,
  intent,
  urlPath,
  protocol,
}: JobRequest): JobRequest {
  const isKept = (name = ''): boolean => !unstoredHeaders.includes(name.toLowerCase())
  return {
    id,
    headers: Object.fromEntries(Object.entries(headers).filter(([name]) => isKept(name))),
    rawHeaders: rawHeaders?.filter((_, position) => isKept(rawHeaders[position & ~1])),
    body,
    fields,
    intent,
    urlPath,
    protocol,
  }
}
