import type { Cancel } from '../../base/core/clock.js'
import { withDefined } from '../../base/core/collections.js'
import type { Failure } from '../../base/core/errors.js'
import type { BuiltInHandler } from '../../base/core/handler-description.js'
import type { InferenceRequest, OutcomeListener } from '../../base/core/inference.js'
import type { ModelObserver } from '../../base/core/metrics.js'
import {
  type ModelSettings,
  maxRowsOf,
  type SettingsChange,
} from '../../base/core/model-settings.js'
import type {
  HandlerKind,
  JoinDecision,
  ModelPlan,
  ModelSpec,
  ModelStatus,
  ModelVersion,
  PreparedModel,
} from '../../base/core/servable.js'
import { callTraced } from '../../base/core/tracing.js'
import { redactUrl } from '../../base/formats/messages.js'
import { findBuiltInHandler } from '../../base/system/built-in-handlers.js'
import type { JoinCheck, RunLimits } from '../../runtime/wire/messages.js'
import { DemandMeter } from '../scaling/demand-meter.js'
import { Batcher, type BatchLimits } from '../scheduling/batcher.js'
import type { Scheduler, SchedulerLimits, SchedulerOptions } from '../scheduling/scheduler.js'
import { SequenceScheduler } from '../scheduling/sequence-scheduler.js'
import { StepScheduler } from '../scheduling/step-scheduler.js'
import { type Backend, type ModelContext, type ModelEnvironment, memoryOf } from './backend.js'
import { chooseHandler } from './handler-choice.js'
import { createNodeBackend } from './node-backend.js'
import { withCopiedSources, withPlaces } from './source-files.js'
import { WorkerSupervisor } from './supervisor.js'

/** Chooses a model's back end and builds what its workers need. On success, the result owns `given.files`. */
export async function prepareVersion(
  environment: ModelEnvironment,
  given: ModelSpec,
): Promise<PreparedModel> {
  const { name, handler } = given
  const choice = chooseHandler(given, environment.python.defaultHandler)
  const python = choice.kind === 'python' ? choice : undefined
  const settings = python ? { ...given.settings, isolation: 'process' as const } : given.settings
  const script = choice.kind === 'script' ? choice.source : undefined
  const { watch, scratch } = environment
  const files = python && watch ? await withCopiedSources(given.files, scratch, watch) : given.files
  const logger = environment.loggerFor(name, files.version)
  const loggerFor: ModelContext['loggerFor'] = (...worker) =>
    withPlaces(environment.loggerFor(...worker), files)
  const context = { ...environment, spec: { ...given, files, settings }, logger, loggerFor }
  const creating = python
    ? (await import('./python-backend.js')).createPythonBackend(context, python)
    : createNodeBackend(context, script)
  const backend = await creating.catch(async (error: unknown) => {
    if (files !== given.files) await files.release({ keepDownload: true })
    throw error
  })
  const { handlerKind, generates } = backend
  const memory = memoryOf(backend)
  const plan = { handler, handlerKind, generates, ...memory, script, python, settings, files }
  return {
    name,
    version: files.version,
    plan,
    create: () => new ServedModel(context, backend, plan),
    discard: () => releaseFiles(context, backend),
  }
}

async function releaseFiles({ spec }: ModelContext, backend: Backend): Promise<void> {
  await backend.release()
  await spec.files.release({ keepDownload: true })
}

/** One version of a model: its queue, its workers, and the settings that steer both. */
class ServedModel implements ModelVersion {
  readonly name: string
  readonly version: string
  readonly handlerKind: HandlerKind
  readonly builtInHandler: BuiltInHandler | undefined
  readonly first = this
  readonly last = this
  readonly #observer: ModelObserver
  readonly #scheduler: Scheduler
  readonly #supervisor: WorkerSupervisor
  #settings: ModelSettings
  #batching: Batching
  #isFlushing = false
  #closed: Promise<void> | undefined

  constructor(
    private readonly context: ModelContext,
    private readonly backend: Backend,
    readonly plan: ModelPlan,
  ) {
    const { spec } = context
    this.name = spec.name
    this.version = spec.files.version
    this.handlerKind = backend.handlerKind
    this.builtInHandler =
      backend.handlerKind === 'built-in' ? findBuiltInHandler(spec.handler) : undefined
    this.#settings = spec.settings
    this.#batching = decideBatching(spec.settings, backend, undefined)
    const observer = context.observe(this.name, this.version, () => this.status())
    this.#observer = observer
    const meter = new DemandMeter()
    const scheduling: SchedulerOptions = {
      clock: context.clock,
      observer: meter.watch(observer, () => this.#supervisor.onRequest()),
      limits: this.#schedulerLimits(),
      onCancelled: ({ message }) => context.logger.warn(`A run was cancelled. ${message}`),
      rejection: (request, cause) => rejection(this.name, request, cause),
    }
    this.#scheduler = backend.generates
      ? new StepScheduler(scheduling, observer.observeTokens(), context.score)
      : createBatcher(scheduling, context)
    this.#supervisor = new WorkerSupervisor({
      ...context,
      backend,
      scheduler: this.#scheduler,
      meter,
      observer,
      hooks: {
        runLimits: () => this.#batching.runLimits,
        share: () => ({
          threads: this.#supervisor.plan.threads,
          batchSize: this.#batching.batchSize,
        }),
        onMetric: (sample) => observer.handlerMeasured(sample),
      },
      onFirstLoad: () => this.#applySettings({ announce: true }),
    })
  }

  get settings(): ModelSettings {
    return this.#settings
  }

  get capacity(): number {
    const { targetBatchMs } = this.#batching.limits
    return targetBatchMs === undefined ? this.batchRoom : Math.max(1, this.#supervisor.plan.workers)
  }

  get batchRoom(): number {
    return Math.max(1, this.#supervisor.plan.workers) * this.#scheduler.batchSize
  }

  get readyAt(): number {
    return this.#supervisor.pool.readyAt
  }

  get unavailableCause(): string | undefined {
    return this.#scheduler.rejectionCause
  }

  get isUnhealthy(): boolean {
    return this.#supervisor.isUnhealthy
  }

  get usesGpu(): boolean {
    return (this.#supervisor.plan.report?.provider.name ?? 'cpu') !== 'cpu'
  }

  start(): Promise<void> {
    return this.#supervisor.start()
  }

  trackBacklog(waitingJobs: () => number): Cancel {
    return this.#supervisor.expect(waitingJobs)
  }

  infer(request: InferenceRequest, listener: OutcomeListener): Cancel {
    const cancel = this.#submit(request, listener)
    this.#supervisor.wakeIfNeeded()
    return cancel
  }

  #submit(request: InferenceRequest, listener: OutcomeListener): Cancel {
    const { tracer } = this.context
    if (tracer === undefined) return this.#scheduler.submit(request, listener)
    const attributes = { 'model.name': this.name, 'model.version': this.version }
    const traced = { name: `model ${this.name}`, attributes, hasQueue: true }
    return callTraced(tracer, traced, request, listener, (...call) =>
      this.#scheduler.submit(...call),
    )
  }

  status(): ModelStatus {
    const { files, handler, functionName, loadedAtStartup } = this.context.spec
    const { plan, pool, startFailure } = this.#supervisor
    const { report, range } = plan
    return {
      name: this.name,
      version: this.version,
      url: redactUrl(files.url),
      directory: files.directory,
      storedAs: files.storedAs,
      runtime: files.runtime,
      handler,
      isPython: this.backend.handlerKind === 'python',
      functionName,
      loadedAtStartup,
      settings: this.#settings,
      ...range,
      batchSize: this.#batching.batchSize,
      maxBatchDelayMs: this.#batching.maxBatchDelayMs,
      workers: pool.status(),
      queued: this.#scheduler.queued,
      running: this.#scheduler.running,
      startFailure,
      lastLoss: pool.lastLoss,
      joining: this.#batching.joining,
      inputs: report?.inputs,
      outputs: report?.outputs,
      handlerSettings: report?.handlerSettings,
    }
  }

  async update({ workers, ...change }: SettingsChange): Promise<void> {
    const { batchSize } = this.#settings
    this.#settings = Object.freeze(withDefined(this.context.spec.settings, change))
    this.#applySettings({ announce: this.#settings.batchSize !== batchSize })
    if (workers !== undefined) await this.#supervisor.scale(workers)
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
    await this.#supervisor.close({ waitsForRuns })
    this.#observer.close()
    await releaseFiles(this.context, this.backend)
  }

  #applySettings({ announce }: { announce: boolean }): void {
    const { logger } = this.context
    this.#batching = decideBatching(
      this.#settings,
      this.backend,
      this.#supervisor.plan.report?.joining,
    )
    this.#scheduler.setLimits(this.#schedulerLimits())
    const { joining, batchSize } = this.#batching
    if (announce && joining?.joined === false) {
      const how = this.backend.generates ? 'take turns, a token at a time' : 'run one at a time'
      logger[batchSize > 1 ? 'warn' : 'info'](`Requests ${how}: ${joining.reason}.`)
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

function createBatcher(
  options: SchedulerOptions,
  { spec, python, sequenceHistory: history }: ModelContext,
): Scheduler {
  const { name: model, files } = spec
  const headers = python.sequenceHeaders
  const settings = spec.settings.sequences
  return settings
    ? new SequenceScheduler(options, { model, version: files.version, settings, headers, history })
    : new Batcher(options)
}

/** TorchServe's text for every rejection, stray quote included. */
function rejection(name: string, { version }: InferenceRequest, detail: string): Failure {
  const model = version === undefined ? `"${name}"` : `"${name}" Version ${version}"`
  const message =
    `Model ${model} has no worker to serve inference request. Please use scale workers API to add ` +
    'workers. If this is a sequence inference, please check if it is closed, or expired; or exceeds ' +
    'maxSequenceJobQueueSize'
  return { code: 'UNAVAILABLE', message, detail }
}

interface Batching {
  /** What the settings and defaults come to, as describe shows it. */
  readonly batchSize: number
  readonly maxBatchDelayMs: number
  /** What the batcher does. Gathering requests that cannot share a run would only delay them. */
  readonly limits: BatchLimits
  readonly runLimits: RunLimits
  readonly joining: JoinDecision | undefined
}

const defaultBatchSize = 32
const torchServeDelayMs = 100
/** A function gains nothing from a batch but fewer messages, which matters only if it is quick. */
const functionBatchMs = 5

/** `check` is undefined until a worker has loaded, and for a handler that takes whole batches. */
export function decideBatching(
  settings: ModelSettings,
  { handlerKind, generates }: Pick<Backend, 'handlerKind' | 'generates'>,
  check: JoinCheck | undefined,
): Batching {
  const joining = check && decideJoining(settings, check)
  const mayJoin = joining?.joined !== false
  // A generator's requests can still take turns, so that none waits for another's whole response.
  const runsApart = !mayJoin && !generates
  const isCustom = handlerKind === 'own' || handlerKind === 'python'
  const byDefault = settings.batchSize === undefined && !isCustom && !runsApart
  const batchSize = settings.batchSize ?? (byDefault ? defaultBatchSize : 1)
  const maxBatchDelayMs = settings.maxBatchDelayMs ?? (byDefault ? 0 : torchServeDelayMs)
  return {
    batchSize,
    maxBatchDelayMs,
    limits: {
      batchSize: runsApart ? 1 : batchSize,
      maxBatchDelayMs,
      spread: byDefault && maxBatchDelayMs === 0,
      targetBatchMs: byDefault && handlerKind === 'function' ? functionBatchMs : undefined,
    },
    runLimits: {
      join: mayJoin,
      isForced: settings.joinRequests === 'always',
      maxRows: maxRowsOf(settings),
      maxTokens: settings.maxBatchTokens,
    },
    joining,
  }
}

function decideJoining({ joinRequests }: ModelSettings, { kind, reason }: JoinCheck): JoinDecision {
  if (kind === 'impossible') return { joined: false, reason }
  if (joinRequests !== 'checked') {
    return { joined: joinRequests === 'always', reason: `joinRequests is ${joinRequests}` }
  }
  return { joined: kind === 'safe', reason }
}
