import { join } from 'node:path'
import { setImmediate as nextTurn } from 'node:timers/promises'
import type { Checkpoint } from '../core/run.js'
import { Turns } from '../core/turns.js'
import { keysUnder, LmdbFolder, type Table } from '../state/lmdb-folder.js'
import {
  isFinished,
  type Job,
  type JobAnswer,
  type JobProgress,
  type JobRequest,
  type JobStatus,
  type JobStore,
  mostSearched,
  storedBytes,
} from './job-store.js'
import { Reserve } from './reserve.js'

/** In format 1, an idempotency key has no owner, and stays with its job. */
const format = 2

/** Jobs in an LMDB folder. */
export class EmbeddedStore implements JobStore {
  readonly #folder: LmdbFolder
  readonly #jobs: Table<Job, string>
  readonly #keys: Table<string, string>
  /** Of unfinished jobs only, with their order of arrival. */
  readonly #order: Table<number, string>
  readonly #requests: Table<JobRequest, string>
  readonly #checkpoints: Table<Checkpoint, [id: string, node: string]>
  readonly #answers: Table<JobAnswer, string>
  /** The bytes of each finished job, oldest first. */
  readonly #finished: Table<number, [finishedAt: number, id: string]>
  readonly #reserve: Reserve
  readonly #expiries = new Turns()

  constructor(path: string) {
    this.#reserve = new Reserve(join(path, 'reserve'))
    this.#folder = new LmdbFolder(path, format)
    this.#jobs = this.#folder.table('jobs')
    this.#keys = this.#folder.table('keys')
    this.#order = this.#folder.table('order')
    this.#requests = this.#folder.table('requests')
    this.#checkpoints = this.#folder.table('checkpoints')
    this.#answers = this.#folder.table('answers')
    this.#finished = this.#folder.table('finished')
  }

  readThrough(): void {
    this.#folder.readThrough(
      [this.#jobs, this.#keys, this.#order, this.#finished],
      [this.#requests, this.#checkpoints, this.#answers],
    )
  }

  create(job: Job, request: JobRequest): Promise<Job> {
    void this.#reserve.fill()
    return this.#folder.write(() => {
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

  releaseKey(id: string): Promise<void> {
    return this.#folder.write(() => this.#releaseKey(id))
  }

  async unfinished(): Promise<Job[]> {
    const order = [...this.#order.getRange()].sort((one, other) => one.value - other.value)
    return order.flatMap(({ key }) => this.#jobs.get(key) ?? [])
  }

  async recent(most: number, status?: JobStatus): Promise<Job[]> {
    const ids: string[] = []
    if (status === undefined || !isFinished({ status })) {
      const order = [...this.#order.getRange()].sort((one, other) => other.value - one.value)
      for (const { key } of order) ids.push(key)
    }
    if (status === undefined || isFinished({ status })) {
      const limit = status === undefined ? most : mostSearched
      for (const [, id] of this.#finished.getKeys({ reverse: true, limit })) ids.push(id)
    }
    const found: Job[] = []
    for (const [position, id] of ids.entries()) {
      if (found.length === most) break
      // Reads run on this thread, which has requests to answer too.
      if (position % 200 === 199) await nextTurn()
      const job = this.#jobs.get(id)
      if (job !== undefined && job.status === (status ?? job.status)) found.push(job)
    }
    return found
  }

  async work(id: string): ReturnType<JobStore['work']> {
    const request = this.#requests.get(id)
    return (
      request && {
        request,
        checkpoints: [...this.#checkpoints.getRange(keysUnder(id))].map(({ value }) => value),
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
      for (const key of [...this.#checkpoints.getKeys(keysUnder(id))])
        this.#checkpoints.removeSync(key)
    })
  }

  async answer(id: string): Promise<JobAnswer | undefined> {
    return this.#answers.get(id)
  }

  expire(finishedBefore: number, maxBytes: number): Promise<void> {
    const expire = (perWrite: number) => this.#expire(finishedBefore, maxBytes, perWrite)
    return this.#expiries.take(() => expire(200).catch(() => this.#reserve.lend(() => expire(4))))
  }

  async #expire(finishedBefore: number, maxBytes: number, perWrite: number): Promise<void> {
    const nextDue = (): { key: [number, string]; value: number } | undefined => {
      const [oldest] = this.#finished.getRange({ limit: 1 })
      const isTooMuch = (this.#folder.meta.get('resultBytes') ?? 0) > maxBytes
      return oldest && (oldest.key[0] < finishedBefore || isTooMuch) ? oldest : undefined
    }
    // A transaction runs on this thread, so each is kept short.
    while (nextDue() !== undefined) {
      await this.#folder.write(() => {
        for (
          let due = nextDue(), count = 0;
          due !== undefined && count < perWrite;
          due = nextDue(), count++
        ) {
          const [, id] = due.key
          this.#releaseKey(id)
          this.#jobs.removeSync(id)
          this.#answers.removeSync(id)
          this.#finished.removeSync(due.key)
          this.#add('resultBytes', -due.value)
        }
      })
    }
  }

  close(): Promise<void> {
    return this.#folder.close()
  }

  #whileUnfinished(id: string, change: (job: Job) => void): Promise<boolean> {
    return this.#folder.write(() => {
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

  #releaseKey(id: string): void {
    const key = this.#jobs.get(id)?.idempotency?.key
    if (key !== undefined && this.#keys.get(key) === id) this.#keys.removeSync(key)
  }

  #add(counter: 'resultBytes' | 'created', amount: number): number {
    const total = (this.#folder.meta.get(counter) ?? 0) + amount
    this.#folder.meta.putSync(counter, total)
    return total
  }
}
