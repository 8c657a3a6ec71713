// A model version as TorchServe's describe call gives it.

import type { ModelStatus, WorkerStatus } from '../../base/core/servable.js'
import { workerStates } from '../../base/core/servable.js'
import { findBuiltInHandler } from '../../base/system/built-in-handlers.js'
import { enumOf, field, object } from '../openapi/schemas.js'

export const modelNames = {
  modelName: field('string', 'The name under which it is registered.'),
  modelUrl: field('string', 'Where it was loaded from.'),
}

const workerSchema = object({
  id: field('string', 'A number that no other worker has.'),
  startTime: field('string', 'In UTC.'),
  status: enumOf(['READY', 'UNLOADING']),
  state: enumOf(workerStates),
  gpu: field('boolean', 'Whether it runs on a GPU.'),
})

export const modelSchema = object({
  ...modelNames,
  modelVersion: field('string', 'From its manifest.'),
  minWorkers: field('integer', 'The fewest workers.'),
  maxWorkers: field('integer', 'The max number of workers.'),
  batchSize: field('integer', 'The max number of requests in one batch.'),
  maxBatchDelay: field('number', 'Milliseconds that a request waits for its batch to fill.'),
  workers: [workerSchema],
  jobQueueStatus: object({
    remainingCapacity: field('integer', 'How many more requests may wait.'),
    pendingRequests: field('integer', 'How many are waiting.'),
  }),
  'customizedMetadata?': field('object', 'What the handler says of itself.'),
})

/** TorchServe's fields in its order, then ours. */
export function describeModel(status: ModelStatus, customizedMetadata?: object): object {
  const { settings, workers, queued } = status
  const { sequences } = settings
  const deviceInUse = workers.some(isOnGpu) ? 'gpu' : 'cpu'
  return {
    modelName: status.name,
    modelVersion: status.version,
    modelUrl: status.url,
    runtime: status.runtime,
    minWorkers: status.minWorkers,
    maxWorkers: status.maxWorkers,
    batchSize: status.batchSize,
    maxBatchDelay: status.maxBatchDelayMs,
    responseTimeout: settings.responseTimeoutSec,
    startupTimeout: settings.startupTimeoutSec,
    maxRetryTimeoutInSec: settings.maxRetryTimeoutSec,
    clientTimeoutInMills: settings.clientTimeoutMs,
    parallelType: '',
    parallelLevel: 0,
    deviceType: workers.length > 0 ? deviceInUse : (settings.deviceType ?? 'cpu'),
    deviceIds: settings.deviceIds,
    continuousBatching: settings.continuousBatching,
    useJobTicket: settings.useJobTicket,
    useVenv: settings.useVenv,
    stateful: sequences !== undefined,
    sequenceMaxIdleMSec: sequences?.maxIdleMs ?? 0,
    sequenceTimeoutMSec: sequences?.timeoutMs ?? 0,
    maxNumSequence: sequences
      ? Math.max(sequences.maxSequences, status.batchSize * workers.length)
      : 0,
    maxSequenceJobQueueSize: sequences?.queueSize ?? 0,
    loadedAtStartup: status.loadedAtStartup,
    workers: workers.map(describeWorker),
    jobQueueStatus: {
      remainingCapacity: Math.max(0, settings.jobQueueSize - queued),
      pendingRequests: queued,
    },
    handler: status.handler,
    handlerInput: findBuiltInHandler(status.handler)?.input,
    handlerSettings: status.handlerSettings,
    inputs: status.inputs,
    outputs: status.outputs,
    batching: status.joining,
    isolation: settings.isolation,
    fault: status.startFailure,
    lastWorkerLoss: status.lastLoss,
    customizedMetadata,
  }
}

function describeWorker(worker: WorkerStatus): object {
  const { id, state, startTime, threads, executionProvider, deviceId } = worker
  return {
    id: String(id),
    startTime,
    status: state === 'idle' || state === 'busy' ? 'READY' : 'UNLOADING',
    memoryUsage: worker.residentBytes,
    pid: worker.pid,
    gpu: isOnGpu(worker),
    gpuUsage: 'N/A',
    executionProvider,
    deviceId,
    threads,
    state,
  }
}

export function isOnGpu({ executionProvider = 'cpu' }: WorkerStatus): boolean {
  return executionProvider !== 'cpu'
}
