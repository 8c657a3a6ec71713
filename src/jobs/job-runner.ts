import type { Clock } from '../core/clock.js'
import { explain, type Failure, isWorkerCrash, messageOf } from '../core/errors.js'
import { failureIn, noTiming, type Target } from '../core/inference.js'
import type { Logger } from '../core/logger.js'
import type { NodeReport } from '../core/run.js'
import type { Lease } from '../core/servable.js'
import type { StoreAccess } from '../state/store-access.js'
import { JobRun } from './job-run.js'
import {
  type Job,
  type JobAnswer,
  type JobStatus,
  type JobStore,
  requeued,
  shortIdOf,
  storedBytes,
  targetKey,
} from './job-store.js'
import { Lane } from './lane.js'

export interface RunnerOptions {
  readonly stores: StoreAccess<JobStore>
  readonly clock: Clock
  readonly logger: Logger
  /** How long a job waits for a target that is missing or has no workers. */
  readonly patienceMs: number
  readonly maxAnswerBytes: number
  /** Undefined if there is no such target. */
  find(target: Target): Lease | undefined
  /** One that has lost its name, and is kept for its jobs. */
  inherit(target: Target): Lease | undefined
  /** It could start another job. */
  onRoom(): void
  /** The job is over, and its answer is on disk. */
  onFinished(job: Job, answer: JobAnswer): void
}

const saveRetryMs = 1000
const mostAttempts = 3
const suspectAfterInterruptions = 2
const mostInterruptions = 5

/** Takes stored jobs to their end. */
export class JobRunner {
  readonly #options: RunnerOptions
  readonly #lanes = new Map<string, Lane>()
  readonly #runs = new Map<string, JobRun>()
  /** With the id of the job that each is for. */
  readonly #busy = new Map<Promise<unknown>, string>()
  #lastSuspect: Promise<unknown> = Promise.resolve()
  readonly #unsaved = new Set<Job>()
  #isParking = false

  constructor(options: RunnerOptions) {
    this.#options = options
  }

  get waiting(): number {
    return [...this.#lanes.values()].reduce((sum, lane) => sum + lane.waiting, 0)
  }

  get running(): number {
    return this.#runs.size
  }

  /** Of the jobs that it has and has not finished with. */
  get ids(): Set<string> {
    const waiting = [...this.#lanes.values()].flatMap((lane) => lane.waitingJobs)
    return new Set([...waiting.map(({ id }) => id), ...this.#busy.values()])
  }

  loadOf(target: Target): number {
    return this.#lanes.get(targetKey(target))?.load ?? 0
  }

  /** An answer is waiting for its store to take it. */
  get isHoldingAnswers(): boolean {
    return this.#unsaved.size > 0
  }

  add(job: Job): void {
    if (this.#isParking) return
    if (job.interruptions < mostInterruptions) {
      this.#laneOf(job.target).add(job)
      return
    }
    const message = `The server died ${job.interruptions} times in a row while this job ran.`
    const detail =
      'Its input may crash the runtime. With "isolation: process", that costs only a worker.'
    this.#options.logger.error({ jobId: shortIdOf(job.id) }, `${message} It is not tried again.`)
    void this.#track(job, this.#finish(job, unstarted({ code: 'INTERNAL', message, detail })))
  }

  async cancel(job: Job): Promise<void> {
    const failure: Failure = { code: 'JOB_CANCELLED', message: `Job ${job.id} was cancelled.` }
    const nodes = job.nodes.map((node) =>
      node.state === 'running' ? { ...node, state: 'cancelled' as const } : node,
    )
    await this.#save(job, 'cancelled', nodes, unstarted(failure))
    this.drop(job.id)
  }

  /** Stops working on a job, and leaves its record as it is. */
  drop(id: string): void {
    for (const lane of this.#lanes.values()) lane.remove(id)
    this.#runs.get(id)?.cancel()
  }

  /** Gives up the jobs whose target cannot take them here, and returns them. */
  dropStalled(): Job[] {
    const jobs = [...this.#lanes.values()].flatMap((it) => (it.isStalled ? it.waitingJobs : []))
    for (const { id } of jobs) this.drop(id)
    return jobs
  }

  /** Starts no more jobs or nodes. Resolves once the nodes that were running have been saved. */
  async park(): Promise<void> {
    this.#isParking = true
    for (const lane of this.#lanes.values()) lane.stop()
    for (const run of this.#runs.values()) run.park()
    while (this.#busy.size > 0) await Promise.allSettled(this.#busy.keys())
  }

  #laneOf(target: Target): Lane {
    const { clock, find, inherit, onRoom } = this.#options
    const key = targetKey(target)
    const lane: Lane =
      this.#lanes.get(key) ??
      new Lane({
        clock,
        acquire: () => find(target),
        inherit: () => inherit(target),
        onRoom,
        run: (job, lease) => this.#track(job, this.#runInTurn(job, lease)),
        abandon: (job, failure) => void this.#track(job, this.#finish(job, unstarted(failure))),
        isOverdue: (job) => this.#isOverdue(job),
        onEmpty: () => this.#lanes.delete(key),
      })
    this.#lanes.set(key, lane)
    return lane
  }

  /** Jobs that were running at several crashes take turns, so that only the one at fault is blamed. */
  #runInTurn(job: Job, lease: Lease): Promise<Failure | undefined> {
    if (job.interruptions < suspectAfterInterruptions) return this.#run(job, lease, 1)
    const turn = this.#lastSuspect.then(() =>
      this.#isParking ? undefined : this.#run(job, lease, 1),
    )
    this.#lastSuspect = turn
    return turn
  }

  async #run(job: Job, lease: Lease, attempt: number): Promise<Failure | undefined> {
    const { stores, clock, logger } = this.#options
    const store = await stores.open()
    const run = new JobRun(job, lease.servable, { store, clock, logger, attempt })
    if (this.#isParking) run.park()
    this.#runs.set(job.id, run)
    const answer = await run.answer.catch((error: unknown) =>
      unstarted({
        code: 'INTERNAL',
        message: 'Cannot read the job from its store',
        detail: messageOf(error),
      }),
    )
    this.#runs.delete(job.id)
    const failure = answer?.outcome.kind === 'failed' ? answer.outcome.failure : undefined
    const mayRetry = answer !== undefined && mayBeBlameless(answer) && attempt < mostAttempts
    if (mayRetry && !this.#isParking) return this.#run(job, lease, attempt + 1)
    const mustWait = failure?.code === 'UNAVAILABLE' && !this.#isOverdue(job)
    if (answer === undefined || failure?.code === 'CANCELLED' || mayRetry || mustWait) {
      // A job that is still marked as running at the next start counts as interrupted.
      await store.update(job.id, requeued(answer?.timing.nodes ?? job.nodes)).catch(() => {})
      return mustWait ? failure : undefined
    }
    await this.#finish(job, withinLimit(answer, this.#options.maxAnswerBytes), attempt)
    return undefined
  }

  /** An answer is never dropped: while the store refuses it, it is held and offered again. */
  async #finish(job: Job, answer: JobAnswer, attempts = 1): Promise<void> {
    const { clock, logger } = this.#options
    const { outcome } = answer
    const status = outcome.kind === 'done' && !failureIn(outcome.payload) ? 'succeeded' : 'failed'
    const { nodes, runMs, batchSize } = answer.timing
    const own: NodeReport[] =
      batchSize === 0 ? [] : [{ name: job.target.name, state: status, attempts, ms: runMs }]
    for (let tries = 1; ; tries++) {
      try {
        await this.#save(job, status, nodes ?? own, answer)
        this.#unsaved.delete(job)
        return
      } catch (error) {
        this.#unsaved.add(job)
        if (tries === 1)
          logger.error(
            { jobId: shortIdOf(job.id) },
            `Cannot save the job's answer: ${explain(error)}`,
          )
        if (this.#isParking) return
        await new Promise<void>((resolve) => clock.after(saveRetryMs, resolve))
      }
    }
  }

  async #save(
    job: Job,
    status: JobStatus,
    nodes: readonly NodeReport[],
    answer: JobAnswer,
  ): Promise<void> {
    const { stores, clock, onFinished } = this.#options
    const store = await stores.open()
    const ending = { status, nodes, finishedAt: clock.epoch() }
    if (await store.finish(job.id, ending, answer)) onFinished({ ...job, ...ending }, answer)
  }

  #isOverdue({ createdAt }: Job): boolean {
    return this.#options.clock.epoch() - createdAt > this.#options.patienceMs
  }

  #track<Result>({ id }: Job, work: Promise<Result>): Promise<Result> {
    this.#busy.set(work, id)
    return work.finally(() => this.#busy.delete(work))
  }
}

/** A job that hung with no other request beside it would only hang again. */
function mayBeBlameless({ outcome, timing }: JobAnswer): boolean {
  if (outcome.kind !== 'failed') return false
  return (
    isWorkerCrash(outcome.failure) ||
    (outcome.failure.code === 'WORKER_HUNG' && timing.batchSize > 1)
  )
}

function unstarted(failure: Failure): JobAnswer {
  return { outcome: { kind: 'failed', failure }, timing: noTiming }
}

/** An answer that cannot be kept would push out every other, and then vanish itself. */
function withinLimit(answer: JobAnswer, maxBytes: number): JobAnswer {
  const bytes = storedBytes(answer)
  if (bytes <= maxBytes) return answer
  const message = `The answer needs ${bytes} bytes, over job_results_size (${maxBytes}).`
  return { ...answer, outcome: { kind: 'failed', failure: { code: 'INTERNAL', message } } }
}
