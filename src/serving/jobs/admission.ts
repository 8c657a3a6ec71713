import { sum } from '../../base/core/collections.js'
import { type ErrorCode, ServeError } from '../../base/core/errors.js'
import type { Target } from '../../base/core/inference.js'
import {
  type Backlog,
  type JobResponse,
  type JobStore,
  recordBytes,
  storedBytes,
  targetKey,
} from '../../storage/job-store.js'
import type { JobSource } from './job-source.js'
import type { JobsOptions } from './jobs.js'

/** Accepts a job only if its response, and those of the jobs ahead of it, can be expected to fit. */
export class Admission {
  /** By target, a moving mean of what a response takes. */
  readonly #responseBytes = new Map<string, number>()
  readonly #beingStored = new Set<Backlog>()
  #unfetchedBytes = 0
  #recountAt = 0
  #counting: Promise<void> | undefined

  constructor(
    private readonly options: JobsOptions,
    private readonly source: JobSource,
    /** Writes in flight, which may mark responses as fetched. */
    private readonly writes: ReadonlySet<Promise<unknown>>,
  ) {}

  /** Calls `create` with the bytes to keep free for responses, or rejects with the limit and its fix. */
  async admit<Result>(
    target: Target,
    bytes: number,
    store: JobStore,
    create: (reservedBytes: number) => Promise<Result>,
  ): Promise<Result> {
    const { maxWaiting, maxWaitingBytes, maxResultBytes } = this.options
    const own = { target, jobs: 1, bytes }
    const all = [...this.source.backlogs.values(), ...this.#beingStored, own]
    if (this.source.waiting + this.#beingStored.size >= maxWaiting)
      throw rejection(target, `There are ${maxWaiting} jobs waiting, which is max_waiting_jobs.`)
    if (sum(all.map((it) => it.bytes)) > maxWaitingBytes) {
      const cause = `With it, the unfinished jobs would be over waiting_jobs_size (${maxWaitingBytes} bytes).`
      throw rejection(target, cause)
    }
    const expected = sum(all.map((it) => it.jobs * this.#expectedOf(it.target)))
    this.#beingStored.add(own)
    try {
      const isFull = (): boolean => this.#unfetchedBytes + expected > maxResultBytes
      if (isFull()) await Promise.all(this.writes)
      if (isFull() || this.options.clock.now() >= this.#recountAt) await this.#recount(store)
      if (isFull()) {
        const cause = `Responses that have not been fetched take ${this.#unfetchedBytes} bytes, and those to come about ${expected}, which is over job_results_size (${maxResultBytes}). Fetch responses, raise it, or lower job_retention.`
        throw rejection(target, cause)
      }
      // Otherwise one response that was too large for the disk would shut its target out for good.
      const isAlone = this.#unfetchedBytes === 0 && sum(all.map((it) => it.jobs)) === 1
      return await create(isAlone ? recordBytes : expected)
    } finally {
      this.#beingStored.delete(own)
    }
  }

  noteResponse(target: Target, response: JobResponse): void {
    const [key, bytes] = [targetKey(target), storedBytes(response)]
    this.#unfetchedBytes += bytes
    if (response.outcome.kind !== 'done') return
    const mean = this.#responseBytes.get(key) ?? bytes
    this.#responseBytes.set(key, Math.floor(mean + (bytes - mean) / 4))
  }

  #expectedOf(target: Target): number {
    return this.#responseBytes.get(targetKey(target)) ?? recordBytes
  }

  /** A database reads a row for each response, so a count is reused for ten times as long as it took. */
  #recount(store: JobStore): Promise<void> {
    const { clock, retentionMs } = this.options
    const startedAt = clock.now()
    this.#counting ??= store
      .unfetchedBytes(clock.epoch() - retentionMs)
      .then((bytes) => {
        this.#unfetchedBytes = bytes
        this.#recountAt = clock.now() + 10 * (clock.now() - startedAt)
      })
      .finally(() => {
        this.#counting = undefined
      })
    return this.#counting
  }
}

export function rejection(
  { kind, name }: Target,
  cause: string,
  code: ErrorCode = 'QUEUE_FULL',
): ServeError {
  return new ServeError(code, `The job was not accepted for ${kind} ${name}.`, cause)
}
