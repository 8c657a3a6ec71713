import { inOnePiece } from '../core/chunks.js'
import type { Cancel, Clock } from '../core/clock.js'
import { messageOf, PassingError } from '../core/errors.js'
import type { Logger } from '../core/logger.js'
import type { RunJournal } from '../core/run.js'
import type { Callable } from '../core/servable.js'
import { type Job, type JobAnswer, type JobStore, shortIdOf } from './job-store.js'

export interface JobRunOptions {
  readonly store: JobStore
  readonly clock: Clock
  readonly logger: Logger
  /** From 1. A job for a model is tried again if its worker crashes. */
  readonly attempt: number
}

const readRetryMs = 500

/** One try at a job in this process, from its last checkpoints. */
export class JobRun {
  /** Undefined if the job had already finished, or was called off before it began. */
  readonly answer: Promise<JobAnswer | undefined>
  #cancel: Cancel | undefined
  #onPark: (() => void) | undefined
  #isCalledOff = false

  constructor(job: Job, target: Callable, options: JobRunOptions) {
    this.answer = this.#run(job, target, options)
  }

  cancel(): void {
    this.#isCalledOff = true
    this.#cancel?.()
  }

  park(): void {
    this.#isCalledOff = true
    this.#onPark?.()
  }

  /** A database that is away must not fail the job. */
  async #read({ id }: Job, store: JobStore, clock: Clock): ReturnType<JobStore['work']> {
    while (!this.#isCalledOff) {
      try {
        return await store.work(id)
      } catch (error) {
        if (!(error instanceof PassingError)) throw error
        await new Promise<void>((resolve) => clock.after(readRetryMs, resolve))
      }
    }
    return undefined
  }

  async #run(
    job: Job,
    target: Callable,
    { store, clock, logger, attempt }: JobRunOptions,
  ): Promise<JobAnswer | undefined> {
    // Without its progress on disk, the job still finishes; only a restart would repeat work.
    const complain = (error: unknown): void =>
      logger.error(
        { jobId: shortIdOf(job.id) },
        `Cannot save the job's progress: ${messageOf(error)}`,
      )
    // If this job is what crashes the server, the next start must know that it ran.
    if (job.interruptions > 0)
      await store.update(job.id, { status: 'running', nodes: job.nodes }).catch(complain)
    const work = await this.#read(job, store, clock)
    if (work === undefined || this.#isCalledOff) return undefined
    const journal: RunJournal = {
      checkpoints: work.checkpoints,
      progress(reports) {
        const nodes = reports.map((report) => ({ ...report }))
        store.update(job.id, { status: 'running', nodes }).catch(complain)
      },
      save: (checkpoint) => store.checkpoint(job.id, checkpoint).catch(complain),
      onPark: (listener) => {
        this.#onPark = listener
      },
    }
    if (job.target.kind === 'model')
      journal.progress([{ name: target.name, state: 'running', attempts: attempt, ms: 0 }])
    return new Promise((resolve) => {
      const version = job.target.kind === 'model' ? target.first.version : undefined
      const isSuspect = attempt > 1
      const request = { ...work.request, version: job.target.version, isSuspect, journal }
      this.#cancel = target.infer(
        request,
        inOnePiece((outcome, timing) => resolve({ outcome, timing, version })),
      )
    })
  }
}
