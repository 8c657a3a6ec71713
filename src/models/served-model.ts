import type { Cancel, Clock } from '../core/clock.js'
import { explain, type Failure } from '../core/errors.js'
import type { InferenceRequest, OutcomeListener } from '../core/inference.js'
import type { Logger } from '../core/logger.js'
import type { ModelSettings, SettingsChange, WorkerRange } from '../core/model-settings.js'
import type { ModelObserver, ObserveModel } from '../core/observer.js'
import type { SequenceHeaders } from '../core/python.js'
import { withDefined } from '../core/records.js'
import type {
  CloseReason,
  HandlerKind,
  ModelSpec,
  ModelStatus,
  Servable,
} from '../core/servable.js'
import { callTraced, type Tracer } from '../core/tracing.js'
import type { Scorer } from '../core/worker.js'
import { redactUrl } from '../formats/redact.js'
import { Autoscaler } from '../scaling/autoscaler.js'
import type { Commons } from '../scaling/commons.js'
import { Batcher } from '../scheduling/batcher.js'
import type { Scheduler, SchedulerLimits, SchedulerOptions } from '../scheduling/scheduler.js'
import { SequenceScheduler } from '../scheduling/sequence-scheduler.js'
import { StepScheduler } from '../scheduling/step-scheduler.js'
import { type Batching, decideBatching } from './batching-rules.js'
import { type Budget, memoryPerWeightByte } from './budget.js'
import { ModelPlan, type PlanOptions, type WorkerOrder } from './model-plan.js'
import { Recovery } from './recovery.js'
import type { StuckThreads } from './stuck-threads.js'
import type { WorkerHooks, WorkerKit } from './worker-kit.js'
import { WorkerPool } from './worker-pool.js'

export interface ModelParts
  extends Pick<WorkerKit, 'handlerKind' | 'generates' | 'file' | 'devices'> {
  readonly spec: ModelSpec
  readonly sequenceHeaders: SequenceHeaders
  readonly budget: Budget
  readonly commons: Commons
  readonly stuckThreads: StuckThreads
  readonly clock: Clock
  readonly logger: Logger
  readonly observe: ObserveModel
  readonly tracer?: Tracer | undefined
  readonly score: Scorer
  startWorker(order: WorkerOrder, hooks: WorkerHooks): ReturnType<PlanOptions['startWorker']>
  releaseFiles(reason: CloseReason): Promise<void>
}

/** One version of a model: its queue, its workers, and the settings that steer both. */
export class ServedModel implements Servable {
  readonly name: string
  readonly version: string
  readonly handlerKind: HandlerKind
  readonly builtInHandler: string | undefined
  readonly first = this
  readonly last = this
  readonly #parts: ModelParts
  readonly #observer: ModelObserver
  readonly #scheduler: Scheduler
  readonly #plan: ModelPlan
  readonly #pool: WorkerPool
  readonly #recovery: Recovery
  readonly #scaler: Autoscaler
  #settings: ModelSettings
  #batching: Batching
  #isFlushing = false
  #isDormant = false
  #scaleCalls = 0
  #closed: Promise<void> | undefined

  constructor(parts: ModelParts) {
    const { spec, clock, logger, stuckThreads } = parts
    this.#parts = parts
    this.name = spec.name
    this.version = spec.files.version
    this.handlerKind = parts.handlerKind
    this.builtInHandler = parts.handlerKind === 'built-in' ? spec.handler : undefined
    this.#settings = spec.settings
    this.#batching = decideBatching(spec.settings, parts, undefined)
    const observer = parts.observe(this.name, this.version, () => this.status())
    this.#observer = observer
    this.#scaler = this.#createScaler()
    const scheduling: SchedulerOptions = {
      clock,
      observer: this.#scaler.meter.watch(observer, () => this.#scaler.stir()),
      limits: this.#schedulerLimits(),
      refusal: (request, cause) => refusal(this.name, request, cause),
    }
    this.#scheduler = createScheduler(scheduling, parts, observer)
    this.#plan = new ModelPlan({
      ...parts,
      name: this.name,
      settings: spec.settings,
      initialWorkers: spec.initialWorkers,
      startWorker: (order) =>
        parts.startWorker(order, {
          runLimits: () => this.#batching.runLimits,
          share: () => ({ threads: this.#plan.threads, batchSize: this.#batching.batchSize }),
          onMetric: (sample) => observer.handlerMeasured(sample),
        }),
      onProven: () => this.#applySettings({ announce: true }),
      onShareChanged: () => this.#resize(),
    })
    const fullName = JSON.stringify([this.name, this.version])
    this.#pool = new WorkerPool({
      plan: this.#plan,
      scheduler: this.#scheduler,
      clock,
      logger,
      observer,
      startupTimeoutMs: spec.settings.startupTimeoutSec * 1000,
      requireRoom: async () => {
        const { isolation, maxStuckWorkers } = spec.settings
        if (isolation === 'thread') await stuckThreads.requireRoom(fullName, maxStuckWorkers)
      },
      onLoss: () => this.#recovery.request(),
      onStuck: (gone) => {
        stuckThreads.add(fullName, gone)
        void gone.then(() => this.#recovery.retryNow())
      },
    })
    this.#recovery = new Recovery({
      clock,
      logger,
      retryWindowMs: spec.settings.maxRetryTimeoutSec * 1000,
      startWorkers: () => this.#pool.reconcile().catch((error: unknown) => this.#loadFailed(error)),
      onFaultChanged: () => this.#updateAdmission(),
    })
    this.#updateAdmission()
  }

  get settings(): ModelSettings {
    return this.#settings
  }

  get capacity(): number {
    const { targetBatchMs } = this.#batching.limits
    return targetBatchMs === undefined ? this.batchRoom : Math.max(1, this.#plan.workers)
  }

  get batchRoom(): number {
    return Math.max(1, this.#plan.workers) * this.#scheduler.batchSize
  }

  get readyAt(): number {
    return this.#pool.readyAt
  }

  get outage(): string | undefined {
    return this.#scheduler.refusalCause
  }

  /** One worker is enough while the others are being tried, but not once the model has given up. */
  get ailment(): string | undefined {
    const { fault } = this.#recovery
    if (fault === undefined) {
      const isLooping = this.#pool.isCrashLooping && this.#plan.workers > 0
      return isLooping ? `Its workers keep dying. ${this.#pool.lastLoss?.cause}` : undefined
    }
    const needed = Math.min(this.#plan.range.minWorkers, fault.hasGivenUp ? this.#plan.workers : 1)
    return this.#pool.serving < needed ? fault.cause : undefined
  }

  async start(): Promise<void> {
    await this.#pool.reconcile()
    this.#scaler.restart()
  }

  expect(waitingJobs: () => number): Cancel {
    this.#scaler.backlogs.add(waitingJobs)
    return () => this.#scaler.backlogs.delete(waitingJobs)
  }

  infer(request: InferenceRequest, listener: OutcomeListener): Cancel {
    const cancel = this.#submit(request, listener)
    if (this.#isDormant && this.#scheduler.queued > 0) this.#wake()
    return cancel
  }

  #submit(request: InferenceRequest, listener: OutcomeListener): Cancel {
    const { tracer } = this.#parts
    if (tracer === undefined) return this.#scheduler.submit(request, listener)
    const attributes = { 'model.name': this.name, 'model.version': this.version }
    const traced = { name: `model ${this.name}`, attributes, hasQueue: true }
    return callTraced(tracer, traced, request, listener, (...call) =>
      this.#scheduler.submit(...call),
    )
  }

  status(): ModelStatus {
    const { files, handler, functionName, loadedAtStartup } = this.#parts.spec
    const { report, range } = this.#plan
    return {
      name: this.name,
      version: this.version,
      url: redactUrl(files.url),
      directory: files.directory,
      storedAs: files.storedAs,
      runtime: files.runtime,
      handler,
      isPython: this.#parts.handlerKind === 'python',
      functionName,
      loadedAtStartup,
      settings: this.#settings,
      ...range,
      batchSize: this.#batching.batchSize,
      maxBatchDelayMs: this.#batching.maxBatchDelayMs,
      workers: this.#pool.status(),
      queued: this.#scheduler.queued,
      running: this.#scheduler.running,
      fault: this.#recovery.fault?.cause,
      lastLoss: this.#pool.lastLoss,
      joining: this.#batching.verdict,
      inputs: report?.inputs,
      outputs: report?.outputs,
      handlerSettings: report?.handlerSettings,
    }
  }

  async update({ workers, ...change }: SettingsChange): Promise<void> {
    this.#settings = Object.freeze(withDefined(this.#settings, change))
    this.#applySettings({ announce: change.batchSize !== undefined })
    if (workers !== undefined) await this.#scale(workers)
  }

  flush(): void {
    this.#isFlushing = true
    this.#applySettings({ announce: false })
  }

  close(reason: CloseReason): Promise<void> {
    this.#closed ??= this.#close(reason)
    return this.#closed
  }

  async #close(reason: CloseReason): Promise<void> {
    this.#recovery.stop()
    this.#scaler.close()
    this.#isDormant = false
    this.#scheduler.refuse(unloadedCause)
    this.#scheduler.failQueued(unloadedCause)
    await this.#pool.close({ waitsForRuns: reason !== 'withdrawn' })
    this.#plan.close()
    this.#observer.close()
    await this.#parts.releaseFiles(reason)
  }

  /** Of calls that overlap, the last one decides. */
  async #scale(range: WorkerRange): Promise<void> {
    const call = ++this.#scaleCalls
    const before = { range: this.#plan.range, count: this.#plan.workers }
    const setIfLatest = (to: typeof before): void => {
      if (call !== this.#scaleCalls || this.#closed !== undefined) return
      this.#plan.setWorkers(to.range, to.count)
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
      await this.#pool.reconcile()
    } catch (error) {
      setIfLatest(before)
      this.#resize()
      throw error
    }
    this.#recovery.succeeded()
    this.#scaler.restart()
    await this.#pool.settled()
  }

  /** A model that loads on demand goes back to rest, unless it has loaded before and a retry may work. */
  #loadFailed(error: unknown): void {
    const isOnDemand = this.#plan.range.minWorkers === 0 && this.#pool.serving === 0
    const mayPass = this.#plan.isProven && !this.#recovery.isLosingHope
    if (!isOnDemand || mayPass || this.#closed !== undefined) throw error
    const cause = `It failed to load: ${explain(error)}`
    this.#parts.logger.error(cause)
    this.#scheduler.failQueued(cause)
    this.#plan.setWorkers(this.#plan.range, 0)
    this.#updateAdmission()
  }

  /** A request must never wait for a worker that is not coming. */
  #updateAdmission(): void {
    const { workers, range } = this.#plan
    const { fault } = this.#recovery
    const isDown = fault?.isLasting === true && this.#pool.serving === 0 && workers > 0
    const noWorkers = range.maxWorkers === 0 ? 'Its maxWorkers is 0.' : undefined
    const cause = isDown ? `Its workers keep failing to start: ${fault.cause}` : noWorkers
    this.#scheduler.refuse(cause)
    if (cause !== undefined && (isDown || workers === 0)) this.#scheduler.failQueued(cause)
    this.#scaler.stopWaking()
    this.#isDormant = cause === undefined && workers === 0
    if (this.#isDormant && this.#scheduler.queued > 0) this.#wake()
  }

  /** All who wait share this one load. */
  #wake(): void {
    this.#isDormant = false
    this.#scaler.wake({
      grant: () => {
        this.#plan.setCount(1)
        this.#recovery.request()
      },
      refuse: (cause) => {
        this.#scheduler.failQueued(cause)
        this.#updateAdmission()
      },
    })
  }

  #createScaler(): Autoscaler {
    const { spec, file, commons, clock, logger } = this.#parts
    const resize = (count: number): Promise<void> => {
      this.#plan.setCount(count)
      if (count === 0) this.#recovery.rest()
      this.#updateAdmission()
      return this.#pool.reconcile()
    }
    const scalable = {
      name: this.name,
      settings: spec.settings,
      loadedBytes: file.weightBytes * memoryPerWeightByte,
      range: () => this.#plan.range,
      planned: () => this.#plan.workers,
      workers: () => this.#pool.use,
      queue: () => this.#scheduler,
      cpu: () => this.#plan.cpu,
      computedMs: () => (this.handlerKind === 'built-in' ? undefined : this.#pool.computedMs),
      resize,
    }
    return new Autoscaler(scalable, commons, clock, logger)
  }

  #resize(): void {
    if (this.#closed !== undefined || !this.#plan.isProven) return
    this.#pool.reconcile().catch((error: unknown) => {
      if (this.#closed !== undefined) return
      this.#parts.logger.warn(`Could not resize the workers: ${explain(error)}`)
    })
  }

  #applySettings({ announce }: { announce: boolean }): void {
    const { logger, generates } = this.#parts
    this.#batching = decideBatching(this.#settings, this.#parts, this.#plan.joining)
    this.#scheduler.setLimits(this.#schedulerLimits())
    const { verdict, batchSize } = this.#batching
    if (announce && verdict?.joined === false) {
      const how = generates ? 'take turns, a token at a time' : 'run one at a time'
      logger[batchSize > 1 ? 'warn' : 'info'](`Requests ${how}: ${verdict.reason}.`)
    }
  }

  #schedulerLimits(): SchedulerLimits {
    const { jobQueueSize, jobQueueBytes, useJobTicket, clientTimeoutMs, responseTimeoutSec } =
      this.#settings
    const { limits } = this.#batching
    return {
      ...limits,
      maxBatchDelayMs: this.#isFlushing ? 0 : limits.maxBatchDelayMs,
      queueSize: useJobTicket ? 0 : jobQueueSize,
      queueBytes: jobQueueBytes,
      clientTimeoutMs,
      responseTimeoutMs: responseTimeoutSec * 1000,
    }
  }
}

function createScheduler(
  options: SchedulerOptions,
  { spec, generates, score, sequenceHeaders }: ModelParts,
  observer: ModelObserver,
): Scheduler {
  if (generates) return new StepScheduler(options, observer.observeTokens(), score)
  const { sequences } = spec.settings
  return sequences
    ? new SequenceScheduler(options, sequences, sequenceHeaders)
    : new Batcher(options)
}

const unloadedCause = 'It has been unloaded.'

/** TorchServe's text for every refusal, stray quote included. */
function refusal(name: string, { version }: InferenceRequest, detail: string): Failure {
  const model = version === undefined ? `"${name}"` : `"${name}" Version ${version}"`
  const message =
    `Model ${model} has no worker to serve inference request. Please use scale workers API to add ` +
    'workers. If this is a sequence inference, please check if it is closed, or expired; or exceeds ' +
    'maxSequenceJobQueueSize'
  return { code: 'UNAVAILABLE', message, detail }
}
