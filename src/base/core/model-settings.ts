// The keys of `model-config.yaml`, and the settings that a model runs with.
import {
  anything,
  duration,
  flag,
  fraction,
  listOf,
  matching,
  mebibytes,
  oneOf,
  trimmedText,
  type ValueOf,
  type ValueType,
  wholeNumber,
} from './values.js'

export const executionProviders = ['cpu', 'cuda', 'tensorrt', 'webgpu', 'dml', 'coreml'] as const

export type ExecutionProvider = (typeof executionProviders)[number]

export const isolations = ['host', 'thread', 'process'] as const

export type Isolation = (typeof isolations)[number]

/** TorchServe's wrappers around a Python handler. */
export const envelopes = ['body', 'json', 'kserve', 'kservev2'] as const

/** A higher count is a typing error, and would use up the machine's memory. */
export const maxWorkersPerModel = 1024
export const maxThreads = 1024

const shapes = matching(
  /^[^,]+:\d+(x\d+)*(,[^,]+:\d+(x\d+)*)*$/,
  'shapes such as image:1x3x224x224,mask:1x8',
)
const seconds = duration('seconds')
const milliseconds = duration('milliseconds', { zero: true })

/** Each of these is the field of `ModelSettings` with the same name. A new key goes here. */
export const directKeys = {
  maxBatchRows: wholeNumber(1),
  maxBatchTokens: { ...wholeNumber(1), default: 4096 },
  joinRequests: { ...oneOf('checked', 'always', 'never'), default: 'checked' },
  useJobTicket: { ...flag, default: false },
  /** For `isolation: thread`. */
  maxStuckWorkers: { ...wholeNumber(1), default: 4 },
  threadsPerWorker: wholeNumber(1, maxThreads),
  /** Checked where it is applied, since a user's handler may have a key of this name. */
  precision: { ...anything, default: 'float32' },
  precisionSamples: trimmedText,
  minAgreement: fraction,
  deviceType: oneOf('cpu', 'gpu'),
  deviceIds: listOf(wholeNumber(0)),
  executionProviders: listOf(oneOf(...executionProviders)),
  // These six are for the cuda and tensorrt providers.
  allowTf32: { ...flag, default: false },
  cudnnConvAlgoSearch: { ...oneOf('heuristic', 'exhaustive', 'default'), default: 'heuristic' },
  maxGpuMemory: mebibytes,
  fixedBatchRows: wholeNumber(0),
  tensorrtMinShapes: shapes,
  tensorrtMaxShapes: shapes,
  // These three are for Python handlers.
  continuousBatching: { ...flag, default: false },
  asyncCommunication: { ...flag, default: false },
  useVenv: { ...flag, default: false },
} as const

/** Every key that the server acts on. `resolveModelSettings` converts those that are listed here. */
export const modelKeys = {
  ...directKeys,
  minWorkers: wholeNumber(0, maxWorkersPerModel),
  maxWorkers: wholeNumber(0),
  scaleDownDelay: seconds,
  unloadAfter: seconds,
  batchSize: wholeNumber(1),
  maxBatchDelay: milliseconds,
  jobQueueSize: wholeNumber(1),
  jobQueueBytes: wholeNumber(1),
  responseTimeout: seconds,
  startupTimeout: seconds,
  maxRetryTimeoutInSec: duration('seconds', { zero: true }),
  clientTimeoutInMills: milliseconds,
  sequenceBatching: flag,
  sequenceMaxIdleMSec: milliseconds,
  sequenceTimeoutMSec: milliseconds,
  maxNumSequence: wholeNumber(0),
  maxSequenceJobQueueSize: wholeNumber(0),
  isolation: oneOf(...isolations),
  maxWorkerMemory: mebibytes,
} as const satisfies Record<string, ValueType<unknown>>

export type ModelKeyName = keyof typeof modelKeys

/** The keys that one source gives. */
export type ModelValues = {
  readonly [Name in ModelKeyName]?: ValueOf<(typeof modelKeys)[Name]> | undefined
}

export function isModelKey(name: string): name is ModelKeyName {
  return Object.hasOwn(modelKeys, name)
}

export type DirectSettings = {
  readonly [Name in keyof typeof directKeys]:
    | ValueOf<(typeof directKeys)[Name]>
    | ((typeof directKeys)[Name] extends { default: unknown } ? never : undefined)
}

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

/** One model version's settings, merged from all of their sources. */
export interface ModelSettings extends DirectSettings {
  /** Either a count that someone set, or the fastest one within the CPU budget, up to a limit. */
  readonly workers: WorkerRange | { readonly fastestUpTo: number }
  readonly scaleDownDelaySec: number
  readonly unloadAfterSec: number
  /** Undefined where no config sets it; the default then depends on the handler and the model. */
  readonly batchSize: number | undefined
  readonly maxBatchDelayMs: number | undefined
  readonly jobQueueSize: number
  readonly jobQueueBytes: number
  readonly responseTimeoutSec: number
  readonly startupTimeoutSec: number
  readonly maxRetryTimeoutSec: number
  /** 0 is no limit. */
  readonly clientTimeoutMs: number
  readonly isolation: Isolation
  /** Undefined leaves a host the server's limit, and a process none. */
  readonly maxWorkerBytes: number | undefined
  /** Undefined unless requests come in sequences. */
  readonly sequences: SequenceSettings | undefined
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

const defaultMaxRows = 256

/** Of one run that joins requests. */
export function maxRowsOf({ maxBatchRows, batchSize = 0 }: ModelSettings): number {
  return maxBatchRows ?? Math.max(defaultMaxRows, batchSize)
}
