import { type MetricDefinition, namingError } from '../core/metrics.js'
import { buckets, labelled, type Sample, type SeriesDefinition } from './series.js'
import { Distribution } from './tallies.js'
import { javaNumber } from './torchserve-lines.js'

/** Those of TorchServe's Prometheus client. */
const bounds = [0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10]
const histogramParts = ['_bucket', '_sum', '_count']

/** One metric with one set of label values. */
export class Series {
  holders = 0
  #value = 0
  readonly #isCounter: boolean
  readonly #distribution: Distribution | undefined
  readonly #labels: Record<string, string> = {}

  constructor({ type, dimensions }: MetricDefinition, values: readonly string[]) {
    this.#isCounter = type === 'counter'
    this.#distribution = type === 'histogram' ? new Distribution(bounds) : undefined
    // A handler may have a Hostname of its own, and Prometheus refuses a label that comes twice.
    for (const [position, name] of dimensions.entries())
      if (!Object.hasOwn(this.#labels, name)) this.#labels[name] = values[position] ?? ''
  }

  record(value: number): void {
    if (this.#distribution !== undefined) this.#distribution.observe(value)
    else this.#value = this.#isCounter ? this.#value + value : value
  }

  samples(): Sample[] {
    if (this.#distribution === undefined) return [{ labels: this.#labels, value: this.#value }]
    return labelled(this.#labels, buckets(this.#distribution, javaNumber))
  }
}

/** The series that one owner, such as a model version, keeps in `/metrics`. */
export interface SeriesScope {
  /** Throws if Prometheus would refuse the metric, or its name is another's. */
  hold(definition: MetricDefinition, values: readonly string[]): Series
  /** A series goes once no scope holds it. */
  release(): void
}

interface Family {
  readonly definition: MetricDefinition
  /** If so, it stays when it has no series. */
  readonly isListed: boolean
  readonly series: Map<string, Series>
}

/** A label that takes a new value for each request would otherwise fill the memory. */
const mostSeriesPerScope = 1000

/** The values of the metrics that are defined at run time: TorchServe's, and handlers'. */
export class SeriesStore {
  readonly #families = new Map<string, Family>()

  /** Those of `listed` that cannot be shown are passed over; reading the list has warned of them. */
  constructor(listed: readonly MetricDefinition[]) {
    for (const definition of listed) {
      if (this.#faultOf(definition) !== undefined) continue
      this.#families.set(definition.name, { definition, isListed: true, series: new Map() })
    }
  }

  /** The definition that an unlisted metric got at its first use. */
  detected(name: string): MetricDefinition | undefined {
    const family = this.#families.get(name)
    return family?.isListed ? undefined : family?.definition
  }

  shows(definition: MetricDefinition): boolean {
    return this.#families.get(definition.name)?.definition === definition
  }

  definitions(): SeriesDefinition[] {
    return [...this.#families.values()].map(({ definition: { name, type, unit }, series }) => ({
      name,
      type,
      help: `Torchserve prometheus ${type} metric with unit: ${unit}`,
      read: () => [...series.values()].flatMap((each) => each.samples()),
    }))
  }

  scope(): SeriesScope {
    const held = new Map<Series, () => void>()
    let isReleased = false
    return {
      hold: (definition, values) => {
        if (isReleased) return new Series(definition, values)
        const family = this.#familyOf(definition, values)
        const key = JSON.stringify(values)
        const series = family.series.get(key) ?? new Series(definition, values)
        if (held.has(series)) return series
        if (held.size >= mostSeriesPerScope)
          throw new Error(`there are ${held.size} series already. Give its labels fewer values`)
        this.#families.set(definition.name, family)
        family.series.set(key, series)
        series.holders += 1
        held.set(series, () => {
          series.holders -= 1
          if (series.holders === 0) family.series.delete(key)
          if (family.series.size === 0 && !family.isListed) this.#families.delete(definition.name)
        })
        return series
      },
      release() {
        isReleased = true
        for (const letGo of held.values()) letGo()
        held.clear()
      },
    }
  }

  #familyOf(definition: MetricDefinition, values: readonly string[]): Family {
    const { name, dimensions } = definition
    if (values.length !== dimensions.length) {
      const counts = `${dimensions.length} labels (${dimensions.join(', ')}), not ${values.length}`
      throw new Error(`it has ${counts}`)
    }
    const known = this.#families.get(name)
    if (known?.definition === definition) return known
    const fault = this.#faultOf(definition)
    if (fault !== undefined) throw new Error(fault)
    return { definition, isListed: false, series: new Map() }
  }

  #faultOf(definition: MetricDefinition): string | undefined {
    const { name, type } = definition
    const stem = name.replace(/_(bucket|sum|count)$/, '')
    const taken = [
      name,
      ...(type === 'histogram' ? histogramParts.map((part) => name + part) : []),
      ...(this.#families.get(stem)?.definition.type === 'histogram' ? [stem] : []),
    ].find((other) => this.#families.has(other))
    return taken === undefined ? namingError(definition) : `its name clashes with ${taken}`
  }
}
