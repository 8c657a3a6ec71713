import { rmSync } from 'node:fs'
import { join } from 'node:path'
import { setImmediate as nextTurn } from 'node:timers/promises'
import { messageOf, TransientError } from '../../base/core/errors.js'
import type { Checkpoint } from '../../base/core/inference.js'
import {
  isFinished,
  type Job,
  type JobEnding,
  type JobProgress,
  type JobRequest,
  type JobResponse,
  type JobStatus,
  type JobStore,
  type JobWork,
  maxSearched,
  recordBytes,
  storedBytes,
} from '../job-store.js'
import { bytesPerWrite, keysUnder, LmdbFolder, type Table } from './lmdb-folder.js'

/** In format 1, an idempotency key has no owner and stays with its job, and no response is marked as fetched. */
const format = 2
/** Even a delete needs free pages. A new job leaves this much, and a response half of it. */
const spareBytes = 4 * bytesPerWrite
const large = { isLarge: true }

type FinishKey = [finishedAt: number, id: string]
type Counter = 'resultBytes' | 'fetchedBytes' | 'created'

/** The job store in an LMDB folder. */
export class EmbeddedJobs extends LmdbFolder implements JobStore {
  readonly #jobs = this.table<Job>('jobs')
  /** Job ids, by idempotency key. */
  readonly #keys = this.table<string>('keys')
  /** Of unfinished jobs only, with their order of arrival. */
  readonly #order = this.table<number>('order')
  readonly #requests = this.table<JobRequest>('requests', large)
  readonly #checkpoints = this.table<Checkpoint, [id: string, node: string]>('checkpoints', large)
  readonly #responses = this.table<JobResponse>('answers', large)
  /** These two hold the bytes of each job, oldest first. */
  readonly #finished = this.table<number, FinishKey>('finished')
  readonly #fetched = this.table<number, FinishKey>('fetched')

  constructor(path: string) {
    // Format 1 kept its spare room in a file of its own.
    rmSync(join(path, 'reserve'), { force: true })
    super(path, format)
  }

  create(job: Job, request: JobRequest, reservedBytes = 0): Promise<Job> {
    return this.#withRoom(recordBytes + job.bytes, spareBytes + reservedBytes, () =>
      this.write(() => {
        const earlier = job.idempotency && this.#withKey(job.idempotency.key)
        if (earlier !== undefined) return earlier
        if (job.idempotency !== undefined) this.#keys.putSync(job.idempotency.key, job.id)
        this.#jobs.putSync(job.id, job)
        this.#order.putSync(job.id, this.#add('created', 1))
        this.#requests.putSync(job.id, request)
        return job
      }),
    )
  }

  async get(id: string): Promise<Job | undefined> {
    return this.#jobs.get(id)
  }

  async findByKey(key: string): Promise<Job | undefined> {
    return this.#withKey(key)
  }

  releaseKey(id: string): Promise<void> {
    return this.write(() => this.#releaseKey(id))
  }

  async unfinished(): Promise<Job[]> {
    return this.#unfinishedIds().flatMap((id) => this.#jobs.get(id) ?? [])
  }

  async recent(max: number, status?: JobStatus): Promise<Job[]> {
    const isOver = status && isFinished({ status })
    const ids = isOver ? [] : this.#unfinishedIds().reverse()
    if (isOver !== false) {
      const limit = isOver ? maxSearched : max
      for (const [, id] of this.#finished.getKeys({ reverse: true, limit })) ids.push(id)
    }
    const found: Job[] = []
    for (const [position, id] of ids.entries()) {
      if (found.length === max) break
      // Reads run on this thread, which has requests to serve too.
      if (position % 200 === 199) await nextTurn()
      const job = this.#jobs.get(id)
      if (job !== undefined && job.status === (status ?? job.status)) found.push(job)
    }
    return found
  }

  async start(id: string, nodes: Job['nodes']): Promise<JobWork | undefined> {
    await this.update(id, { status: 'running', nodes }).catch((error: unknown) => {
      throw new TransientError('NOT_SAVED', messageOf(error))
    })
    const request = this.#requests.get(id)
    const checkpoints = [...this.#checkpoints.getRange(keysUnder(id))].map(({ value }) => value)
    return request && { request, checkpoints }
  }

  async update(id: string, progress: JobProgress): Promise<void> {
    await this.#whileUnfinished(id, (job) => {
      const interruptions = progress.interruptions ?? job.interruptions
      this.#jobs.putSync(id, { ...job, ...progress, interruptions })
    })
  }

  async checkpoint(id: string, checkpoint: Checkpoint): Promise<void> {
    const put = (): unknown => this.#checkpoints.putSync([id, checkpoint.report.name], checkpoint)
    const bytes = Buffer.byteLength(checkpoint.result.data)
    await this.#withRoom(bytes, spareBytes, () => this.#whileUnfinished(id, put))
  }

  finish(id: string, ending: JobEnding, response: JobResponse): Promise<boolean> {
    const bytes = storedBytes(response)
    const write = (): Promise<boolean> =>
      this.#whileUnfinished(id, (job) => {
        this.#jobs.putSync(id, { ...job, ...ending })
        this.#responses.putSync(id, response)
        this.#finished.putSync([ending.finishedAt, id], bytes)
        this.#add('resultBytes', bytes)
        this.#order.removeSync(id)
        this.#requests.removeSync(id)
        for (const key of [...this.#checkpoints.getKeys(keysUnder(id))])
          this.#checkpoints.removeSync(key)
      })
    // Its request gives back about the room of a body and some headers.
    const isCovered = bytes - recordBytes <= (this.#jobs.get(id)?.bytes ?? 0) + 100
    return isCovered ? write() : this.#withRoom(bytes, spareBytes / 2, write)
  }

  async response(id: string): Promise<JobResponse | undefined> {
    return this.#responses.get(id)
  }

  markFetched(id: string, isFetched: boolean): Promise<void> {
    return this.write(() => this.#mark(id, isFetched))
  }

  async unfetchedBytes(): Promise<number> {
    return this.#count('resultBytes') - this.#count('fetchedBytes')
  }

  async expire(finishedBefore: number, maxBytes: number): Promise<void> {
    await this.#removeWhile(this.#finished, (finishedAt) => finishedAt < finishedBefore)
    await this.#removeWhile(this.#fetched, () => this.#count('resultBytes') > maxBytes)
  }

  /** Writes once the file has room for `bytes`, and `keptBytes` besides. Fetched responses are evicted for it. */
  async #withRoom<Result>(
    bytes: number,
    keptBytes: number,
    write: () => Promise<Result>,
  ): Promise<Result> {
    // LMDB gives a large value whole pages, and leaves those of small ones half empty.
    const taken = bytes + Math.min(bytes, 4096)
    this.pendingBytes += taken
    const needed = this.pendingBytes + keptBytes
    try {
      for (;;) {
        const missing = await this.reserve(needed)
        try {
          if (missing > 0) throw new Error('The disk is full')
          // It can still fail, since a large value needs its pages in a row.
          return await write()
        } catch (error) {
          if (Math.max(1, missing) > 2 * this.#count('fetchedBytes')) throw error
          const enough = this.#count('resultBytes') - Math.max(taken, missing) / 2
          await this.#removeWhile(this.#fetched, () => this.#count('resultBytes') > enough)
        }
      }
    } finally {
      this.pendingBytes -= taken
    }
  }

  async #removeWhile(
    sizes: Table<number, FinishKey>,
    isDue: (finishedAt: number) => boolean,
  ): Promise<void> {
    const nextDue = (): FinishKey | undefined => {
      const [oldest] = sizes.getKeys({ limit: 1 })
      return oldest && isDue(oldest[0]) ? oldest : undefined
    }
    // A transaction runs on this thread, and takes free pages, so each is kept short.
    const removeSome = (max: number): void => {
      for (let due = nextDue(), count = 0; due && count < max; due = nextDue(), count++) {
        const [, id] = due
        this.#releaseKey(id)
        this.#mark(id, false)
        this.#add('resultBytes', -(this.#finished.get(due) ?? 0))
        this.#finished.removeSync(due)
        this.#jobs.removeSync(id)
        this.#responses.removeSync(id)
      }
    }
    while (nextDue() !== undefined) {
      const max = Math.min(200, Math.max(1, this.freeBytes() / bytesPerWrite))
      await this.write(() => removeSome(max))
    }
  }

  #mark(id: string, isFetched: boolean): void {
    const key: FinishKey = [this.#jobs.get(id)?.finishedAt ?? -1, id]
    const bytes = this.#finished.get(key)
    if (bytes === undefined || this.#fetched.doesExist(key) === isFetched) return
    if (isFetched) this.#fetched.putSync(key, bytes)
    else this.#fetched.removeSync(key)
    this.#add('fetchedBytes', isFetched ? bytes : -bytes)
  }

  /** Oldest first. */
  #unfinishedIds(): string[] {
    const order = [...this.#order.getRange()].sort((one, other) => one.value - other.value)
    return order.map(({ key }) => key)
  }

  #whileUnfinished(id: string, change: (job: Job) => void): Promise<boolean> {
    return this.write(() => {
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

  #count(counter: Counter): number {
    return this.meta.get(counter) ?? 0
  }

  #add(counter: Counter, amount: number): number {
    const total = this.#count(counter) + amount
    this.meta.putSync(counter, total)
    return total
  }
}
