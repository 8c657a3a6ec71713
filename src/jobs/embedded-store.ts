import { mkdirSync, statSync } from 'node:fs'
import { join } from 'node:path'
import { type Database, open, type RootDatabase } from 'lmdb'
import { ServeError } from '../core/errors.js'
import type { Checkpoint } from '../core/run.js'
import {
  isFinished,
  type Job,
  type JobAnswer,
  type JobProgress,
  type JobRequest,
  type JobStore,
  storedBytes,
} from './job-store.js'
import { Reserve } from './reserve.js'

const format = 1

/** Jobs in an LMDB folder. Its commits wait for the disk on another thread. */
export class EmbeddedStore implements JobStore {
  readonly #root: RootDatabase
  readonly #meta: Database<number, 'format' | 'resultBytes' | 'created'>
  readonly #jobs: Database<Job, string>
  readonly #keys: Database<string, string>
  /** Of unfinished jobs only, with their order of arrival. */
  readonly #order: Database<number, string>
  readonly #requests: Database<JobRequest, string>
  readonly #checkpoints: Database<Checkpoint, [id: string, node: string]>
  readonly #answers: Database<JobAnswer, string>
  /** The bytes of each finished job, oldest first. */
  readonly #finished: Database<number, [finishedAt: number, id: string]>
  readonly #reserve: Reserve
  #lastExpiry: Promise<unknown> = Promise.resolve()

  constructor(private readonly folder: string) {
    this.#reserve = new Reserve(join(folder, 'reserve'))
    // Requests are users' data.
    mkdirSync(folder, { recursive: true, mode: 0o700 })
    this.#root = open({
      path: folder,
      noSubdir: false,
      // With it, a commit would resolve before it is flushed.
      overlappingSync: false,
      // With it, a failed commit rejects a promise that nobody can reach, which ends the process.
      eventTurnBatching: false,
    })
    this.#meta = this.#root.openDB({ name: 'meta' })
    if ((this.#meta.get('format') ?? format) > format) {
      void this.#root.close()
      throw new ServeError('INTERNAL', 'A newer version of ortserve wrote it')
    }
    if (this.#meta.get('format') !== format) this.#meta.putSync('format', format)
    this.#jobs = this.#root.openDB({ name: 'jobs' })
    this.#keys = this.#root.openDB({ name: 'keys' })
    this.#order = this.#root.openDB({ name: 'order' })
    this.#requests = this.#root.openDB({ name: 'requests' })
    this.#checkpoints = this.#root.openDB({ name: 'checkpoints' })
    this.#answers = this.#root.openDB({ name: 'answers' })
    this.#finished = this.#root.openDB({ name: 'finished' })
  }

  /** Throws, or crashes the process, if the file is damaged. */
  readThrough(): void {
    const { pageSize, lastPageNumber } = this.#root.getStats() as Record<string, number>
    const { size } = statSync(join(this.folder, 'data.mdb'))
    // Bodies are most of the file, and reading a damaged one only throws, unless it was cut off.
    const mayBeCutOff = size < (Number(lastPageNumber) + 1) * Number(pageSize)
    const small: Database[] = [this.#meta, this.#jobs, this.#keys, this.#order, this.#finished]
    const large: Database[] = [this.#requests, this.#checkpoints, this.#answers]
    for (const table of [...small, ...large]) {
      const entries = mayBeCutOff || small.includes(table) ? table.getRange() : table.getKeys()
      let count = 0
      for (const _ of entries) count += 1
      if (count !== (table.getStats() as { entryCount: number }).entryCount) {
        throw new Error('Some of its records cannot be read')
      }
    }
  }

  create(job: Job, request: JobRequest): Promise<Job> {
    void this.#reserve.fill()
    return this.#write(() => {
      const earlier = job.idempotency && this.#withKey(job.idempotency.key)
      if (earlier !== undefined) return earlier
      if (job.idempotency !== undefined) this.#keys.putSync(job.idempotency.key, job.id)
      this.#jobs.putSync(job.id, job)
      this.#order.putSync(job.id, this.#add('created', 1))
      this.#requests.putSync(job.id, request)
      return job
    })
  }

  async get(id: string): Promise<Job | undefined> {
    return this.#jobs.get(id)
  }

  async findByKey(key: string): Promise<Job | undefined> {
    return this.#withKey(key)
  }

  async unfinished(): Promise<Job[]> {
    const order = [...this.#order.getRange()].sort((one, other) => one.value - other.value)
    return order.flatMap(({ key }) => this.#jobs.get(key) ?? [])
  }

  async work(id: string): ReturnType<JobStore['work']> {
    const request = this.#requests.get(id)
    return (
      request && {
        request,
        checkpoints: [...this.#checkpoints.getRange(rangeOf(id))].map(({ value }) => value),
      }
    )
  }

  async update(id: string, progress: JobProgress): Promise<void> {
    await this.#whileUnfinished(id, (job) => this.#jobs.putSync(id, { ...job, ...progress }))
  }

  async checkpoint(id: string, checkpoint: Checkpoint): Promise<void> {
    await this.#whileUnfinished(id, (job) => {
      this.#checkpoints.putSync([id, checkpoint.report.name], checkpoint)
      if (job.interruptions > 0) this.#jobs.putSync(id, { ...job, interruptions: 0 })
    })
  }

  finish(
    id: string,
    ending: Parameters<JobStore['finish']>[1],
    answer: JobAnswer,
  ): Promise<boolean> {
    return this.#whileUnfinished(id, (job) => {
      const bytes = storedBytes(answer)
      this.#jobs.putSync(id, { ...job, ...ending })
      this.#answers.putSync(id, answer)
      this.#finished.putSync([ending.finishedAt, id], bytes)
      this.#add('resultBytes', bytes)
      this.#order.removeSync(id)
      this.#requests.removeSync(id)
      for (const key of [...this.#checkpoints.getKeys(rangeOf(id))])
        this.#checkpoints.removeSync(key)
    })
  }

  async answer(id: string): Promise<JobAnswer | undefined> {
    return this.#answers.get(id)
  }

  expire(finishedBefore: number, maxBytes: number): Promise<void> {
    const expiry = this.#lastExpiry
      .then(() => this.#expire(finishedBefore, maxBytes, 200))
      .catch(() => this.#reserve.lend(() => this.#expire(finishedBefore, maxBytes, 4)))
    this.#lastExpiry = expiry.catch(() => {})
    return expiry
  }

  async #expire(finishedBefore: number, maxBytes: number, perWrite: number): Promise<void> {
    const nextDue = (): { key: [number, string]; value: number } | undefined => {
      const [oldest] = this.#finished.getRange({ limit: 1 })
      const isTooMuch = (this.#meta.get('resultBytes') ?? 0) > maxBytes
      return oldest && (oldest.key[0] < finishedBefore || isTooMuch) ? oldest : undefined
    }
    // A transaction runs on this thread, so each is kept short.
    while (nextDue() !== undefined) {
      await this.#write(() => {
        for (
          let due = nextDue(), count = 0;
          due !== undefined && count < perWrite;
          due = nextDue(), count++
        ) {
          const [, id] = due.key
          const key = this.#jobs.get(id)?.idempotency?.key
          if (key !== undefined) this.#keys.removeSync(key)
          this.#jobs.removeSync(id)
          this.#answers.removeSync(id)
          this.#finished.removeSync(due.key)
          this.#add('resultBytes', -due.value)
        }
      })
    }
  }

  close(): Promise<void> {
    return this.#root.close()
  }

  /** A child transaction, unlike a plain one, is undone if `change` throws. */
  async #write<Result>(change: () => Result): Promise<Result> {
    try {
      return await this.#root.childTransaction(change)
    } catch (error) {
      // A failed commit has its cause in a second promise, which must not go unheard.
      await (error as { commitError?: Promise<never> }).commitError
      throw error
    }
  }

  #whileUnfinished(id: string, change: (job: Job) => void): Promise<boolean> {
    return this.#write(() => {
      const job = this.#jobs.get(id)
      if (job === undefined || isFinished(job)) return false
      change(job)
      return true
    })
  }

  #withKey(key: string): Job | undefined {
    const id = this.#keys.get(key)
    return id === undefined ? undefined : this.#jobs.get(id)
  }

  #add(counter: 'resultBytes' | 'created', amount: number): number {
    const total = (this.#meta.get(counter) ?? 0) + amount
    this.#meta.putSync(counter, total)
    return total
  }
}

/** Every key that starts with this id: no name sorts after the byte 255. */
function rangeOf(id: string): { start: [string]; end: [string, Buffer] } {
  return { start: [id], end: [id, Buffer.of(255)] }
}
