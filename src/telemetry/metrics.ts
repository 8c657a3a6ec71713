import { hostname } from 'node:os'
import { type Metric, Registry } from 'prom-client'
import { messageOf } from '../core/errors.js'
import type { Target } from '../core/inference.js'
import type { Logger } from '../core/logger.js'
import type { AccessLog, MetricDefinition, MetricSample, ModelObserver } from '../core/observer.js'
import type { ModelStatus } from '../core/servable.js'
import type { WorkflowObserver } from '../core/workflow.js'
import { HandlerMetrics } from './handler-metrics.js'
import { modelSeries, type SeriesDefinition, type Snapshot } from './series.js'
import { FamilyTally, ModelTally } from './tallies.js'
import { workflowSeries } from './workflow-series.js'
import { WorkflowTally } from './workflow-tallies.js'

export const seriesDefinitions: readonly SeriesDefinition[] = [...modelSeries, ...workflowSeries]

const mostComplaints = 20

/** Counts in plain numbers while serving, and hands them to prom-client at each scrape. */
export class Metrics {
  readonly accessLog: AccessLog | undefined = undefined
  readonly handlerDefinitions: readonly MetricDefinition[] = []
  readonly #registry = new Registry()
  readonly #hostname = hostname()
  readonly #handlerMetrics = new HandlerMetrics(this.#registry, this.#hostname)
  readonly #families = new Map<string, FamilyTally>()
  readonly #host = { queueMs: 0, overheadMs: 0 }
  readonly #responses = { '2XX': 0, '4XX': 0, '5XX': 0 }
  readonly #workflows = new Map<string, WorkflowTally>()
  readonly #finishedJobs: Record<string, number> = { succeeded: 0, failed: 0, cancelled: 0 }
  #snapshot: Snapshot | undefined

  constructor(private readonly unfinishedJobs: () => Snapshot['unfinishedJobs']) {
    for (const definition of seriesDefinitions)
      this.#registry.registerMetric(this.#toMetric(definition))
  }

  get contentType(): string {
    return this.#registry.contentType
  }

  /** All metrics, or only those named. */
  async render(names: readonly string[]): Promise<string> {
    this.#snapshot = this.#takeSnapshot()
    if (names.length === 0) return this.#registry.metrics()
    const known = [...new Set(names)].filter((name) =>
      Object.hasOwn(this.#registry.getSingleMetric(name) ?? {}, 'help'),
    )
    const parts = await Promise.all(
      known.map((name) => this.#registry.getSingleMetricAsString(name)),
    )
    return parts.map((part) => `${part}\n`).join('')
  }

  countResponse(status: number): void {
    if (status >= 200 && status < 300) this.#responses['2XX'] += 1
    else if (status >= 400 && status < 500) this.#responses['4XX'] += 1
    else this.#responses['5XX'] += 1
  }

  countUndelivered({ kind, name }: Target): void {
    const tally = (kind === 'model' ? this.#families : this.#workflows).get(name)
    if (tally !== undefined) tally.undelivered += 1
  }

  countFinishedJob(status: string): void {
    this.#finishedJobs[status] = (this.#finishedJobs[status] ?? 0) + 1
  }

  observeWorkflow(name: string, nodes: readonly string[], pending: () => number): WorkflowObserver {
    const tally = this.#workflows.get(name) ?? new WorkflowTally(name)
    const holder = { nodes, pending }
    this.#workflows.set(name, tally)
    tally.holders.add(holder)
    tally.refreshNodes()
    return {
      runEnded: tally.runEnded.bind(tally),
      attemptEnded: tally.attemptEnded.bind(tally),
      nodeEnded: tally.nodeEnded.bind(tally),
      close: () => {
        tally.holders.delete(holder)
        tally.refreshNodes()
        if (tally.holders.size === 0) this.#workflows.delete(name)
      },
    }
  }

  observeModel(
    name: string,
    version: string,
    status: () => ModelStatus,
    logger: Logger,
  ): ModelObserver {
    const family = this.#families.get(name) ?? new FamilyTally(name)
    const tally = family.versions.get(version) ?? new ModelTally(name, version, family, this.#host)
    this.#families.set(name, family)
    family.versions.set(version, tally)
    family.statuses.add(status)
    const complaints = new Set<string>()
    return {
      requestArrived: tally.requestArrived.bind(tally),
      requestEnded: tally.requestEnded.bind(tally),
      batchEnded: tally.batchEnded.bind(tally),
      workerLoaded: tally.workerLoaded.bind(tally),
      workerLost: tally.workerLost.bind(tally),
      workerEnded: tally.workerEnded.bind(tally),
      handlerMeasured: (sample: MetricSample) => {
        try {
          this.#handlerMetrics.record(name, sample)
        } catch (error) {
          if (complaints.has(sample.name) || complaints.size >= mostComplaints) return
          complaints.add(sample.name)
          logger.warn(`Dropped the handler's metric ${String(sample.name)}: ${messageOf(error)}.`)
        }
      },
      close: () => {
        family.statuses.delete(status)
        if (![...family.statuses].some((other) => other().version === version))
          family.versions.delete(version)
        if (family.statuses.size > 0) return
        this.#families.delete(name)
        this.#handlerMetrics.forget(name)
      },
    }
  }

  #takeSnapshot(): Snapshot {
    const families = [...this.#families.values()]
    const versions = families.flatMap((family) => {
      const statuses = [...family.statuses].map((status) => status())
      return [...family.versions.values()].map(
        (tally) => [tally, statuses.filter(({ version }) => version === tally.version)] as const,
      )
    })
    return {
      hostname: this.#hostname,
      host: this.#host,
      responses: this.#responses,
      families,
      versions,
      workflows: [...this.#workflows.values()],
      unfinishedJobs: this.unfinishedJobs(),
      finishedJobs: this.#finishedJobs,
    }
  }

  /** The registry asks a metric only for `get()`, which its own classes answer in this form. */
  #toMetric({ name, type, help, read }: SeriesDefinition): Metric {
    const get = async (): Promise<object> => {
      const values = read(this.#snapshot ?? this.#takeSnapshot()).map(
        ({ suffix = '', ...sample }) => ({
          ...sample,
          metricName: name + suffix,
        }),
      )
      return { name, type, help, values }
    }
    return { name, help, get } as unknown as Metric
  }
}
