import { randomBytes } from 'node:crypto'
import type { Cancel } from '../../base/core/clock.js'
import { messageOf, ServeError, TransientError } from '../../base/core/errors.js'
import type { Target } from '../../base/core/inference.js'
import type { Lease } from '../../base/core/servable.js'
import {
  isFinished,
  type Job,
  type JobRequest,
  type JobResponse,
  type JobStatus,
  type JobStore,
} from '../../storage/job-store.js'
import { Admission, refusal } from './admission.js'
import { findEarlier, idempotencyOf, sameRequest } from './idempotency.js'
import { JobRunner, type Unsaved } from './job-runner.js'
import type { JobSetting, JobSource } from './job-source.js'
import { LocalJobSource } from './local-source.js'
import { SharedJobSource } from './shared-source.js'
import { Waiters } from './waiters.js'

export interface JobsOptions extends JobSetting {
  /** Throws if there is no such target. */
  acquire(target: Target): Lease
  onFinished(job: Job): void
  /** Its answer is going out, to the request with this id. */
  onDelivered?(job: Job, response: JobResponse, requestId: string): void
}

/** `response` is undefined if the job is unfinished. */
export interface JobResult {
  readonly job: Job
  readonly response: JobResponse | undefined
}

const sweepMs = 60_000
/** Tokens and sessions do not belong on disk. */
const unstoredHeaders = ['authorization', 'proxy-authorization', 'cookie', 'idempotency-key']

/** Work that outlives its connection, and the server. */
export class Jobs {
  readonly #waiters: Waiters
  readonly #runner: JobRunner
  readonly #shared: SharedJobSource | undefined
  readonly #feed: JobSource
  readonly #admission: Admission
  /** Sweeps and marks that are under way. */
  readonly #upkeep = new Set<Promise<unknown>>()
  #cancelSweep: Cancel | undefined
  isParked = false

  constructor(private readonly options: JobsOptions) {
    const { cluster, clock } = options
    this.#runner = new JobRunner({
      ...options,
      onRoom: () => this.#shared?.refill(),
      onFinished: (job, answer) => {
        this.#feed.finished?.(job)
        this.#admission.noteAnswer(job.target, answer)
        options.onFinished(job)
        this.#waiters.tell(job.id, answer)
      },
      onUnsaved: ({ id }, answer) => this.#unsaved(id) && this.#waiters.tell(id, answer),
    })
    this.#waiters = new Waiters(clock, cluster?.jobs)
    this.#shared = cluster && new SharedJobSource(options, cluster, this.#runner)
    this.#feed = this.#shared ?? new LocalJobSource(options, this.#runner)
    this.#admission = new Admission(options, this.#feed, this.#upkeep)
  }

  get counts(): { readonly queued: number; readonly running: number } {
    const { waiting, running } = this.#runner
    return { queued: waiting + (this.#shared?.share ?? 0), running }
  }

  /** Reads what an earlier server left unfinished, before any `submit`. The result starts it. */
  async findUnfinished(): Promise<() => void> {
    const resume = await this.#feed.prepare()
    if ((await this.options.stores.openIfPresent()) !== undefined) this.#sweepRegularly()
    return resume
  }

  /**
   * Resolves once the job is on disk. With a key that `client` has used, it is the earlier job. It
   * runs on `target`, which may be a version that the client left open.
   */
  async submit(
    asked: Target,
    request: JobRequest,
    key: string | undefined,
    target = asked,
    client?: string,
  ): Promise<Job> {
    const { stores, clock, cluster, acquire, maxResultBytes } = this.options
    const present = await this.#openSwept()
    let idempotency: Job['idempotency']
    if (key !== undefined) {
      idempotency = idempotencyOf(key, asked, request, client)
      const earlier = present && (await findEarlier(present, key, idempotency))
      if (earlier !== undefined) return earlier
    }

    // A database says for itself why it takes no job.
    if (this.#runner.unsaved.size > 0 && cluster === undefined)
      notStored('Earlier answers are waiting for room')
    const job: Job = {
      id: randomBytes(18).toString('base64url'),
      target,
      status: 'queued',
      nodes: [],
      bytes: request.body.length,
      interruptions: 0,
      createdAt: clock.epoch(),
      finishedAt: undefined,
      idempotency,
    }
    const lease = acquire(target)
    try {
      const { unavailableCause: outage } = lease.servable
      if (outage !== undefined) throw refusal(target, outage, 'UNAVAILABLE')
      const store = await stores.open()
      if (this.#cancelSweep === undefined) this.#sweepRegularly()
      return await this.#admission.admit(target, job.bytes, store, async (reservedBytes) => {
        if (cluster === undefined) await this.#sweep(maxResultBytes - reservedBytes)
        const stored = await store.create(job, toStored(request), reservedBytes).catch(notStored)
        if (stored.id === job.id) this.#feed.stored(job)
        return sameRequest(stored, idempotency)
      })
    } finally {
      lease.release()
    }
  }

  async get(id: string): Promise<Job> {
    const job = /^[\w-]{24}$/.test(id) ? await (await this.#openSwept())?.get(id) : undefined
    if (job !== undefined) return this.#unsaved(id)?.job ?? job
    throw new ServeError(
      'JOB_NOT_FOUND',
      `Job not found: ${id}`,
      'A finished job is removed after job_retention, or once it has been fetched and room is short.',
    )
  }

  async recent(most: number, status: JobStatus | undefined): Promise<Job[]> {
    return (await (await this.#openSwept())?.recent(most, status)) ?? []
  }

  async unfinished(): Promise<Job[]> {
    return (await (await this.options.stores.openIfPresent())?.unfinished()) ?? []
  }

  /** Waits for the answer until `waitMs` has passed, `onGiveUp`'s callback is called, or the server parks. */
  async result(
    id: string,
    waitMs: number,
    onGiveUp: (giveUp: () => void) => void,
  ): Promise<JobResult> {
    // Listening comes before looking, so that an answer cannot slip between the two.
    let end: (answer?: JobResponse) => void = () => {}
    const heard = new Promise<JobResponse | undefined>((resolve) => {
      end = resolve
    })
    const stopListening = this.#waiters.add(id, end)
    const isTimed = waitMs > 0 && Number.isFinite(waitMs)
    const stopTimer = isTimed ? this.options.clock.after(waitMs, end) : undefined
    try {
      const found = await this.#lookUp(id)
      if (isFinished(found.job) || waitMs === 0 || this.isParked) return found
      onGiveUp(() => end())
      const answer = await heard
      return answer === undefined ? await this.#lookUp(id) : { job: found.job, response: answer }
    } finally {
      stopTimer?.()
      stopListening()
    }
  }

  noteDelivery(job: Job, answer: JobResponse, requestId: string): void {
    this.options.onDelivered?.(job, answer, requestId)
  }

  /** Says whether a client has got all of the answer, so that it may make room for others. */
  markFetched(id: string, isFetched: boolean): void {
    const unsaved = this.#unsaved(id)
    if (unsaved !== undefined) unsaved.isFetched = isFetched
    void this.#keepUp('mark an answer as fetched', (store) => store.markFetched(id, isFetched))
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
    this.isParked = true
    this.#waiters.dismissAll()
  }

  async close(): Promise<void> {
    this.#cancelSweep?.()
    await Promise.all(this.#upkeep)
    await this.options.stores.close()
  }

  async #lookUp(id: string): Promise<JobResult> {
    const job = await this.get(id)
    if (!isFinished(job)) return { job, response: undefined }
    const store = await this.options.stores.open()
    return this.#unsaved(id) ?? { job, response: await store.response(id) }
  }

  /** An answer that waits for room is served from memory. With replicas, another's may yet be the one that counts. */
  #unsaved(id: string): Unsaved | undefined {
    return this.options.cluster === undefined ? this.#runner.unsaved.get(id) : undefined
  }

  /** What has expired is never seen. In a database, where a sweep costs more, it may be for a minute. */
  async #openSwept(): Promise<JobStore | undefined> {
    const { stores, cluster } = this.options
    if (cluster === undefined) await this.#sweep(Number.POSITIVE_INFINITY)
    return stores.openIfPresent()
  }

  #sweepRegularly(): void {
    void this.#sweep(this.options.maxResultBytes)
    this.#cancelSweep = this.options.clock.after(sweepMs, () => this.#sweepRegularly())
  }

  #sweep(maxBytes: number): Promise<unknown> {
    const before = this.options.clock.epoch() - this.options.retentionMs
    return this.#keepUp('remove expired jobs', (store) => store.expire(before, maxBytes))
  }

  /** Never rejects. */
  #keepUp(what: string, work: (store: JobStore) => Promise<void>): Promise<unknown> {
    const { stores, logger } = this.options
    const done = stores
      .openIfPresent()
      .then((store) => store && work(store))
      .catch((error: unknown) => {
        if (!(error instanceof TransientError)) logger.error(`Cannot ${what}: ${messageOf(error)}`)
      })
      .finally(() => this.#upkeep.delete(done))
    this.#upkeep.add(done)
    return done
  }
}

/** The part of a request that goes into the store. */
function toStored(request: JobRequest): JobRequest {
  const { id, headers, rawHeaders, body, fields, intent, urlPath, protocol } = request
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

function notStored(cause: unknown): never {
  if (cause instanceof ServeError) throw cause
  const message = 'The job was not accepted, because it cannot be stored.'
  const fix = 'Make room on the disk of state_dir, or fetch the answers of finished jobs.'
  throw new ServeError('NOT_SAVED', message, `${messageOf(cause)}. ${fix}`)
}
