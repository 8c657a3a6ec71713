// The server's counters. They are plain numbers until a scrape, so a request looks up no labels.
import { hostname } from 'node:os'
import { isClientError, isTimeout, isUnavailable, messageOf } from '../core/errors.js'
import type { Outcome, Target, Timing } from '../core/inference.js'
import { type Logger, warningOnce } from '../core/logger.js'
import {
  type AccessLog,
  type HostReading,
  type MetricDefinition,
  type MetricList,
  type ModelObserver,
  namingError,
  type Usage,
} from '../core/metrics.js'
import type { ModelStatus } from '../core/servable.js'
import type { OutcomeCounts, Stats } from '../core/stats.js'
import type { BatchTiming } from '../core/worker.js'
import { recordHandlerMetric } from './handler-metrics.js'
import type { LogFiles, MetricLog } from './log-files.js'
import { type Gauges, renderMetrics, statsOf } from './scrape.js'
import { metricLine } from './torchserve-lines.js'
import type { WorkflowCounters } from './workflow-counters.js'

const bounds = {
  seconds: [
    0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300,
    1800,
  ],
  batchSize: [1, 2, 4, 8, 16, 32, 64, 128, 256],
  tokenRate: [1, 2.5, 5, 10, 25, 50, 100, 250, 500, 1000, 2500],
  torchServe: [0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10],
}

/** Records a value of one TorchServe metric, whose labels were fixed when the meter was made. */
type Meter = (value: number, requestIds?: string) => void

export class Metrics {
  readonly contentType = 'text/plain; version=0.0.4; charset=utf-8'
  readonly hostname = hostname()
  readonly models = new Map<string, { undelivered: number; versions: Map<string, ModelCounters> }>()
  readonly workflows = new Map<string, WorkflowCounters>()
  readonly finishedJobs: Record<string, number> = { succeeded: 0, failed: 0, cancelled: 0 }
  /** TorchServe's metrics and the handlers', which are defined at run time. */
  readonly series: SeriesStore
  /** The listed metrics of models, each with its `Hostname` label. */
  readonly ofModels: readonly MetricDefinition[]
  readonly accessLog: AccessLog | undefined
  readonly metricLog: MetricLog | undefined
  readonly #hostScope: Scope = new Set()
  readonly #host: Record<'ok' | 'invalid' | 'failed' | 'queueTime' | 'overhead', Meter>

  constructor(
    readonly list: MetricList,
    files: Pick<LogFiles, 'accessLog' | 'metricLog'> | undefined,
    readonly readGauges: () => Gauges,
  ) {
    this.accessLog = files?.accessLog
    this.metricLog = files?.metricLog
    this.ofModels = list.model.map((it) => ({ ...it, dimensions: [...it.dimensions, 'Hostname'] }))
    this.series = new SeriesStore([...list.server, ...this.ofModels])
    const meter = (name: string) => this.#meter(this.#hostScope, list.server, name, 'Host')
    this.#host = {
      ok: meter('Requests2XX'),
      invalid: meter('Requests4XX'),
      failed: meter('Requests5XX'),
      queueTime: meter('QueueTime'),
      overhead: meter('WorkerThreadTime'),
    }
  }

  /** All metrics, or only those named, in Prometheus's text format. */
  render(names: readonly string[]): Promise<string> {
    return renderMetrics(this, names)
  }

  stats(): Stats {
    return statsOf(this)
  }

  /** A model's version must be named. */
  usageOf({ kind, name, version = '' }: Target): Usage | undefined {
    if (kind === 'workflow') return this.workflows.get(name)
    return this.models.get(name)?.versions.get(version)
  }

  countResponse(status: number): void {
    if (status >= 200 && status < 300) this.#host.ok(1)
    else if (status >= 400 && status < 500) this.#host.invalid(1)
    else this.#host.failed(1)
  }

  countUndelivered({ kind, name }: Target): void {
    const counters = (kind === 'model' ? this.models : this.workflows).get(name)
    if (counters !== undefined) counters.undelivered += 1
  }

  countFinishedJob(status: string): void {
    this.finishedJobs[status] = (this.finishedJobs[status] ?? 0) + 1
  }

  /** Returns whether the metric is listed. Throws if its labels do not fit. */
  recordHost({ name, value, dimensions, hostname = this.hostname }: HostReading): boolean {
    const definition = this.list.server.findLast((it) => it.name === name)
    if (definition === undefined) return false
    const values = [...dimensions, hostname]
    this.metricLog?.(metricLine(definition, values), value)
    this.series.hold(this.#hostScope, definition, values).record(value)
    return true
  }

  observeModel(
    name: string,
    version: string,
    status: () => ModelStatus,
    logger: Logger,
  ): ModelObserver {
    const model = this.models.get(name) ?? { undelivered: 0, versions: new Map() }
    const counters: ModelCounters = model.versions.get(version) ?? new ModelCounters(name, version)
    this.models.set(name, model)
    model.versions.set(version, counters)
    counters.statuses.add(status)

    const { server } = this.list
    const [scope, handlerScope] = [new Set<Series>(), new Set<Series>()]
    const workerScopes = new Map<number, Scope>()
    const metersFor = (label: string) => ({
      requests: this.#meter(scope, server, 'ts_inference_requests_total', name, label),
      latency: this.#meter(scope, server, 'ts_inference_latency_microseconds', name, label),
      queue: this.#meter(scope, server, 'ts_queue_latency_microseconds', name, label),
    })
    const [pinned, unpinned] = [metersFor(version), metersFor('default')]
    const handlerTime = this.#meter(scope, this.ofModels, 'HandlerTime', name, 'Model')
    const predictionTime = this.#meter(scope, this.ofModels, 'PredictionTime', name, 'Model')
    const warnOnce = warningOnce(logger)
    /** A batch's requests end just before it is reported. Only the log needs their ids. */
    const endedIds: string[] | undefined = this.metricLog && []
    let liveRequests = 0
    /** A deployment's own requests are not counted, nor are the batches that hold nothing else. */
    let hasOnlyChecks = false
    let timesItself = false

    return {
      requestArrived(request) {
        if (!request.isCheck) liveRequests += 1
        hasOnlyChecks = liveRequests === 0
        // TorchServe does not count a workflow's calls here.
        if (request.isCheck || request.node !== undefined) return
        const meters = request.version === undefined ? unpinned : pinned
        meters.requests(1)
      },
      requestEnded: (request, outcome, timing) => {
        hasOnlyChecks = liveRequests === 0
        if (request.isCheck) return
        liveRequests -= 1
        const { queueMs, runMs, batchSize } = timing
        counters.requestEnded(outcome, timing, batchSize > 0)
        if (batchSize === 0) return
        counters.queueTime.observe(queueMs / 1000)
        if (outcome.kind !== 'failed') {
          const meters = request.version === undefined ? unpinned : pinned
          meters.latency((queueMs + runMs) * 1000)
          meters.queue(queueMs * 1000)
          endedIds?.push(request.id)
        }
        this.#host.queueTime(queueMs)
      },
      batchEnded: (size, roundTripMs, timing) => {
        if (hasOnlyChecks) return
        counters.batchSize.observe(size)
        counters.batchEnded(size, timing)
        const ids = endedIds?.splice(0).slice(-size).join(',')
        if (!timesItself) handlerTime(timing.handlerMs, ids)
        predictionTime(timing.workerMs, ids)
        this.#host.overhead(Math.max(0, roundTripMs - timing.workerMs))
      },
      observeTokens() {
        counters.tokens ??= new TokenCounters()
        const { tokens } = counters
        return {
          tokensHandled(prompt, generated) {
            if (hasOnlyChecks) return
            tokens.prompt += prompt
            tokens.generated += generated
          },
          firstToken: (ms) => hasOnlyChecks || tokens.timeToFirst.observe(ms / 1000),
          generationEnded: (rate) => hasOnlyChecks || tokens.rate.observe(rate),
          cacheChanged: (use) => Object.assign(tokens.cache, use),
        }
      },
      workerLoaded: (id, loadMs) => {
        const own = workerScopes.get(id) ?? new Set()
        workerScopes.set(id, own)
        this.#meter(own, server, 'WorkerLoadTime', `W-${id}-${name}_${version}`, 'Host')(loadMs)
      },
      workerLost(kind) {
        counters.losses[kind] += 1
      },
      workerEnded: (id) => {
        this.series.release(workerScopes.get(id))
        workerScopes.delete(id)
      },
      handlerMeasured: (sample) => {
        if (!counters.statuses.has(status) || (hasOnlyChecks && sample.type !== 'gauge')) return
        timesItself ||= sample.name === 'HandlerTime'
        try {
          recordHandlerMetric(this, handlerScope, name, sample)
        } catch (error) {
          const metric = String(sample.name)
          warnOnce(`Dropped the handler's metric ${metric}: ${messageOf(error)}.`, metric)
        }
      },
      close: () => {
        for (const each of [scope, handlerScope, ...workerScopes.values()])
          this.series.release(each)
        counters.statuses.delete(status)
        if (counters.statuses.size === 0) model.versions.delete(version)
        if (model.versions.size === 0) this.models.delete(name)
      },
    }
  }

  /** The series exists from now on, so that a dashboard sees its first step. */
  #meter(
    scope: Scope,
    list: readonly MetricDefinition[],
    name: string,
    ...labels: string[]
  ): Meter {
    const definition = list.findLast((it) => it.name === name)
    if (definition === undefined) return () => {}
    const values = [...labels, this.hostname]
    const fits =
      this.series.families.get(name)?.definition === definition &&
      definition.dimensions.length === values.length
    const series = fits ? this.series.hold(scope, definition, values) : undefined
    const line = this.metricLog && metricLine(definition, values)
    return (exact, requestIds) => {
      const value = Math.round(exact * 1000) / 1000
      series?.record(value)
      if (line !== undefined) this.metricLog?.(line, value, requestIds)
    }
  }
}

export class Histogram {
  /** By bucket, not cumulative. The last is for what lies above every bound. */
  readonly counts: number[]
  sum = 0

  constructor(readonly bounds: readonly number[]) {
    this.counts = new Array(bounds.length + 1).fill(0)
  }

  static ofSeconds(): Histogram {
    return new Histogram(bounds.seconds)
  }

  observe(value: number): void {
    let bucket = 0
    while (value > (this.bounds[bucket] ?? Number.POSITIVE_INFINITY)) bucket += 1
    this.counts[bucket] = (this.counts[bucket] ?? 0) + 1
    this.sum += value
  }
}

/** What models and workflows both count. */
export class RequestCounters implements Usage {
  readonly outcomes = { ok: 0, invalid: 0, failed: 0, refused: 0, expired: 0, cancelled: 0 }
  readonly duration = Histogram.ofSeconds()
  lastAt = 0
  rows = 0
  runs = 0
  readonly stages = {
    succeeded: { count: 0, ms: 0 },
    failed: { count: 0, ms: 0 },
    queued: { count: 0, ms: 0 },
    preparing: { count: 0, ms: 0 },
    running: { count: 0, ms: 0 },
    finishing: { count: 0, ms: 0 },
  }

  requestEnded(outcome: Outcome, { queueMs, runMs }: Timing, hasRun: boolean): void {
    const kind = classify(outcome)
    this.outcomes[kind] += 1
    spend(kind === 'ok' ? this.stages.succeeded : this.stages.failed, 1, queueMs + runMs)
    if (kind === 'ok') spend(this.stages.queued, 1, queueMs)
    // A rejection takes no time, and would make an overloaded model look fast.
    if (hasRun) this.duration.observe((queueMs + runMs) / 1000)
  }

  /** A handler with no ONNX model stands for the model, and each request for a row. */
  batchEnded(size: number, { workerMs, model }: Pick<BatchTiming, 'workerMs' | 'model'>): void {
    const { runs = 1, rows = size, leadMs = 0, runMs = workerMs } = model ?? {}
    this.lastAt = Date.now()
    this.rows += rows
    this.runs += runs
    spend(this.stages.preparing, size, leadMs)
    spend(this.stages.running, size, runMs)
    spend(this.stages.finishing, size, Math.max(0, workerMs - leadMs - runMs))
  }
}

function spend(stage: { count: number; ms: number }, count: number, eachMs: number): void {
  stage.count += count
  stage.ms += count * eachMs
}

function classify(outcome: Outcome): keyof OutcomeCounts {
  if (outcome.kind !== 'failed') {
    // A Python handler may return an error status, and not raise.
    const status = outcome.payload.head?.status ?? 200
    return status < 400 ? 'ok' : status < 500 ? 'invalid' : 'failed'
  }
  const { failure } = outcome
  if (isUnavailable(failure)) return 'refused'
  if (isTimeout(failure.code)) return 'expired'
  if (failure.code === 'CANCELLED') return 'cancelled'
  return isClientError(failure) ? 'invalid' : 'failed'
}

export class ModelCounters extends RequestCounters {
  /** A version that is registered again while it still drains has two. */
  readonly statuses = new Set<() => ModelStatus>()
  readonly queueTime = Histogram.ofSeconds()
  readonly batchSize = new Histogram(bounds.batchSize)
  readonly losses = { crash: 0, hang: 0, memory: 0 }
  /** Only for a generator. */
  tokens: TokenCounters | undefined

  constructor(
    readonly name: string,
    readonly version: string,
  ) {
    super()
  }
}

class TokenCounters {
  prompt = 0
  generated = 0
  readonly cache = { held: 0, budget: 0 }
  readonly timeToFirst = Histogram.ofSeconds()
  readonly rate = new Histogram(bounds.tokenRate)
}

/** The series that one owner, such as a model version, holds. A series goes once none holds it. */
export type Scope = Set<Series>

interface Family {
  readonly definition: MetricDefinition
  /** If so, it stays when it has no series. */
  readonly isListed: boolean
  readonly series: Map<string, Series>
}

/** One metric with one set of label values. */
class Series {
  holders = 0
  value = 0
  readonly histogram: Histogram | undefined

  constructor(
    readonly family: Family,
    readonly labelValues: readonly string[],
  ) {
    if (family.definition.type === 'histogram') this.histogram = new Histogram(bounds.torchServe)
  }

  record(value: number): void {
    if (this.histogram !== undefined) this.histogram.observe(value)
    else this.value = this.family.definition.type === 'counter' ? this.value + value : value
  }
}

/** A label that takes a new value for each request would otherwise fill the memory. */
const maxSeriesPerScope = 1000

class SeriesStore {
  readonly families = new Map<string, Family>()

  /** It skips the listed metrics that cannot be shown. Reading the list has warned of them. */
  constructor(listed: readonly MetricDefinition[]) {
    for (const definition of listed) {
      if (this.#errorOf(definition) !== undefined) continue
      this.families.set(definition.name, { definition, isListed: true, series: new Map() })
    }
  }

  /** Throws if Prometheus would reject the metric, or its name is taken. */
  hold(scope: Scope, definition: MetricDefinition, values: readonly string[]): Series {
    const { name, dimensions } = definition
    if (values.length !== dimensions.length) {
      const counts = `${dimensions.length} labels (${dimensions.join(', ')}), not ${values.length}`
      throw new Error(`it has ${counts}`)
    }
    let family = this.families.get(name)
    if (family?.definition !== definition) {
      const error = this.#errorOf(definition)
      if (error !== undefined) throw new Error(error)
      family = { definition, isListed: false, series: new Map() }
    }
    const key = JSON.stringify(values)
    const series = family.series.get(key) ?? new Series(family, values)
    if (scope.has(series)) return series
    if (scope.size >= maxSeriesPerScope)
      throw new Error(`there are ${scope.size} series already. Give its labels fewer values`)
    this.families.set(name, family)
    family.series.set(key, series)
    scope.add(series)
    series.holders += 1
    return series
  }

  release(scope: Scope | undefined): void {
    for (const series of scope ?? []) {
      const { family } = series
      if (--series.holders === 0) family.series.delete(JSON.stringify(series.labelValues))
      if (family.series.size === 0 && !family.isListed) this.families.delete(family.definition.name)
    }
    scope?.clear()
  }

  #errorOf(definition: MetricDefinition): string | undefined {
    const { name, type } = definition
    const stem = name.replace(/_(bucket|sum|count)$/, '')
    const taken = [
      name,
      ...(type === 'histogram' ? [`${name}_bucket`, `${name}_sum`, `${name}_count`] : []),
      ...(this.families.get(stem)?.definition.type === 'histogram' ? [stem] : []),
    ].find((other) => this.families.has(other))
    return taken === undefined ? namingError(definition) : `its name clashes with ${taken}`
  }
}
