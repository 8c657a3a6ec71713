import type { MetricDefinition, MetricSample } from '../core/observer.js'
import type { MetricLog } from './log-files.js'
import type { SeriesScope, SeriesStore } from './series-store.js'
import { metricLine } from './torchserve-lines.js'

export interface HandlerMetricsOptions {
  /** By name. The dimensions of each end with `Hostname`. */
  readonly listed: ReadonlyMap<string, MetricDefinition>
  readonly detectsOthers: boolean
  readonly store: SeriesStore
  readonly metricLog: MetricLog | undefined
  readonly hostname: string
}

/** The metrics that handlers make. An unlisted one's type and label names are fixed by its first use. */
export class HandlerMetrics {
  constructor(private readonly options: HandlerMetricsOptions) {}

  /** Throws if the sample is not for `/metrics`. What only Prometheus refuses is still logged. */
  record(modelName: string, sample: MetricSample, scope: SeriesScope): void {
    const { store, metricLog, detectsOthers } = this.options
    const { name, value, torchServe } = sample
    const listed = this.options.listed.get(name)
    if (listed === undefined && !detectsOthers) {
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
    const { hostname } = this.options
    if (sample.torchServe) return [...Object.values(sample.labels).map(String), hostname]
    const stray = Object.keys(sample.labels).find((name) => !dimensions.includes(name))
    if (stray !== undefined)
      throw new Error(`its labels are ${dimensions.join(', ')}, not ${stray}`)
    const given = { ...sample.labels, ModelName: modelName, Level: 'Model', Hostname: hostname }
    const byName = new Map(Object.entries(given))
    return dimensions.map((name) => String(byName.get(name) ?? ''))
  }
}

function definitionOf({ type, name, labels, torchServe }: MetricSample): MetricDefinition {
  if (typeof name !== 'string') throw new Error('its name must be a string')
  const given = Object.keys(labels)
  if (torchServe) return { type, name, unit: torchServe.unit, dimensions: [...given, 'Hostname'] }
  const appended = ['ModelName', 'Level', 'Hostname']
  const dimensions = [...given.filter((label) => !appended.includes(label)), ...appended]
  return { type, name, unit: type === 'counter' ? 'Count' : 'unit', dimensions }
}
