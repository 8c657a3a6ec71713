// What is measured, and the events through which a model reports it.
import type { LossKind } from './errors.js'
import type { InferenceRequest, Outcome, Timing } from './inference.js'
import type { ModelStatus } from './servable.js'
import type { BatchTiming, CacheUse } from './worker.js'

export interface MetricSample {
  readonly type: 'counter' | 'gauge' | 'histogram'
  readonly name: string
  readonly value: number
  readonly labels: Readonly<Record<string, string>>
  /**
   * Set for a Python handler's. Its `labels` are then all of its dimensions but `Hostname`, in order,
   * and need not include `ModelName` or `Level`.
   */
  readonly torchServe?: { readonly unit: string; readonly requestIds: string } | undefined
}

/** A handler's metric that `metrics.yaml` lists. */
export interface MetricDefinition extends Pick<MetricSample, 'type' | 'name'> {
  readonly unit: string
  readonly dimensions: readonly string[]
}

/** Takes each finished request, for TorchServe's access log. `call` is such as `GET /ping HTTP/1.1`. */
export type AccessLog = (peer: string, call: string, status: number, ms: number) => void

/** Requests, and the time that they spent in one stage. */
export interface Spent {
  readonly count: number
  readonly ms: number
}

type Stage = 'succeeded' | 'failed' | 'queued' | 'preparing' | 'running' | 'finishing'

/** A model version's or a workflow's totals. In a batch, each request counts all of its time. */
export interface Usage {
  /** In milliseconds since 1970. 0 if it has had no request. */
  readonly lastAt: number
  readonly rows: number
  readonly runs: number
  readonly stages: Readonly<Record<Stage, Spent>>
}

/** What a scheduler reports. */
export interface TrafficObserver {
  requestArrived(request: InferenceRequest): void
  requestEnded(request: InferenceRequest, outcome: Outcome, timing: Timing): void
  batchEnded(size: number, roundTripMs: number, timing: BatchTiming): void
}

/** What a generator's scheduler reports besides. */
export interface TokenObserver {
  tokensHandled(prompt: number, generated: number): void
  firstToken(sinceArrivalMs: number): void
  /** From a request's first token to its last. */
  generationEnded(tokensPerSecond: number): void
  /** Of all workers together. */
  cacheChanged(use: CacheUse): void
}

/** What one model version reports, from its registration until `close`. */
export interface ModelObserver extends TrafficObserver {
  /** Only a model that asks for this has its metrics. */
  observeTokens(): TokenObserver
  workerLoaded(id: number, loadMs: number): void
  workerLost(kind: LossKind): void
  workerEnded(id: number): void
  handlerMeasured(sample: MetricSample): void
  close(): void
}

export type ObserveModel = (
  name: string,
  version: string,
  status: () => ModelStatus,
) => ModelObserver

/** Which of TorchServe's metrics are emitted, and under which labels. */
export interface MetricList {
  /** The last dimension of each is the host's name. */
  readonly server: readonly MetricDefinition[]
  /** Without `Hostname`, which is appended to each. */
  readonly model: readonly MetricDefinition[]
  /** Whether handlers' metrics that `model` lacks are taken too. */
  readonly detectsOthers: boolean
}

/** A metric of the host, under TorchServe's name and in its unit. */
export interface HostReading {
  readonly name: string
  readonly value: number
  /** The values of its labels, without the host's name. */
  readonly dimensions: readonly string[]
  readonly hostname?: string | undefined
}

export interface HostSource {
  /** What it reads, for messages. */
  readonly subject: string
  /** Whether the operator wrote it, and so should be warned of a metric that is not listed. */
  readonly isCustom?: boolean
  /** `signal` aborts when the server stops. */
  read(signal: AbortSignal, warn: (message: string) => void): Promise<readonly HostReading[]>
}

/** Why a metric cannot be in `/metrics`, where one bad name would fail the whole scrape. */
export function namingError({ type, name, dimensions }: MetricDefinition): string | undefined {
  const rule = 'takes only letters, digits and _, and no digit first'
  if (!/^[a-z_:][\w:]*$/i.test(name)) return `in a name, Prometheus ${rule}`
  if (name.startsWith('ortserve_')) return "names that start with ortserve_ are the server's"
  for (const label of dimensions) {
    if (!/^[a-z_]\w*$/i.test(label)) return `in the label "${label}", Prometheus ${rule}`
    if (label.startsWith('__') || (label === 'le' && type === 'histogram'))
      return `Prometheus keeps the label "${label}" for itself`
  }
  return undefined
}
