import { hostname } from 'node:os'
import { messageOf } from '../core/errors.js'
import type { Logger } from '../core/logger.js'
import type {
  HostReading,
  MetricDefinition,
  MetricList,
  MetricSample,
  ModelObserver,
} from '../core/metrics.js'
import type { MetricLog } from './log-files.js'
import { type SeriesScope, SeriesStore } from './series-store.js'
import { metricLine } from './torchserve-lines.js'
import { warningOnce } from './warn-once.js'

/** Takes the measurements of one series, whose labels were settled when it was made. */
type Meter = (value: number, requestIds?: string) => void

/** The metrics that go by TorchServe's list: its own, and handlers'. */
export class TorchServeMetrics {
  readonly store: SeriesStore
  readonly #hostname = hostname()
  readonly #ofServer: ReadonlyMap<string, MetricDefinition>
  readonly #ofModels: ReadonlyMap<string, MetricDefinition>
  readonly #hostScope: SeriesScope
  readonly #responses: Readonly<Record<'2XX' | '4XX' | '5XX', Meter>>
  readonly #queueTime: Meter
  readonly #overhead: Meter

  constructor(
    private readonly list: MetricList,
    private readonly metricLog: MetricLog | undefined,
  ) {
    const ofModels = list.model.map((it) => ({ ...it, dimensions: [...it.dimensions, 'Hostname'] }))
    this.#ofServer = new Map(list.server.map((it) => [it.name, it]))
    this.#ofModels = new Map(ofModels.map((it) => [it.name, it]))
    this.store = new SeriesStore([...list.server, ...ofModels])
    this.#hostScope = this.store.scope()
    const ofHost = (name: string): Meter => this.#serverMeter(this.#hostScope, name, 'Host')
    this.#responses = {
      '2XX': ofHost('Requests2XX'),
      '4XX': ofHost('Requests4XX'),
      '5XX': ofHost('Requests5XX'),
    }
    this.#queueTime = ofHost('QueueTime')
    this.#overhead = ofHost('WorkerThreadTime')
  }

  countResponse(status: number): void {
    if (status >= 200 && status < 300) this.#responses['2XX'](1)
    else if (status >= 400 && status < 500) this.#responses['4XX'](1)
    else this.#responses['5XX'](1)
  }

  /** Returns whether the metric is listed. Throws if its labels do not fit. */
  recordHost({ name, value, dimensions, hostname = this.#hostname }: HostReading): boolean {
    const definition = this.#ofServer.get(name)
    if (definition === undefined) return false
    const values = [...dimensions, hostname]
    this.metricLog?.(metricLine(definition, values), value)
    this.#hostScope.hold(definition, values).record(value)
    return true
  }

  observeModel(
    name: string,
    version: string,
    logger: Logger,
  ): Omit<ModelObserver, 'workerLost' | 'observeTokens'> {
    const [scope, handlersScope] = [this.store.scope(), this.store.scope()]
    const workerScopes = new Map<number, SeriesScope>()
    const trafficOf = (label: string): Record<'requests' | 'latency' | 'queue', Meter> => ({
      requests: this.#serverMeter(scope, 'ts_inference_requests_total', name, label),
      latency: this.#serverMeter(scope, 'ts_inference_latency_microseconds', name, label),
      queue: this.#serverMeter(scope, 'ts_queue_latency_microseconds', name, label),
    })
    const [pinned, unpinned] = [trafficOf(version), trafficOf('default')]
    const ofBatch = (metric: string): Meter =>
      this.#meter(scope, this.#ofModels.get(metric), [name, 'Model'])
    const [handlerTime, predictionTime] = [ofBatch('HandlerTime'), ofBatch('PredictionTime')]
    let timesItself = false
    /** A batch's requests are answered just before it is reported. Only the log needs their ids. */
    const answered: string[] | undefined = this.metricLog && []
    const warnOnce = warningOnce(logger)

    return {
      requestArrived(request) {
        // TorchServe does not count a workflow's calls here.
        if (request.node !== undefined) return
        const traffic = request.version === undefined ? unpinned : pinned
        traffic.requests(1)
      },
      requestEnded: (request, outcome, { queueMs, runMs, batchSize }) => {
        if (batchSize === 0) return
        if (outcome.kind !== 'failed') {
          const traffic = request.version === undefined ? unpinned : pinned
          traffic.latency(toThousandths((queueMs + runMs) * 1000))
          traffic.queue(toThousandths(queueMs * 1000))
          answered?.push(request.id)
        }
        this.#queueTime(toThousandths(queueMs))
      },
      batchEnded: (size, roundTripMs, { handlerMs, workerMs }) => {
        const ids = answered?.splice(0).slice(-size).join(',')
        if (!timesItself) handlerTime(toThousandths(handlerMs), ids)
        predictionTime(toThousandths(workerMs), ids)
        this.#overhead(toThousandths(Math.max(0, roundTripMs - workerMs)))
      },
      workerLoaded: (id, loadMs) => {
        const workerScope = workerScopes.get(id) ?? this.store.scope()
        workerScopes.set(id, workerScope)
        const worker = `W-${id}-${name}_${version}`
        this.#serverMeter(workerScope, 'WorkerLoadTime', worker, 'Host')(toThousandths(loadMs))
      },
      workerEnded(id) {
        workerScopes.get(id)?.release()
        workerScopes.delete(id)
      },
      handlerMeasured: (sample) => {
        if (sample.name === 'HandlerTime') {
          timesItself = true
          // BaseHandler sends it unasked, so leaving it off the list is no slip.
          if (!this.#ofModels.has(sample.name)) return
        }
        try {
          this.#record(name, sample, handlersScope)
        } catch (error) {
          const metric = String(sample.name)
          warnOnce(`Dropped the handler's metric ${metric}: ${messageOf(error)}.`, metric)
        }
      },
      close() {
        for (const each of [scope, handlersScope, ...workerScopes.values()]) each.release()
      },
    }
  }

  /** Throws if a handler's sample is not for `/metrics`. What only Prometheus refuses is still logged. */
  #record(modelName: string, sample: MetricSample, scope: SeriesScope): void {
    const { store, metricLog } = this
    const { name, value, torchServe } = sample
    const listed = this.#ofModels.get(name)
    if (listed === undefined && !this.list.detectsOthers) {
      throw new Error(
        'it is not listed. List it under model_metrics in metrics_config, or set model_metrics_auto_detect=true',
      )
    }
    const own = listed ?? definitionOf(sample)
    if (!Number.isFinite(value)) throw new Error('its value must be a finite number')
    if (own.type === 'counter' && value < 0) throw new Error('a counter cannot go down')
    const ids = torchServe?.requestIds ?? ''
    metricLog?.(metricLine(own, this.#valuesFor(own, modelName, sample)), value, ids)

    const shown = listed ?? store.detected(name) ?? own
    if (shown.type !== own.type) throw new Error(`it is a ${shown.type}, not a ${own.type}`)
    scope.hold(shown, this.#valuesFor(shown, modelName, sample)).record(value)
  }

  /** A Python handler's dimensions go by position, as in TorchServe, and other handlers' by name. */
  #valuesFor({ dimensions }: MetricDefinition, modelName: string, sample: MetricSample): string[] {
    const hostname = this.#hostname
    if (sample.torchServe) return [...Object.values(sample.labels).map(String), hostname]
    const stray = Object.keys(sample.labels).find((name) => !dimensions.includes(name))
    if (stray !== undefined)
      throw new Error(`its labels are ${dimensions.join(', ')}, not ${stray}`)
    const given = { ...sample.labels, ModelName: modelName, Level: 'Model', Hostname: hostname }
    const byName = new Map(Object.entries(given))
    return dimensions.map((name) => String(byName.get(name) ?? ''))
  }

  #serverMeter(scope: SeriesScope, name: string, ...dimensions: string[]): Meter {
    return this.#meter(scope, this.#ofServer.get(name), dimensions)
  }

  /** The series exists from now on, so that a dashboard sees its first step. */
  #meter(
    scope: SeriesScope,
    definition: MetricDefinition | undefined,
    dimensions: readonly string[],
  ): Meter {
    if (definition === undefined) return () => {}
    const values = [...dimensions, this.#hostname]
    const fits = this.store.shows(definition) && definition.dimensions.length === values.length
    const series = fits ? scope.hold(definition, values) : undefined
    const { metricLog } = this
    if (metricLog === undefined) return (value) => series?.record(value)
    const line = metricLine(definition, values)
    return (value, requestIds) => {
      series?.record(value)
      metricLog(line, value, requestIds)
    }
  }
}

/** An unlisted metric's type and label names are fixed by its first use. */
function definitionOf({ type, name, labels, torchServe }: MetricSample): MetricDefinition {
  if (typeof name !== 'string') throw new Error('its name must be a string')
  const given = Object.keys(labels)
  if (torchServe) return { type, name, unit: torchServe.unit, dimensions: [...given, 'Hostname'] }
  const appended = ['ModelName', 'Level', 'Hostname']
  const dimensions = [...given.filter((label) => !appended.includes(label)), ...appended]
  return { type, name, unit: type === 'counter' ? 'Count' : 'unit', dimensions }
}

/** It runs for each request, so it does not go through text as `toFixed` does. */
function toThousandths(value: number): number {
  return Math.round(value * 1000) / 1000
}
