import { executionProviders, isolations } from '../core/model-settings.js'
import { duration, listOf, oneOf, trueOrFalse, type ValueType, wholeNumber } from './values.js'

const seconds = duration('seconds')
const milliseconds = duration('milliseconds', { zero: true })

/** More is a slip of the finger, which would take the machine's memory. */
export const mostWorkers = 1024
export const mostThreads = 1024
export const workerCount = wholeNumber(0, mostWorkers)

/** Every key of `model-config.yaml` that the server acts on. */
export const modelKeys = {
  minWorkers: workerCount,
  maxWorkers: wholeNumber(0),
  scaleDownDelay: seconds,
  unloadAfter: seconds,
  batchSize: wholeNumber(1),
  maxBatchDelay: milliseconds,
  maxBatchRows: wholeNumber(1),
  maxBatchTokens: wholeNumber(1),
  joinRequests: oneOf(['checked', 'always', 'never']),
  jobQueueSize: wholeNumber(1),
  jobQueueBytes: wholeNumber(1),
  useJobTicket: trueOrFalse,
  responseTimeout: seconds,
  startupTimeout: seconds,
  maxRetryTimeoutInSec: duration('seconds', { zero: true }),
  clientTimeoutInMills: milliseconds,
  sequenceBatching: trueOrFalse,
  sequenceMaxIdleMSec: milliseconds,
  sequenceTimeoutMSec: milliseconds,
  maxNumSequence: wholeNumber(0),
  maxSequenceJobQueueSize: wholeNumber(0),
  continuousBatching: trueOrFalse,
  asyncCommunication: trueOrFalse,
  useVenv: trueOrFalse,
  isolation: oneOf(isolations),
  maxWorkerMemory: wholeNumber(1),
  maxStuckWorkers: wholeNumber(1),
  threadsPerWorker: wholeNumber(1, mostThreads),
  deviceType: oneOf(['cpu', 'gpu']),
  deviceIds: listOf(wholeNumber(0)),
  executionProviders: listOf(oneOf(executionProviders)),
} as const satisfies Record<string, ValueType<unknown>>

export type ModelKeyName = keyof typeof modelKeys

/** The settings that one source gives. */
export type ModelValues = {
  readonly [Name in ModelKeyName]?: ReturnType<(typeof modelKeys)[Name]['parse']>
}

export function isModelKey(name: string): name is ModelKeyName {
  return Object.hasOwn(modelKeys, name)
}
