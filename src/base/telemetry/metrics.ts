import type { Metric } from 'prom-client'
import type { Target } from '../core/inference.js'
import type { Logger } from '../core/logger.js'
import type {
  AccessLog,
  HostReading,
  MetricDefinition,
  MetricList,
  ModelObserver,
  Usage,
} from '../core/metrics.js'
import type { ModelStatus } from '../core/servable.js'
import type { Stats } from '../core/stats.js'
import type { WorkflowObserver } from '../core/workflow.js'
import type { LogFiles } from './log-files.js'
import { serverMetrics } from './scrape.js'
import type { SeriesDefinition, Snapshot } from './series.js'
import { statsOf } from './stats.js'
import { FamilyTally, ModelCounters, TokenTally } from './tallies.js'
import { TorchServeMetrics } from './torchserve-metrics.js'
import { WorkflowTally } from './workflow-tallies.js'

/** Counts in plain numbers while serving, and hands them to prom-client at each scrape. */
export class Metrics {
  readonly contentType = 'text/plain; version=0.0.4; charset=utf-8'
  readonly accessLog: AccessLog | undefined
  readonly handlerDefinitions: readonly MetricDefinition[]
  readonly #torchServe: TorchServeMetrics
  readonly #families = new Map<string, FamilyTally>()
  readonly #workflows = new Map<string, WorkflowTally>()
  readonly #finishedJobs: Record<string, number> = { succeeded: 0, failed: 0, cancelled: 0 }

  constructor(
    list: MetricList,
    files: Pick<LogFiles, 'accessLog' | 'metricLog'> | undefined,
    private readonly readDemand: () => Pick<Snapshot, 'unfinishedJobs' | 'plainDemand' | 'memory'>,
  ) {
    this.accessLog = files?.accessLog
    this.handlerDefinitions = list.model
    this.#torchServe = new TorchServeMetrics(list, files?.metricLog)
  }

  /** All metrics, or only those named. */
  async render(names: readonly string[]): Promise<string> {
    const { Registry } = await import('prom-client')
    const snapshot = this.#takeSnapshot()
    const wanted = [...this.#torchServe.store.definitions(), ...serverMetrics].filter(
      ({ name }) => names.length === 0 || names.includes(name),
    )
    const registry = new Registry()
    for (const [position, definition] of wanted.entries())
      registry.registerMetric(toMetric(`metric${position}`, definition, snapshot))
    return wanted.length === 0 ? '' : registry.metrics()
  }

  stats(): Stats {
    return statsOf(this.#takeSnapshot())
  }

  countResponse(status: number): void {
    this.#torchServe.countResponse(status)
  }

  /** Returns whether the metric is listed. Throws if its labels do not fit. */
  recordHost(reading: HostReading): boolean {
    return this.#torchServe.recordHost(reading)
  }

  countUndelivered({ kind, name }: Target): void {
    const tally = (kind === 'model' ? this.#families : this.#workflows).get(name)
    if (tally !== undefined) tally.undelivered += 1
  }

  /** A model's version must be named. */
  usageOf({ kind, name, version = '' }: Target): Usage | undefined {
    if (kind === 'workflow') return this.#workflows.get(name)?.usage
    return this.#families.get(name)?.versions.get(version)?.usage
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
    const tally = family.versions.get(version) ?? new ModelCounters(name, version)
    this.#families.set(name, family)
    family.versions.set(version, tally)
    family.statuses.add(status)
    const listed = this.#torchServe.observeModel(name, version, logger)
    return {
      ...listed,
      requestEnded(request, outcome, timing) {
        tally.requestEnded(outcome, timing)
        listed.requestEnded(request, outcome, timing)
      },
      batchEnded(size, roundTripMs, timing) {
        tally.batchSize.observe(size)
        tally.usage.batchEnded(size, timing)
        listed.batchEnded(size, roundTripMs, timing)
      },
      observeTokens() {
        tally.tokens ??= new TokenTally()
        return tally.tokens
      },
      workerLost(kind) {
        tally.losses[kind] += 1
      },
      close: () => {
        listed.close()
        family.statuses.delete(status)
        if (![...family.statuses].some((other) => other().version === version))
          family.versions.delete(version)
        if (family.statuses.size === 0) this.#families.delete(name)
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
      families,
      versions,
      workflows: [...this.#workflows.values()],
      ...this.readDemand(),
      finishedJobs: this.#finishedJobs,
    }
  }
}

/**
 * The registry asks a metric only for `get()`, which its own classes answer in this form. It files
 * each in a plain object, so `key` stands in for a name such as `constructor`.
 */
function toMetric(key: string, { read, ...about }: SeriesDefinition, snapshot: Snapshot): Metric {
  const values = read(snapshot).map(({ suffix = '', ...sample }) => ({
    ...sample,
    metricName: about.name + suffix,
  }))
  return { name: key, get: async () => ({ ...about, values }) } as unknown as Metric
}
