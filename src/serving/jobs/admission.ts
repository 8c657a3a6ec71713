import { type ErrorCode, ServeError } from '../../base/core/errors.js'
import type { Target } from '../../base/core/inference.js'
import { sum } from '../../base/core/numbers.js'
import {
  type Backlog,
  type JobResponse,
  type JobStore,
  recordBytes,
  storedBytes,
  targetKey,
} from '../../storage/job-store.js'
import type { JobSetting, JobSource } from './job-source.js'

/** Accepts a job only if its answer, and those of the jobs ahead of it, can be expected to fit. */
export class Admission {
  /** By target, a moving mean of what an answer takes. */
  readonly #answerBytes = new Map<string, number>()
  readonly #beingStored = new Set<Backlog>()
  #unfetchedBytes = 0
  #recountAt = 0
  #counting: Promise<void> | undefined

  constructor(
    private readonly setting: JobSetting,
    private readonly feed: JobSource,
    /** Among them are the marks of answers that were fetched just now. */
    private readonly writes: ReadonlySet<Promise<unknown>>,
  ) {}

  /** Calls `create` with the bytes to keep free for answers, or rejects with the limit and its fix. */
  async admit<Result>(
    target: Target,
    bytes: number,
    store: JobStore,
    create: (reservedBytes: number) => Promise<Result>,
  ): Promise<Result> {
    const { maxWaiting, maxWaitingBytes, maxResultBytes } = this.setting
    const own = { target, jobs: 1, bytes }
    const all = [...this.feed.backlogs.values(), ...this.#beingStored, own]
    if (this.feed.waiting + this.#beingStored.size >= maxWaiting)
      throw refusal(target, `There are ${maxWaiting} jobs waiting, which is max_waiting_jobs.`)
    if (sum(all.map((it) => it.bytes)) > maxWaitingBytes) {
      const cause = `With it, the unfinished jobs would be over waiting_jobs_size (${maxWaitingBytes} bytes).`
      throw refusal(target, cause)
    }
    const expected = sum(all.map((it) => it.jobs * this.#expectedOf(it.target)))
    this.#beingStored.add(own)
    try {
      const isFull = (): boolean => this.#unfetchedBytes + expected > maxResultBytes
      if (isFull()) await Promise.all(this.writes)
      if (isFull() || this.setting.clock.now() >= this.#recountAt) await this.#recount(store)
      if (isFull()) {
        const cause = `Answers that have not been fetched take ${this.#unfetchedBytes} bytes, and those to come about ${expected}, which is over job_results_size (${maxResultBytes}). Fetch answers, raise it, or lower job_retention.`
        throw refusal(target, cause)
      }
      // Otherwise one answer that was too large for the disk would shut its target out for good.
      const isAlone = this.#unfetchedBytes === 0 && sum(all.map((it) => it.jobs)) === 1
      return await create(isAlone ? recordBytes : expected)
    } finally {
      this.#beingStored.delete(own)
    }
  }

  noteAnswer(target: Target, answer: JobResponse): void {
    const [key, bytes] = [targetKey(target), storedBytes(answer)]
    this.#unfetchedBytes += bytes
    if (answer.outcome.kind !== 'done') return
    const mean = this.#answerBytes.get(key) ?? bytes
    this.#answerBytes.set(key, Math.floor(mean + (bytes - mean) / 4))
  }

  #expectedOf(target: Target): number {
    return this.#answerBytes.get(targetKey(target)) ?? recordBytes
  }

  /** In a database this reads a row for each answer, so a count stands for ten times as long as it took. */
  #recount(store: JobStore): Promise<void> {
    const { clock, retentionMs } = this.setting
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

export function refusal(
  { kind, name }: Target,
  cause: string,
  code: ErrorCode = 'QUEUE_FULL',
): ServeError {
  return new ServeError(code, `The job was not accepted for ${kind} ${name}.`, cause)
}
