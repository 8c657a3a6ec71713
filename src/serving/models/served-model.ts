import type { Cancel } from '../../base/core/clock.js'
import type { Failure } from '../../base/core/errors.js'
import type { BuiltInHandler } from '../../base/core/handler-description.js'
import type { InferenceRequest, OutcomeListener } from '../../base/core/inference.js'
import type { ModelObserver, ObserveModel } from '../../base/core/metrics.js'
import type { ModelSettings, SettingsChange } from '../../base/core/model-settings.js'
import type { SequenceHeaders } from '../../base/core/python.js'
import { withDefined } from '../../base/core/records.js'
import type { HandlerKind, ModelStatus, ModelVersion } from '../../base/core/servable.js'
import { callTraced, type Tracer } from '../../base/core/tracing.js'
import type { Scorer } from '../../base/core/worker.js'
import { redactUrl } from '../../base/formats/messages.js'
import { findBuiltInHandler } from '../../base/system/built-in-handlers.js'
import { DemandMeter } from '../scaling/demand-meter.js'
import { Batcher } from '../scheduling/batcher.js'
import type { Scheduler, SchedulerLimits, SchedulerOptions } from '../scheduling/scheduler.js'
import type { SequenceHistory } from '../scheduling/sequence-history.js'
import { SequenceScheduler } from '../scheduling/sequence-scheduler.js'
import { StepScheduler } from '../scheduling/step-scheduler.js'
import type { WorkerHooks } from './backend.js'
import { type Batching, decideBatching } from './batching-rules.js'
import type { PlanOptions, WorkerOrder } from './model-plan.js'
import { type SupervisorOptions, WorkerSupervisor } from './supervisor.js'

/** Those that are the same for every model. */
export type SharedParts = Pick<
  ModelParts,
  'budget' | 'memory' | 'stuckThreads' | 'clock' | 'observe' | 'tracer' | 'score'
>

export interface ModelParts extends SupervisorOptions {
  readonly sequenceHeaders: SequenceHeaders
  readonly sequenceHistory: SequenceHistory
  readonly observe: ObserveModel
  readonly tracer?: Tracer | undefined
  readonly score: Scorer
  startWorker(order: WorkerOrder, hooks: WorkerHooks): ReturnType<PlanOptions['startWorker']>
  releaseFiles(): Promise<void>
}

/** One version of a model: its queue, its workers, and the settings that steer both. */
export class ServedModel implements ModelVersion {
  readonly name: string
  readonly version: string
  readonly handlerKind: HandlerKind
  readonly builtInHandler: BuiltInHandler | undefined
  readonly first = this
  readonly last = this
  readonly #observer: ModelObserver
  readonly #scheduler: Scheduler
  readonly #staffing: WorkerSupervisor
  #settings: ModelSettings
  #batching: Batching
  #isFlushing = false
  #closed: Promise<void> | undefined

  constructor(private readonly parts: ModelParts) {
    const { spec } = parts
    this.name = spec.name
    this.version = spec.files.version
    this.handlerKind = parts.handlerKind
    this.builtInHandler =
      parts.handlerKind === 'built-in' ? findBuiltInHandler(spec.handler) : undefined
    this.#settings = spec.settings
    this.#batching = decideBatching(spec.settings, parts, undefined)
    const observer = parts.observe(this.name, this.version, () => this.status())
    this.#observer = observer
    const meter = new DemandMeter()
    const scheduling: SchedulerOptions = {
      clock: parts.clock,
      observer: meter.watch(observer, () => this.#staffing.stir()),
      limits: this.#schedulerLimits(),
      rejection: (request, cause) => refusal(this.name, request, cause),
    }
    this.#scheduler = createScheduler(scheduling, parts, observer)
    this.#staffing = new WorkerSupervisor({
      ...parts,
      scheduler: this.#scheduler,
      meter,
      observer,
      startWorker: (order) =>
        parts.startWorker(order, {
          runLimits: () => this.#batching.runLimits,
          share: () => ({
            threads: this.#staffing.plan.threads,
            batchSize: this.#batching.batchSize,
          }),
          onMetric: (sample) => observer.handlerMeasured(sample),
        }),
      onProven: () => this.#applySettings({ announce: true }),
    })
  }

  get settings(): ModelSettings {
    return this.#settings
  }

  get capacity(): number {
    const { targetBatchMs } = this.#batching.limits
    return targetBatchMs === undefined ? this.batchRoom : Math.max(1, this.#staffing.plan.workers)
  }

  get batchRoom(): number {
    return Math.max(1, this.#staffing.plan.workers) * this.#scheduler.batchSize
  }

  get readyAt(): number {
    return this.#staffing.pool.readyAt
  }

  get outage(): string | undefined {
    return this.#scheduler.rejectionCause
  }

  get isAiling(): boolean {
    return this.#staffing.isAiling
  }

  start(): Promise<void> {
    return this.#staffing.start()
  }

  expect(waitingJobs: () => number): Cancel {
    return this.#staffing.expect(waitingJobs)
  }

  infer(request: InferenceRequest, listener: OutcomeListener): Cancel {
    const cancel = this.#submit(request, listener)
    this.#staffing.wakeIfNeeded()
    return cancel
  }

  #submit(request: InferenceRequest, listener: OutcomeListener): Cancel {
    const { tracer } = this.parts
    if (tracer === undefined) return this.#scheduler.submit(request, listener)
    const attributes = { 'model.name': this.name, 'model.version': this.version }
    const traced = { name: `model ${this.name}`, attributes, hasQueue: true }
    return callTraced(tracer, traced, request, listener, (...call) =>
      this.#scheduler.submit(...call),
    )
  }

  status(): ModelStatus {
    const { files, handler, functionName, loadedAtStartup } = this.parts.spec
    const { plan, pool, fault } = this.#staffing
    const { report, range } = plan
    return {
      name: this.name,
      version: this.version,
      url: redactUrl(files.url),
      directory: files.directory,
      storedAs: files.storedAs,
      runtime: files.runtime,
      handler,
      isPython: this.parts.handlerKind === 'python',
      functionName,
      loadedAtStartup,
      settings: this.#settings,
      ...range,
      batchSize: this.#batching.batchSize,
      maxBatchDelayMs: this.#batching.maxBatchDelayMs,
      workers: pool.status(),
      queued: this.#scheduler.queued,
      running: this.#scheduler.running,
      fault,
      lastLoss: pool.lastLoss,
      joining: this.#batching.verdict,
      inputs: report?.inputs,
      outputs: report?.outputs,
      handlerSettings: report?.handlerSettings,
    }
  }

  async update({ workers, ...change }: SettingsChange): Promise<void> {
    const { batchSize } = this.#settings
    this.#settings = Object.freeze(withDefined(this.parts.spec.settings, change))
    this.#applySettings({ announce: this.#settings.batchSize !== batchSize })
    if (workers !== undefined) await this.#staffing.scale(workers)
  }

  flush(): void {
    this.#isFlushing = true
    this.#applySettings({ announce: false })
  }

  close(waitsForRuns = true): Promise<void> {
    this.#closed ??= this.#close(waitsForRuns)
    return this.#closed
  }

  async #close(waitsForRuns: boolean): Promise<void> {
    await this.#staffing.close({ waitsForRuns })
    this.#observer.close()
    await this.parts.releaseFiles()
  }

  #applySettings({ announce }: { announce: boolean }): void {
    const { logger, generates } = this.parts
    this.#batching = decideBatching(this.#settings, this.parts, this.#staffing.plan.report?.joining)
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
  { spec, generates, score, sequenceHeaders: headers, sequenceHistory: history }: ModelParts,
  observer: ModelObserver,
): Scheduler {
  if (generates) return new StepScheduler(options, observer.observeTokens(), score)
  const { name: model, files } = spec
  const settings = spec.settings.sequences
  return settings
    ? new SequenceScheduler(options, { model, version: files.version, settings, headers, history })
    : new Batcher(options)
}

/** TorchServe's text for every refusal, stray quote included. */
function refusal(name: string, { version }: InferenceRequest, detail: string): Failure {
  const model = version === undefined ? `"${name}"` : `"${name}" Version ${version}"`
  const message =
    `Model ${model} has no worker to serve inference request. Please use scale workers API to add ` +
    'workers. If this is a sequence inference, please check if it is closed, or expired; or exceeds ' +
    'maxSequenceJobQueueSize'
  return { code: 'UNAVAILABLE', message, detail }
}
