import type { Cancel } from '../../base/core/clock.js'
import {
  explain,
  type Failure,
  isUnavailable,
  isWorkerCrash,
  messageOf,
  TransientError,
} from '../../base/core/errors.js'
import { buffered, failureIn, noTiming, type Target } from '../../base/core/inference.js'
import type { NodeReport, RunJournal } from '../../base/core/run.js'
import type { Lease, Servable } from '../../base/core/servable.js'
import {
  type Job,
  type JobResponse,
  type JobStore,
  requeued,
  shortIdOf,
  storedBytes,
  targetKey,
} from '../../storage/job-store.js'
import type { JobSetting } from './job-source.js'
import { TargetQueue } from './target-queue.js'

export interface RunnerOptions extends JobSetting {
  /** It could start another job. */
  onRoom(): void
  /** The job is over, and its answer is on disk. */
  onFinished(job: Job, answer: JobResponse): void
  /** Its answer is in `unsaved`. */
  onUnsaved(job: Job, answer: JobResponse): void
}

/** A finished job whose store has not taken its answer yet. */
export interface Unsaved {
  readonly job: Job
  readonly response: JobResponse
  isFetched: boolean
}

interface Attempt {
  isCalledOff: boolean
  cancel?: Cancel
  park?: () => void
}

const retryMs = 250
const maxWorkerCrashes = 3
const suspectAfterInterruptions = 2
const maxInterruptions = 5

/** Takes stored jobs to their end. */
export class JobRunner {
  readonly unsaved = new Map<string, Unsaved>()
  readonly #lanes = new Map<string, TargetQueue>()
  readonly #attempts = new Map<string, Attempt>()
  /** With the id of the job that each is for. */
  readonly #busy = new Map<Promise<unknown>, string>()
  #lastSuspect: Promise<unknown> = Promise.resolve()
  #lastAlone: Promise<unknown> = Promise.resolve()
  #isParking = false

  constructor(private readonly options: RunnerOptions) {}

  get waiting(): number {
    return [...this.#lanes.values()].reduce((sum, lane) => sum + lane.waiting.size, 0)
  }

  get running(): number {
    return this.#attempts.size
  }

  /** Of the jobs that it has and has not finished with. */
  get ids(): Set<string> {
    const waiting = [...this.#lanes.values()].flatMap((lane) => [...lane.waiting.keys()])
    return new Set([...waiting, ...this.#busy.values()])
  }

  loadOf(target: Target): number {
    return this.#lanes.get(targetKey(target))?.load ?? 0
  }

  add(job: Job): void {
    if (this.#isParking) return
    if (job.interruptions < maxInterruptions) {
      this.#laneOf(job.target).add(job)
      return
    }
    const message = `The server died ${job.interruptions} times in a row while this job ran.`
    const detail =
      'Its input may crash the runtime. With "isolation: process", that costs only a worker.'
    this.#logError(job, `${message} It is not tried again.`)
    void this.#track(job, this.#finish(job, unstarted({ code: 'INTERNAL', message, detail })))
  }

  async cancel(job: Job): Promise<void> {
    const { stores, clock, onFinished } = this.options
    const answer = unstarted({ code: 'JOB_CANCELLED', message: `Job ${job.id} was cancelled.` })
    const nodes = job.nodes.map((node) =>
      node.state === 'running' ? { ...node, state: 'cancelled' as const } : node,
    )
    const ending = { status: 'cancelled', nodes, finishedAt: clock.epoch() } as const
    const store = await stores.open()
    if (await store.finish(job.id, ending, answer)) onFinished({ ...job, ...ending }, answer)
    this.drop(job.id)
  }

  /** Stops working on a job, and leaves its record as it is. */
  drop(id: string): void {
    for (const lane of this.#lanes.values()) lane.remove(id)
    this.#callOff(this.#attempts.get(id), 'cancel')
  }

  /** Gives up the jobs whose target cannot take them here, and returns them. */
  dropStalled(): Job[] {
    const stalled = [...this.#lanes.values()].filter((lane) => lane.isStalled)
    const jobs = stalled.flatMap((lane) => [...lane.waiting.values()])
    for (const { id } of jobs) this.drop(id)
    return jobs
  }

  /** Starts no more jobs or nodes. Resolves once the nodes that were running have been saved. */
  async park(): Promise<void> {
    this.#isParking = true
    for (const lane of this.#lanes.values()) lane.clear()
    for (const attempt of this.#attempts.values()) this.#callOff(attempt, 'park')
    while (this.#busy.size > 0) await Promise.allSettled(this.#busy.keys())
  }

  #callOff(attempt: Attempt | undefined, how: 'cancel' | 'park'): void {
    if (attempt === undefined) return
    attempt.isCalledOff = true
    attempt[how]?.()
  }

  #laneOf(target: Target): TargetQueue {
    const key = targetKey(target)
    const lane =
      this.#lanes.get(key) ??
      new TargetQueue(target, {
        ...this.options,
        run: (job, lease) => this.#track(job, this.#runInTurn(job, lease)),
        abandon: (job, failure) => void this.#track(job, this.#finish(job, unstarted(failure))),
        isOverdue: (job) => this.#isOverdue(job.createdAt),
        onEmpty: () => this.#lanes.delete(key),
      })
    this.#lanes.set(key, lane)
    return lane
  }

  /**
   * So that only the job at fault is failed, those that were running at several of the server's
   * deaths take turns, and no other job runs beside a last attempt.
   */
  #runInTurn(job: Job, lease: Lease): Promise<Job | undefined> {
    const isSuspect = job.interruptions >= suspectAfterInterruptions
    const isLast = job.interruptions === maxInterruptions - 1
    let earlier = isSuspect ? this.#lastSuspect : this.#lastAlone
    if (isLast) earlier = Promise.allSettled(this.#busy.keys())
    const turn = earlier.then(() => this.#run(job, lease))
    if (isSuspect) this.#lastSuspect = turn
    if (isLast) this.#lastAlone = turn
    return turn
  }

  async #run(job: Job, lease: Lease): Promise<Job | undefined> {
    if (this.#isParking) return undefined
    const isModel = job.target.kind === 'model'
    const attempts = isModel ? (job.nodes[0]?.attempts ?? 0) + 1 : 1
    const crashes = attempts - 1 - job.interruptions
    const own: NodeReport = { name: job.target.name, state: 'running', attempts, ms: 0 }
    const started = { ...job, nodes: isModel ? [own] : job.nodes }
    const answer = await this.#attempt(started, lease.servable, crashes > 0)
    const failure = answer?.outcome.kind === 'failed' ? answer.outcome.failure : undefined
    const mayRetry = answer && mayBeBlameless(answer) && crashes + 1 < maxWorkerCrashes
    // A target that is going away gets no new workers, but memory comes free by itself.
    const mayRecover = !lease.isDraining || failure?.code === 'REQUEST_MEMORY_FULL'
    const mustWait = isUnavailable(failure) && mayRecover && !this.#isOverdue(job.createdAt)
    if (answer === undefined || failure?.code === 'CANCELLED' || mayRetry || mustWait) {
      const progress = requeued(answer?.timing.nodes ?? (mayRetry ? started : job).nodes)
      if (mayRetry && !this.#isParking) return this.#run({ ...job, ...progress }, lease)
      // A job that is still marked as running at the next start counts as interrupted.
      await this.#retry(job, 'progress', (store) => store.update(job.id, progress))
      return mustWait && !this.#isParking ? { ...job, ...progress } : undefined
    }
    const kept = lease.acquire()
    const saved = this.#track(job, this.#finish(job, answer, attempts)).then(() => kept.release())
    // The next job's start can share this commit, unless answers pile up or it may be the killer.
    if (this.unsaved.size > 0 || job.interruptions > 0) await saved
    return undefined
  }

  /** Goes on from the last checkpoints. Undefined if the job has finished, or was called off first. */
  async #attempt(job: Job, target: Servable, isSuspect: boolean): Promise<JobResponse | undefined> {
    const attempt: Attempt = { isCalledOff: false }
    const reservation = this.options.memory.open()
    this.#attempts.set(job.id, attempt)
    try {
      // Its body stays on disk until there is room for it.
      while (reservation.reserve('body', job.bytes) !== undefined) {
        await this.#pause()
        if (attempt.isCalledOff) return undefined
      }
      const store = await this.options.stores.open()
      // If this job is what kills the server, the next start must know that it ran.
      const work = await this.#retry(job, 'start', () => store.start(job.id, job.nodes))
      if (work === undefined || attempt.isCalledOff) return undefined
      // Without its progress on disk, the job still finishes; only a restart would repeat work.
      const complain = (error: unknown): void =>
        this.#logError(job, `Cannot save the job's progress: ${explain(error)}`)
      let live: readonly NodeReport[] = []
      const update = (interruptions?: 0): Promise<void> => {
        const nodes = live.map((report) => ({ ...report }))
        return store.update(job.id, { status: 'running', nodes, interruptions }).catch(complain)
      }
      const journal: RunJournal = {
        checkpoints: work.checkpoints,
        progress(reports) {
          live = reports
          void update()
        },
        async save(checkpoint) {
          const isSaved = await store.checkpoint(job.id, checkpoint).then(() => true, complain)
          // Every node that ran when the server died has now finished, so none of them killed it.
          const isCleared = job.interruptions > 0 && live.every((it) => it.state !== 'running')
          if (isSaved && isCleared) await update(0)
        },
        onPark(listener) {
          attempt.park = listener
        },
      }
      const version = job.target.kind === 'model' ? target.first.version : undefined
      return await new Promise((resolve) => {
        attempt.cancel = target.infer(
          { ...work.request, version: job.target.version, isSuspect, journal, reservation },
          buffered((outcome, timing) => resolve({ outcome, timing, version }), reservation),
        )
      })
    } catch (error) {
      const message = 'Cannot read the job from its store'
      return unstarted({ code: 'INTERNAL', message, detail: messageOf(error) })
    } finally {
      reservation.close()
      this.#attempts.delete(job.id)
    }
  }

  /** While the store refuses the answer, it stays in `unsaved` until it is fetched or expires. */
  async #finish(job: Job, given: JobResponse, attempts = 1): Promise<void> {
    const { clock, maxResultBytes, onFinished, onUnsaved } = this.options
    const answer = withinLimit(given, maxResultBytes)
    const { outcome, timing } = answer
    const status = outcome.kind === 'done' && !failureIn(outcome.payload) ? 'succeeded' : 'failed'
    const own: NodeReport = { name: job.target.name, state: status, attempts, ms: timing.runMs }
    const nodes = timing.nodes ?? (timing.batchSize === 0 ? [] : [own])
    const ending = { status, nodes, finishedAt: clock.epoch() } as const
    const result = { job: { ...job, ...ending }, response: answer, isFetched: false }
    const isFirst = await this.#retry(job, 'answer', (store) => {
      const saved =
        result.isFetched || (this.unsaved.has(job.id) && this.#isOverdue(ending.finishedAt))
          ? store.finish(job.id, { ...ending, finishedAt: 0 }, expired)
          : store.finish(job.id, ending, answer)
      return saved.catch(async (error: unknown) => {
        // The server has not died under it, so this run is not to count against it.
        if (this.#isParking) await store.update(job.id, requeued(job.nodes))
        this.unsaved.set(job.id, result)
        onUnsaved(result.job, answer)
        throw error
      })
    })
    this.unsaved.delete(job.id)
    if (isFirst) onFinished(result.job, answer)
  }

  /** A full disk, or a database that is away, must not fail a job. Undefined if the server stops first. */
  async #retry<Result>(
    job: Job,
    what: 'start' | 'progress' | 'answer',
    write: (store: JobStore) => Promise<Result>,
  ): Promise<Result | undefined> {
    for (let tries = 1; ; tries++) {
      try {
        return await write(await this.options.stores.open())
      } catch (error) {
        if (what === 'start' && !(error instanceof TransientError)) throw error
        if (tries === 1) this.#logError(job, `Cannot save the job's ${what}: ${explain(error)}`)
        if (this.#isParking) return undefined
        await this.#pause()
      }
    }
  }

  #pause(): Promise<void> {
    return new Promise((resolve) => this.options.clock.after(retryMs, resolve))
  }

  #isOverdue(since: number): boolean {
    return this.options.clock.epoch() - since > this.options.retentionMs
  }

  #logError({ id }: Job, message: string): void {
    this.options.logger.error({ jobId: shortIdOf(id) }, message)
  }

  #track<Result>({ id }: Job, work: Promise<Result>): Promise<Result> {
    this.#busy.set(work, id)
    return work.finally(() => this.#busy.delete(work))
  }
}

/** Stored in place of an answer that may go, with a time that the next sweep removes. */
const expired = unstarted({ code: 'JOB_NOT_FOUND', message: 'The job has expired.' })

/** A job that hung with no other request beside it would only hang again. */
function mayBeBlameless({ outcome, timing }: JobResponse): boolean {
  if (outcome.kind !== 'failed' || timing.nodes !== undefined) return false
  const { failure } = outcome
  return isWorkerCrash(failure) || (failure.code === 'WORKER_HUNG' && timing.batchSize > 1)
}

function unstarted(failure: Failure): JobResponse {
  return { outcome: { kind: 'failed', failure }, timing: noTiming }
}

function withinLimit(answer: JobResponse, maxBytes: number): JobResponse {
  const bytes = storedBytes(answer)
  if (bytes <= maxBytes) return answer
  const message = `The answer needs ${bytes} bytes, over job_results_size (${maxBytes}).`
  return { ...answer, outcome: { kind: 'failed', failure: { code: 'INTERNAL', message } } }
}
