import { randomBytes } from 'node:crypto'
import type { Cancel, Clock } from '../core/clock.js'
import { messageOf, ServeError } from '../core/errors.js'
import type { Target } from '../core/inference.js'
import type { Logger } from '../core/logger.js'
import type { Lease } from '../core/servable.js'
import type { StoreAccess } from '../state/store-access.js'
import { idempotencyOf } from './idempotency.js'
import { JobRunner } from './job-runner.js'
import {
  isFinished,
  type Job,
  type JobAnswer,
  type JobRequest,
  type JobStore,
  requeued,
} from './job-store.js'

export interface JobsOptions {
  readonly stores: StoreAccess<JobStore>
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
  #runner: JobRunner | undefined
  #beingStored = 0
  /** The bodies of the unfinished jobs. */
  #requestBytes = 0
  #cancelSweep: Cancel | undefined
  #sweeping: Promise<void> = Promise.resolve()
  #phase: 'open' | 'parking' | 'parked' = 'open'

  constructor(options: JobsOptions) {
    this.#options = options
  }

  get counts(): { readonly queued: number; readonly running: number } {
    return { queued: this.#runner?.waiting ?? 0, running: this.#runner?.running ?? 0 }
  }

  get isParked(): boolean {
    return this.#phase === 'parked'
  }

  /** Reads what an earlier server left unfinished, before any `submit`. The result starts it. */
  async findUnfinished(): Promise<() => void> {
    const store = await this.#options.stores.openIfPresent()
    if (store === undefined) return () => {}
    const unfinished = await Promise.all(
      (await store.unfinished()).map(async (job) => {
        this.#requestBytes += job.bytes
        if (job.status !== 'running') return job
        const progress = { ...requeued(job.nodes), interruptions: job.interruptions + 1 }
        // On a full disk the server must still start, so that answers can be fetched.
        await store.update(job.id, progress).catch(() => {})
        return { ...job, ...progress }
      }),
    )
    const runner = this.#runnerFor(store)
    return () => {
      if (unfinished.length > 0)
        this.#options.logger.info(`Resuming the unfinished jobs: ${unfinished.length}.`)
      for (const job of unfinished) runner.add(job)
    }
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
    this.#beingStored += 1
    this.#requestBytes += bytes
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
        throw cannotStore(messageOf(error))
      })
      if (stored.id === id) {
        this.#requestBytes += bytes
        this.#runnerFor(store).add(job)
      }
      return sameRequest(stored, idempotency)
    } finally {
      this.#beingStored -= 1
      this.#requestBytes -= bytes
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
    try {
      const job = await this.get(id)
      if (isFinished(job))
        return { job, answer: await (await this.#options.stores.open()).answer(id) }
      if (waitMs === 0 || this.#phase === 'parked') return { job, answer: undefined }
      onGiveUp(() => waiter(undefined))
      const answer = await told
      return { job: answer === undefined ? await this.get(id) : job, answer }
    } finally {
      stopTimer?.()
      waiters.delete(waiter)
      if (waiters.size === 0) this.#waiters.delete(id)
    }
  }

  /** A job that has finished stays as it is. */
  async cancel(id: string): Promise<Job> {
    const job = await this.get(id)
    if (isFinished(job)) return job
    await this.#runner?.cancel(job)
    return this.get(id)
  }

  /** Lets running nodes finish, and leaves the rest on disk. New jobs are still accepted. */
  async park(): Promise<void> {
    this.#phase = 'parking'
    await this.#runner?.park()
    this.#phase = 'parked'
    for (const waiters of this.#waiters.values()) for (const waiter of waiters) waiter(undefined)
  }

  async close(): Promise<void> {
    this.#cancelSweep?.()
    await this.#sweeping
    await this.#options.stores.close()
  }

  #admit(target: Target, bytes: number): Lease {
    if (this.#runner?.isHoldingAnswers) throw cannotStore('Earlier answers are waiting for room')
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
    if (this.counts.queued + this.#beingStored >= maxWaiting) {
      return `There are ${maxWaiting} jobs waiting, which is max_waiting_jobs.`
    }
    if (this.#requestBytes + bytes > maxWaitingBytes) {
      return `With it, the unfinished jobs would be over waiting_jobs_size (${maxWaitingBytes} bytes).`
    }
    return undefined
  }

  #runnerFor(store: JobStore): JobRunner {
    if (this.#runner !== undefined) return this.#runner
    const { clock, logger, acquire, retentionMs, onFinished } = this.#options
    this.#runner = new JobRunner({
      store,
      clock,
      logger,
      acquire,
      patienceMs: retentionMs,
      maxAnswerBytes: this.#options.maxResultBytes,
      onFinished: (job, answer) => {
        this.#requestBytes -= job.bytes
        onFinished(job)
        for (const waiter of this.#waiters.get(job.id) ?? []) waiter(answer)
        void this.#sweep(store)
      },
    })
    if (this.#phase !== 'open') void this.#runner.park()
    const sweepRegularly = (): void => {
      void this.#sweep(store)
      this.#cancelSweep = clock.after(sweepMs, sweepRegularly)
    }
    sweepRegularly()
    return this.#runner
  }

  /** What has expired is never seen, however long ago the last sweep was. */
  async #openSwept(): Promise<JobStore | undefined> {
    const store = await this.#options.stores.openIfPresent()
    if (store !== undefined) await this.#sweep(store)
    return store
  }

  #sweep(store: JobStore): Promise<void> {
    const { clock, logger, retentionMs, maxResultBytes } = this.#options
    this.#sweeping = store
      .expire(clock.epoch() - retentionMs, maxResultBytes)
      .catch((error: unknown) => logger.error(`Cannot remove expired jobs: ${messageOf(error)}`))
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
