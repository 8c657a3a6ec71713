import type { Cancel } from '../../base/core/clock.js'
import { sum } from '../../base/core/collections.js'
import { explain, TransientError } from '../../base/core/errors.js'
import type { Target } from '../../base/core/inference.js'
import type { Lease } from '../../base/core/servable.js'
import type { Cluster } from '../../storage/cluster.js'
import { type Backlog, type Job, targetKey } from '../../storage/job-store.js'
import type { JobRunner } from './job-runner.js'
import type { JobSource } from './job-source.js'
import type { JobsOptions } from './jobs.js'

interface Waiting extends Backlog {
  /** Keeps the target loaded for its jobs, even if it is unregistered. */
  readonly held: { readonly lease: Lease; readonly stopTracking: Cancel } | undefined
}

/** For replicas: each claims only the jobs that it can start at once, and the rest stay for whoever is free first. */
export class SharedJobSource implements JobSource {
  readonly backlogs = new Map<string, Waiting>()
  /** The targets that got a job since this round began, which its queries may have missed. */
  readonly #fresh = new Set<string>()
  /** The targets whose jobs it has handed back, and leaves to the others until the next survey. */
  #handedBack = new Set<string>()
  #replicas = 1
  #stopBeats: Cancel | undefined
  #round: Promise<void> | undefined
  #due = { claim: false, survey: false }

  constructor(
    private readonly options: JobsOptions,
    private readonly cluster: Cluster,
    private readonly runner: JobRunner,
  ) {}

  get waiting(): number {
    return sum([...this.backlogs.values()].map(({ jobs }) => jobs))
  }

  /** This replica's part of the jobs that none has claimed. */
  get share(): number {
    return this.waiting / this.#replicas
  }

  async prepare(): Promise<() => void> {
    // A target that was restored only for its jobs must be held before it is unregistered again.
    await this.#survey().catch(() => {})
    return () => {
      this.#stopBeats = this.cluster.onBeat(() => this.#request('survey'))
      this.#request('survey')
    }
  }

  stored({ target, bytes }: Job): void {
    if (this.#stopBeats === undefined) return
    this.#fresh.add(targetKey(target))
    this.#count(target, 1, bytes)
    this.#request('claim')
  }

  /** The runner has room again. */
  refill(): void {
    this.#request('claim')
  }

  /** Takes no more jobs, and once `idle` resolves, hands back those that it has. */
  async stop(idle: Promise<void>): Promise<void> {
    this.#stopBeats?.()
    this.#stopBeats = undefined
    await Promise.all([this.#round, idle])
    // If this fails, they are freed when the lease runs out.
    await this.#survey().catch(() => {})
    for (const { target } of this.backlogs.values()) this.#forget(target)
  }

  /** One round runs at a time, so that a survey never misses a claim that is on its way. */
  #request(work: 'claim' | 'survey'): void {
    this.#due[work] = true
    if (this.#round !== undefined || this.#stopBeats === undefined) return
    const { survey } = this.#due
    this.#due = { claim: false, survey: false }
    this.#fresh.clear()
    this.#round = (survey ? this.#survey() : Promise.resolve())
      .then(() => this.#claim(survey))
      .catch((error: unknown) => {
        if (!(error instanceof TransientError))
          this.options.logger.error(`Cannot fetch jobs: ${explain(error)}`)
      })
      .finally(() => {
        this.#round = undefined
        if (this.#due.claim || this.#due.survey) this.#request('claim')
      })
  }

  async #survey(): Promise<void> {
    const { cluster, runner } = this
    const store = await cluster.jobs.open()
    // Another replica's workers may be healthy.
    const stalled = runner.dropStalled()
    this.#handedBack = new Set(stalled.map(({ target }) => targetKey(target)))
    if (stalled.length > 0) await store.release(stalled.map(({ id }) => id))
    const { claimed, backlogs, replicas, isCurrent } = await store.survey()
    this.#replicas = replicas
    const [mine, active] = [new Set(claimed), runner.ids]
    // It was cancelled elsewhere, or this replica was taken for dead.
    for (const id of active) if (!mine.has(id)) runner.drop(id)
    // The response to a claim can get lost.
    const unknown = claimed.filter((id) => !active.has(id))
    if (unknown.length > 0) await store.release(unknown)
    const found = new Set(backlogs.map(({ target }) => targetKey(target)))
    for (const [key, { target, held }] of this.backlogs)
      if (!found.has(key) && (isCurrent || held === undefined)) this.#foundEmpty(target)
    for (const backlog of backlogs) this.#set(backlog)
  }

  async #claim(includesOverdue: boolean): Promise<void> {
    const { runner } = this
    const { clock, retentionMs } = this.options
    const store = await this.cluster.jobs.open()
    for (const { target, held } of [...this.backlogs.values()]) {
      const canServe =
        held?.lease.isWarm === true && held.lease.servable.unavailableCause === undefined
      const room = canServe
        ? held.lease.servable.capacity - runner.loadOf(target)
        : Number(includesOverdue) * 100
      if (room <= 0 || this.#handedBack.has(targetKey(target)) || this.#stopBeats === undefined)
        continue
      // A job that has waited too long is claimed all the same, for its queue to fail it.
      const createdBefore = canServe ? undefined : clock.epoch() - retentionMs
      const jobs = await store.claim(target, room, [...runner.ids], createdBefore)
      for (const job of jobs) runner.add(job)
      for (const { bytes } of jobs) this.#count(target, -1, -bytes)
      // The count may be a heartbeat old, so only a claim that falls short shows that none are left.
      if (canServe && jobs.length < room) this.#foundEmpty(target)
    }
  }

  #foundEmpty(target: Target): void {
    if (!this.#fresh.has(targetKey(target))) this.#forget(target)
  }

  #forget(target: Target): void {
    const { held } = this.backlogs.get(targetKey(target)) ?? {}
    this.backlogs.delete(targetKey(target))
    held?.stopTracking()
    held?.lease.release()
  }

  #count(target: Target, moreJobs: number, moreBytes: number): void {
    const { jobs = 0, bytes = 0 } = this.backlogs.get(targetKey(target)) ?? {}
    this.#set({ target, jobs: Math.max(0, jobs + moreJobs), bytes: Math.max(0, bytes + moreBytes) })
  }

  #set(backlog: Backlog): void {
    const { find } = this.options
    const key = targetKey(backlog.target)
    let lease = find(backlog.target)
    // One that takes no jobs and never will again must not be kept for them.
    if (lease?.isDraining && lease.servable.unavailableCause !== undefined)
      lease = void lease.release()
    const waitingHere = (): number => Math.ceil(backlog.jobs / this.#replicas)
    const held = lease && { lease, stopTracking: lease.servable.trackBacklog(waitingHere) }
    this.#forget(backlog.target)
    this.backlogs.set(key, { ...backlog, held })
  }
}
