import { Counter, Gauge, Histogram, type Registry } from 'prom-client'
import type { MetricSample } from '../core/observer.js'

type Labels = Record<string, string>

interface Known {
  readonly type: MetricSample['type']
  readonly metric: Counter | Gauge | Histogram
  /** By model name, then by the labels as text. */
  readonly series: Map<string, Map<string, Labels>>
}

/** A label that takes a new value for each request would otherwise fill the memory. */
const mostSeriesPerModel = 1000

/** The metrics that handlers make. Each one's type and label names are fixed by its first use. */
export class HandlerMetrics {
  readonly #known = new Map<string, Known>()
  readonly #seriesCounts = new Map<string, number>()

  constructor(
    private readonly registry: Registry,
    private readonly hostname: string,
  ) {}

  /** Throws if the sample is not valid, or does not fit the metric of that name. */
  record(modelName: string, sample: MetricSample): void {
    const count = this.#seriesCounts.get(modelName) ?? 0
    const texts = Object.entries(sample.labels).map(([name, value]) => [name, String(value)])
    const labels: Labels = {
      ...Object.fromEntries(texts),
      ModelName: modelName,
      Level: 'Model',
      Hostname: this.hostname,
    }
    const key = JSON.stringify(labels)
    const isNew = !this.#known.get(sample.name)?.series.get(modelName)?.has(key)
    if (isNew && count >= mostSeriesPerModel)
      throw new Error(`the model already has ${count} series`)

    const { type, metric, series } = this.#known.get(sample.name) ?? this.#define(sample, labels)
    if (type !== sample.type) throw new Error(`it is a ${type}, not a ${sample.type}`)
    if (metric instanceof Histogram) metric.observe(labels, sample.value)
    else if (metric instanceof Gauge) metric.set(labels, sample.value)
    else metric.inc(labels, sample.value)
    if (!isNew) return
    series.set(modelName, (series.get(modelName) ?? new Map()).set(key, labels))
    this.#seriesCounts.set(modelName, count + 1)
  }

  forget(modelName: string): void {
    this.#seriesCounts.delete(modelName)
    for (const [name, { metric, series }] of this.#known) {
      for (const labels of series.get(modelName)?.values() ?? []) metric.remove(labels)
      series.delete(modelName)
      if (series.size > 0) continue
      this.#known.delete(name)
      this.registry.removeSingleMetric(name)
    }
  }

  #define({ type, name }: MetricSample, labels: Labels): Known {
    const stem = name.replace(/_(bucket|sum|count)$/, '')
    const parts =
      type === 'histogram' ? ['bucket', 'sum', 'count'].map((part) => `${name}_${part}`) : []
    const isStemTaken = this.#known.get(stem)?.type === 'histogram' || /^ortserve_/.test(name)
    const clash = isStemTaken ? stem : parts.find((part) => this.#known.has(part))
    if (clash !== undefined) throw new Error(`its name clashes with ${clash}`)
    const Metric = { counter: Counter, gauge: Gauge, histogram: Histogram }[type]
    const help = `A handler's own ${type}.`
    const metric = new Metric({
      name,
      help,
      labelNames: Object.keys(labels),
      registers: [this.registry],
    })
    const known = { type, metric, series: new Map() }
    this.#known.set(name, known)
    return known
  }
}
