export const executionProviders = ['cpu', 'cuda', 'tensorrt', 'webgpu', 'dml', 'coreml'] as const

export type ExecutionProvider = (typeof executionProviders)[number]

export const isolations = ['thread', 'process'] as const

export type Isolation = (typeof isolations)[number]

/** TorchServe's wrappers around a Python handler. */
export const envelopes = ['body', 'json', 'kserve', 'kservev2'] as const

export interface WorkerRange {
  readonly minWorkers: number
  readonly maxWorkers: number
}

export interface SequenceSettings {
  readonly maxIdleMs: number
  /** 0 is no limit. */
  readonly timeoutMs: number
  /** As many are allowed as the workers' batches hold, if that is more. */
  readonly maxSequences: number
  /** Requests of one sequence that may wait. */
  readonly queueSize: number
}

/** One model version's settings, after every source of them has had its say. */
export interface ModelSettings {
  /** Either a count that someone set, or the fastest one within the CPU budget, up to a limit. */
  readonly workers: WorkerRange | { readonly fastestUpTo: number }
  readonly scaleDownDelaySec: number
  readonly unloadAfterSec: number
  /** Undefined where no config sets it; the default then depends on the handler and the model. */
  readonly batchSize: number | undefined
  readonly maxBatchDelayMs: number | undefined
  readonly maxBatchRows: number | undefined
  readonly maxBatchTokens: number
  readonly joinRequests: 'checked' | 'always' | 'never'
  readonly jobQueueSize: number
  readonly jobQueueBytes: number
  readonly useJobTicket: boolean
  readonly responseTimeoutSec: number
  readonly startupTimeoutSec: number
  readonly maxRetryTimeoutSec: number
  /** 0 is no limit. */
  readonly clientTimeoutMs: number
  readonly isolation: Isolation
  /** For processes. Undefined is no limit. */
  readonly maxWorkerBytes: number | undefined
  /** For threads. */
  readonly maxStuckWorkers: number
  readonly threadsPerWorker: number | undefined
  readonly deviceType: 'cpu' | 'gpu' | undefined
  readonly deviceIds: readonly number[] | undefined
  readonly executionProviders: readonly ExecutionProvider[] | undefined
  /** Undefined unless requests come in sequences. */
  readonly sequences: SequenceSettings | undefined
  /** These three are for Python handlers. */
  readonly continuousBatching: boolean
  readonly asyncCommunication: boolean
  readonly useVenv: boolean
  /** All of `model-config.yaml`, for the handler. */
  readonly document: Readonly<Record<string, unknown>>
}

/** What can change while a model runs. */
export interface SettingsChange {
  readonly workers?: WorkerRange | undefined
  readonly batchSize?: number | undefined
  readonly maxBatchDelayMs?: number | undefined
  readonly responseTimeoutSec?: number | undefined
}
