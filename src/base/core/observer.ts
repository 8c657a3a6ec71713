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

/** Takes each answered call, for TorchServe's access log. `call` is such as `GET /ping HTTP/1.1`. */
export type AccessLog = (peer: string, call: string, status: number, ms: number) => void

/** Requests, and the time that they spent in one stage. */
export interface Spent {
  readonly count: number
  readonly ms: number
}

/** A model version's or a workflow's totals. In a batch, each request counts all of its time. */
export interface Usage {
  /** In milliseconds since 1970. 0 if it has had no request. */
  readonly lastAt: number
  readonly rows: number
  readonly runs: number
  readonly stages: Readonly<
    Record<'succeeded' | 'failed' | 'queued' | 'preparing' | 'running' | 'finishing', Spent>
  >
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
