import type { Cancel, Clock } from '../../base/core/clock.js'
import { causeIsLogged, explain } from '../../base/core/errors.js'
import type { Logger } from '../../base/core/logger.js'
import type { ModelObserver } from '../../base/core/metrics.js'
import type { WorkerRange } from '../../base/core/model-settings.js'
import type { ModelSpec } from '../../base/core/servable.js'
import { Autoscaler } from '../scaling/autoscaler.js'
import type { DemandMeter } from '../scaling/demand-meter.js'
import type { MemoryBudget } from '../scaling/memory-budget.js'
import type { Scheduler } from '../scheduling/scheduler.js'
import type { Backend } from './backend.js'
import { type CpuBudget, memoryPerWeightByte } from './cpu-budget.js'
import { ModelPlan, type PlanOptions } from './model-plan.js'
import { RestartBackoff } from './restart-backoff.js'
import type { StuckThreads } from './stuck-threads.js'
import { WorkerPool } from './worker-pool.js'

export interface SupervisorOptions
  extends Pick<Backend, 'handlerKind' | 'generates' | 'file' | 'devices'> {
  readonly spec: ModelSpec
  readonly budget: CpuBudget
  readonly memory: MemoryBudget
  readonly stuckThreads: StuckThreads
  readonly clock: Clock
  readonly logger: Logger
}

interface StaffingOptions extends SupervisorOptions, Pick<PlanOptions, 'startWorker' | 'onProven'> {
  readonly scheduler: Scheduler
  /** It must hear the scheduler's events. */
  readonly meter: DemandMeter
  readonly observer: ModelObserver
}

const unloadedCause = 'It has been unloaded.'

/**
 * Gives one model's queue the workers that the operator, the demand and their losses call for, and
 * has it refuse requests while none is coming.
 */
export class WorkerSupervisor {
  readonly plan: ModelPlan
  readonly pool: WorkerPool
  readonly #scheduler: Scheduler
  readonly #logger: Logger
  readonly #recovery: RestartBackoff
  readonly #scaler: Autoscaler
  /** It has no workers, and the next request starts one. */
  #isDormant = false
  #isClosed = false
  #scaleCalls = 0

  constructor(options: StaffingOptions) {
    const { spec, scheduler, clock, logger } = options
    this.#scheduler = scheduler
    this.#logger = logger
    this.plan = new ModelPlan({ ...options, ...spec, onShareChanged: () => this.#resize() })
    this.pool = this.#createPool(options)
    this.#scaler = this.#createScaler(options)
    this.#recovery = new RestartBackoff({
      clock,
      logger,
      retryWindowMs: spec.settings.maxRetryTimeoutSec * 1000,
      startWorkers: () => this.pool.reconcile().catch((error: unknown) => this.#loadFailed(error)),
      onFaultChanged: () => this.#updateAdmission(),
    })
    this.#updateAdmission()
  }

  /** Why the latest try at starting workers failed. */
  get fault(): string | undefined {
    return this.#recovery.fault?.cause
  }

  /** One worker is enough while the others are being tried, but not once the model has given up. */
  get isAiling(): boolean {
    const { fault } = this.#recovery
    if (fault === undefined) return this.pool.isCrashLooping && this.plan.workers > 0
    const needed = Math.min(this.plan.range.minWorkers, fault.hasGivenUp ? this.plan.workers : 1)
    return this.pool.serving < needed
  }

  async start(): Promise<void> {
    await this.pool.reconcile()
    this.#scaler.restart()
  }

  expect(waitingJobs: () => number): Cancel {
    this.#scaler.backlogs.add(waitingJobs)
    return () => this.#scaler.backlogs.delete(waitingJobs)
  }

  /** A request has come. */
  stir(): void {
    this.#scaler.onRequest()
  }

  /** Starts a first worker if there is none and a request is queued. All who wait share this load. */
  wakeIfNeeded(): void {
    if (!this.#isDormant || this.#scheduler.queued === 0) return
    this.#isDormant = false
    this.#scaler.wake({
      grant: () => {
        this.plan.setCount(1)
        this.#recovery.request()
      },
      reject: (cause) => {
        this.#scheduler.failQueued(cause)
        this.#updateAdmission()
      },
    })
  }

  /** Of calls that overlap, the last one decides. */
  async scale(range: WorkerRange): Promise<void> {
    const call = ++this.#scaleCalls
    const before = { range: this.plan.range, count: this.plan.workers }
    const setIfLatest = (to: typeof before): void => {
      if (call !== this.#scaleCalls || this.#isClosed) return
      this.plan.setWorkers(to.range, to.count)
      this.#updateAdmission()
    }
    // As in TorchServe, a count that already lies within the range stays.
    const count = Math.min(Math.max(before.count, range.minWorkers), range.maxWorkers)
    if (range.maxWorkers === 0 && this.#scheduler.queued > 0) {
      setIfLatest({ ...before, range })
      await this.#scheduler.emptied()
    }
    setIfLatest({ range, count })
    try {
      await this.pool.reconcile()
    } catch (error) {
      setIfLatest(before)
      this.#resize()
      throw error
    }
    this.#recovery.succeeded()
    this.#scaler.restart()
    await this.pool.settled()
  }

  async close(options: { waitsForRuns: boolean }): Promise<void> {
    this.#isClosed = true
    this.#recovery.stop()
    this.#scaler.close()
    this.#isDormant = false
    this.#scheduler.setRejection(unloadedCause)
    this.#scheduler.failQueued(unloadedCause)
    await this.pool.close(options)
    this.plan.close()
  }

  /** A model that loads on demand goes back to rest, unless it has loaded before and a retry may work. */
  #loadFailed(error: unknown): void {
    const isOnDemand = this.plan.range.minWorkers === 0 && this.pool.serving === 0
    const mayPass = this.plan.isProven && !this.#recovery.isLosingHope
    if (!isOnDemand || mayPass || this.#isClosed) throw error
    this.#logger.error(`It failed to load: ${explain(error)}`)
    this.#scheduler.failQueued(`It failed to load. ${causeIsLogged}`)
    this.plan.setWorkers(this.plan.range, 0)
    this.#updateAdmission()
  }

  /** A request must never wait for a worker that is not coming. */
  #updateAdmission(): void {
    const { workers, range } = this.plan
    const { fault } = this.#recovery
    const isDown = fault?.isLasting === true && this.pool.serving === 0 && workers > 0
    const noWorkers = range.maxWorkers === 0 ? 'Its maxWorkers is 0.' : undefined
    const cause = isDown ? `Its workers keep failing to start. ${fault.summary}` : noWorkers
    this.#scheduler.setRejection(cause)
    if (cause !== undefined && (isDown || workers === 0)) this.#scheduler.failQueued(cause)
    this.#scaler.stopWaking()
    this.#isDormant = cause === undefined && workers === 0
    this.wakeIfNeeded()
  }

  #resize(): void {
    if (this.#isClosed || !this.plan.isProven) return
    this.pool.reconcile().catch((error: unknown) => {
      if (this.#isClosed) return
      this.#logger.warn(`Could not resize the workers: ${explain(error)}`)
    })
  }

  #createScaler({ spec, handlerKind, file, meter, memory, clock }: StaffingOptions): Autoscaler {
    const resize = (count: number): Promise<void> => {
      this.plan.setCount(count)
      if (count === 0) this.#recovery.rest()
      this.#updateAdmission()
      return this.pool.reconcile()
    }
    const scalable = {
      name: spec.name,
      settings: spec.settings,
      loadedBytes: file.weightBytes * memoryPerWeightByte,
      meter,
      range: () => this.plan.range,
      planned: () => this.plan.workers,
      workers: () => this.pool.use,
      queue: () => this.#scheduler,
      cpu: () => this.plan.cpu,
      computedMs: () => (handlerKind === 'built-in' ? undefined : this.pool.computedMs),
      resize,
    }
    return new Autoscaler(scalable, memory, clock, this.#logger)
  }

  #createPool({ spec, stuckThreads, clock, observer }: StaffingOptions): WorkerPool {
    const { startupTimeoutSec, isolation, maxStuckWorkers } = spec.settings
    const fullName = JSON.stringify([spec.name, spec.files.version])
    return new WorkerPool({
      plan: this.plan,
      scheduler: this.#scheduler,
      clock,
      logger: this.#logger,
      observer,
      startupTimeoutMs: startupTimeoutSec * 1000,
      requireRoom: async () => {
        if (isolation === 'thread') await stuckThreads.requireRoom(fullName, maxStuckWorkers)
      },
      onLoss: () => this.#recovery.request(),
      onStuck: (gone) => {
        stuckThreads.add(fullName, gone)
        void gone.then(() => this.#recovery.retryNow())
      },
    })
  }
}
