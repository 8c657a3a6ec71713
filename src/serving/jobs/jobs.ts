import { randomBytes } from 'node:crypto'
import type { Cancel, Clock } from '../../base/core/clock.js'
import { messageOf, ServeError, TransientError } from '../../base/core/errors.js'
import type { Target } from '../../base/core/inference.js'
import type { Logger } from '../../base/core/logger.js'
import type { RequestMemory } from '../../base/core/request-memory.js'
import type { Lease } from '../../base/core/servable.js'
import type { Cluster } from '../../storage/cluster.js'
import {
  isFinished,
  type Job,
  type JobRequest,
  type JobResponse,
  type JobStatus,
  type JobStore,
  type LazyStore,
} from '../../storage/job-store.js'
import { Admission, rejection } from './admission.js'
import { findEarlier, idempotencyOf, sameRequest } from './idempotency.js'
import { JobRunner, type Unsaved } from './job-runner.js'
import { type JobSource, LocalJobSource } from './job-source.js'
import { SharedJobSource } from './shared-source.js'
import { Waiters } from './waiters.js'

export interface JobsOptions {
  readonly stores: LazyStore<JobStore>
  /** Set if replicas share the store. */
  readonly cluster?: Cluster | undefined
  readonly clock: Clock
  readonly logger: Logger
  readonly memory: RequestMemory
  /** Also how long a job waits for a target that is missing or has no workers. */
  readonly retentionMs: number
  readonly maxResultBytes: number
  readonly maxWaiting: number
  readonly maxWaitingBytes: number
  /** For accepted jobs, so it also finds a target that is draining. */
  find(target: Target): Lease | undefined
  /** Throws if there is no such target. */
  acquire(target: Target): Lease
  onFinished(job: Job): void
  /** Its response is going out, to the request with this id. */
  onDelivered?(job: Job, response: JobResponse, requestId: string): void
}

/** `response` is undefined if the job is unfinished. */
interface JobResult {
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
  readonly #source: JobSource
  readonly #admission: Admission
  /** Sweeps and marks in flight. */
  readonly #maintenance = new Set<Promise<unknown>>()
  #cancelSweep: Cancel | undefined
  /** The server is stopping, and starts no more jobs. */
  isParked = false

  constructor(private readonly options: JobsOptions) {
    const { cluster, clock } = options
    this.#runner = new JobRunner(options, {
      onRoom: () => this.#shared?.refill(),
      onFinished: (job, response) => {
        this.#source.finished?.(job)
        this.#admission.noteResponse(job.target, response)
        options.onFinished(job)
        this.#waiters.notify(job.id, response)
      },
      onUnsaved: ({ id }, response) => this.#unsaved(id) && this.#waiters.notify(id, response),
    })
    this.#waiters = new Waiters(clock, cluster?.jobs)
    this.#shared = cluster && new SharedJobSource(options, cluster, this.#runner)
    this.#source = this.#shared ?? new LocalJobSource(options, this.#runner)
    this.#admission = new Admission(options, this.#source, this.#maintenance)
  }

  get counts(): { readonly queued: number; readonly running: number } {
    const { waiting, running } = this.#runner
    return { queued: waiting + (this.#shared?.share ?? 0), running }
  }

  /** Reads what an earlier server left unfinished, before any `submit`. The result starts it. */
  async findUnfinished(): Promise<() => void> {
    const resume = await this.#source.prepare()
    if ((await this.options.stores.openIfPresent()) !== undefined) this.#sweepRegularly()
    return resume
  }

  /**
   * Resolves once the job is on disk. With a key that `client` has used, it is the earlier job. It
   * runs on `target`, which may be a version that the client left open.
   */
  async submit(
    requested: Target,
    request: JobRequest,
    key: string | undefined,
    target = requested,
    client?: string,
  ): Promise<Job> {
    const { stores, clock, cluster, acquire, maxResultBytes } = this.options
    const present = await this.#openSwept()
    let idempotency: Job['idempotency']
    if (key !== undefined) {
      idempotency = idempotencyOf(key, requested, request, client)
      const earlier = present && (await findEarlier(present, key, idempotency))
      if (earlier !== undefined) return earlier
    }

    // A database says for itself why it takes no job.
    if (this.#runner.unsaved.size > 0 && cluster === undefined)
      notStored('Earlier responses are waiting for room')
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
      const { unavailableCause } = lease.servable
      if (unavailableCause !== undefined) throw rejection(target, unavailableCause, 'UNAVAILABLE')
      const store = await stores.open()
      if (this.#cancelSweep === undefined) this.#sweepRegularly()
      return await this.#admission.admit(target, job.bytes, store, async (reservedBytes) => {
        if (cluster === undefined) await this.#sweep(maxResultBytes - reservedBytes)
        const stored = await store.create(job, toStored(request), reservedBytes).catch(notStored)
        if (stored.id === job.id) this.#source.stored(job)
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

  async recent(limit: number, status: JobStatus | undefined): Promise<Job[]> {
    return (await (await this.#openSwept())?.recent(limit, status)) ?? []
  }

  async unfinished(): Promise<Job[]> {
    return (await (await this.options.stores.openIfPresent())?.unfinished()) ?? []
  }

  /** Waits for the response until `waitMs` has passed, `onGiveUp`'s callback is called, or the server parks. */
  async result(
    id: string,
    waitMs: number,
    onGiveUp: (giveUp: () => void) => void,
  ): Promise<JobResult> {
    // Listening comes before looking, so that a response cannot slip between the two.
    let end: (response?: JobResponse) => void = () => {}
    const notified = new Promise<JobResponse | undefined>((resolve) => {
      end = resolve
    })
    const stopListening = this.#waiters.add(id, end)
    const isTimed = waitMs > 0 && Number.isFinite(waitMs)
    const stopTimer = isTimed ? this.options.clock.after(waitMs, end) : undefined
    try {
      const found = await this.#lookUp(id)
      if (isFinished(found.job) || waitMs === 0 || this.isParked) return found
      onGiveUp(() => end())
      const response = await notified
      return response === undefined ? await this.#lookUp(id) : { job: found.job, response }
    } finally {
      stopTimer?.()
      stopListening()
    }
  }

  noteDelivery(job: Job, response: JobResponse, requestId: string): void {
    this.options.onDelivered?.(job, response, requestId)
  }

  /** Says whether a client has received all of the response, so that it may make room for others. */
  markFetched(id: string, isFetched: boolean): void {
    const unsaved = this.#unsaved(id)
    if (unsaved !== undefined) unsaved.isFetched = isFetched
    void this.#maintain('mark a response as fetched', (store) => store.markFetched(id, isFetched))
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
    await this.#source.stop(this.#runner.park())
    this.isParked = true
    this.#waiters.releaseAll()
  }

  async close(): Promise<void> {
    this.#cancelSweep?.()
    await Promise.all(this.#maintenance)
    await this.options.stores.close()
  }

  async #lookUp(id: string): Promise<JobResult> {
    const job = await this.get(id)
    if (!isFinished(job)) return { job, response: undefined }
    const store = await this.options.stores.open()
    return this.#unsaved(id) ?? { job, response: await store.response(id) }
  }

  /** A response that waits for room is served from memory. With replicas, another's may yet count. */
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
    return this.#maintain('remove expired jobs', (store) => store.expire(before, maxBytes))
  }

  /** Never rejects. */
  #maintain(what: string, work: (store: JobStore) => Promise<void>): Promise<unknown> {
    const { stores, logger } = this.options
    const done = stores
      .openIfPresent()
      .then((store) => store && work(store))
      .catch((error: unknown) => {
        if (!(error instanceof TransientError)) logger.error(`Cannot ${what}: ${messageOf(error)}`)
      })
      .finally(() => this.#maintenance.delete(done))
    this.#maintenance.add(done)
    return done
  }
}

function toStored(request: JobRequest): JobRequest {
  const { id, headers, rawHeaders, body, fields, intent, urlPath, protocol } = request
  const isKept = (name = ''): boolean => !unstoredHeaders.includes(name.toLowerCase())
  const kept = {
    headers: Object.fromEntries(Object.entries(headers).filter(([name]) => isKept(name))),
    rawHeaders: rawHeaders?.filter((_, position) => isKept(rawHeaders[position & ~1])),
  }
  return { id, ...kept, body, fields, intent, urlPath, protocol }
}

function notStored(cause: unknown): never {
  if (cause instanceof ServeError) throw cause
  const message = 'The job was not accepted, because it cannot be stored.'
  const fix = 'Make room on the disk of state_dir, or fetch the responses of finished jobs.'
  throw new ServeError('NOT_SAVED', message, `${messageOf(cause)}. ${fix}`)
}
