import { ServeError } from '../core/errors.js'
import type { ModelSettings, SequenceSettings } from '../core/model-settings.js'
import { deepFreeze } from '../core/records.js'
import type { ModelConfig } from './model-config.js'
import type { ModelKeyName, ModelValues } from './model-keys.js'
import type { ServerConfig } from './server-config.js'
import type { TritonConfig } from './triton-config.js'
import type { Note } from './values.js'

type Picker = <Key extends ModelKeyName>(key: Key) => ModelValues[Key]

export interface SettingSources {
  readonly name: string
  readonly version: string
  readonly server: ServerConfig
  readonly yaml: ModelConfig
  /** From a `config.pbtxt`, which every other source of the model's settings outranks. */
  readonly triton?: TritonConfig
  /** The parameters of `POST /models`. Undefined for a model named at start. */
  readonly registration: ModelValues | undefined
}

/** Merges a model's settings in TorchServe's order. An absent key overrides nothing. */
export function resolveModelSettings(sources: SettingSources): {
  settings: ModelSettings
  notes: Note[]
} {
  const { name, version, server, yaml, registration } = sources
  const notes = [...(sources.triton?.notes ?? []), ...yaml.notes]
  const listed = server.models.filter((entry) => entry.name === name)
  const json = listed.find((entry) => entry.version === version)?.values
  if (json === undefined && listed.length > 0) {
    const message = `The models key has no settings for version ${version} of ${name}, only for ${listed.map((entry) => entry.version).join(', ')}.`
    notes.push({ level: 'warn', message })
  }
  const pickOwn: Picker = (key) => yaml.values[key] ?? json?.[key] ?? registration?.[key]
  const triton = giveWay(sources.triton?.values ?? {}, pickOwn)
  const pick: Picker = (key) => pickOwn(key) ?? triton[key]

  const workerMebibytes = pick('maxWorkerMemory')
  const settings: ModelSettings = {
    workers: resolveWorkers([yaml.values, registration ?? json ?? {}, triton], sources, notes),
    scaleDownDelaySec: pick('scaleDownDelay') ?? server.default_scale_down_delay,
    unloadAfterSec: pick('unloadAfter') ?? server.default_unload_after,
    batchSize: registration?.batchSize ?? pick('batchSize'),
    maxBatchDelayMs: registration?.maxBatchDelay ?? pick('maxBatchDelay'),
    maxBatchRows: pick('maxBatchRows'),
    maxBatchTokens: pick('maxBatchTokens') ?? 4096,
    joinRequests: pick('joinRequests') ?? 'checked',
    jobQueueSize: pick('jobQueueSize') ?? server.job_queue_size,
    jobQueueBytes: pick('jobQueueBytes') ?? server.job_queue_bytes,
    useJobTicket: pick('useJobTicket') ?? false,
    responseTimeoutSec: pick('responseTimeout') ?? server.default_response_timeout,
    startupTimeoutSec: pick('startupTimeout') ?? server.default_startup_timeout,
    maxRetryTimeoutSec: pick('maxRetryTimeoutInSec') ?? 300,
    clientTimeoutMs: pick('clientTimeoutInMills') ?? 0,
    isolation: pick('isolation') ?? server.default_isolation,
    maxWorkerBytes: workerMebibytes && workerMebibytes * 2 ** 20,
    maxStuckWorkers: pick('maxStuckWorkers') ?? 4,
    threadsPerWorker: pick('threadsPerWorker'),
    deviceType: pick('deviceType'),
    deviceIds: pick('deviceIds'),
    executionProviders: pick('executionProviders'),
    sequences: pick('sequenceBatching') ? resolveSequences(pick, notes) : undefined,
    continuousBatching: pick('continuousBatching') ?? false,
    asyncCommunication: pick('asyncCommunication') ?? false,
    useVenv: pick('useVenv') ?? false,
    document: yaml.document,
  }
  const outranking = { ...json, ...yaml.values, minWorkers: yaml.values.minWorkers }
  for (const key of ['minWorkers', 'responseTimeout', 'startupTimeout'] as const) {
    const [asked, used] = [registration?.[key], outranking[key]]
    if (asked === undefined || used === undefined || asked === used) continue
    const message = `${key} is ${used} in the model's config, which outranks the call's ${asked}.`
    notes.push({ level: 'warn', message })
  }
  if (settings.asyncCommunication && (settings.batchSize ?? 1) === 1) {
    const message =
      'Each worker will take one request at a time: asyncCommunication overlaps only those of a batch. Set batchSize to how many should.'
    notes.push({ level: 'warn', message })
  }
  checkDevices(settings)
  return { settings: deepFreeze(settings), notes }
}

/** Drops those of a `config.pbtxt`'s values that would thwart a setting from a higher source. */
export function giveWay(triton: ModelValues, pick: Picker): ModelValues {
  const hasDevice =
    (pick('deviceType') ?? pick('deviceIds') ?? pick('executionProviders')) !== undefined
  const hasLargerBatch = (pick('batchSize') ?? 0) > (triton.maxBatchRows ?? 0)
  return {
    ...triton,
    ...(hasDevice && {
      deviceType: undefined,
      deviceIds: undefined,
      executionProviders: undefined,
    }),
    ...(hasLargerBatch && { maxBatchRows: undefined }),
  }
}

/** Where the two ends of the range disagree, the one from the higher source holds. */
function resolveWorkers(
  layers: readonly ModelValues[],
  { server, registration }: SettingSources,
  notes: Note[],
): ModelSettings['workers'] {
  const serverDefault = server.default_workers_per_model || (registration && 0)
  const all = [...layers, { minWorkers: serverDefault }]
  const minRank = all.findIndex((layer) => layer.minWorkers !== undefined)
  const maxRank = layers.findIndex((layer) => layer.maxWorkers !== undefined)
  const min = all[minRank]?.minWorkers
  const max = layers[maxRank]?.maxWorkers
  if (min === undefined) return { fastestUpTo: max ?? Number.POSITIVE_INFINITY }
  if (max === undefined || min <= max) return { minWorkers: min, maxWorkers: max ?? min }
  const count = maxRank < minRank ? max : min
  const message = `The settings give at least ${min} workers and at most ${max}; using ${count}.`
  notes.push({ level: 'warn', message })
  return { minWorkers: count, maxWorkers: count }
}

const usualIdleMs = 60_000

function resolveSequences(pick: Picker, notes: Note[]): SequenceSettings {
  const maxIdleMs = pick('sequenceMaxIdleMSec')
  if (!maxIdleMs) {
    const message = `sequenceBatching needs a sequenceMaxIdleMSec; using ${usualIdleMs}.`
    notes.push({ level: 'warn', message })
  }
  return {
    maxIdleMs: maxIdleMs || usualIdleMs,
    timeoutMs: pick('sequenceTimeoutMSec') ?? 0,
    maxSequences: pick('maxNumSequence') || 1,
    queueSize: pick('maxSequenceJobQueueSize') || 1,
  }
}

function checkDevices({ deviceType, executionProviders }: ModelSettings): void {
  if (deviceType === undefined || executionProviders === undefined) return
  const usesGpu = executionProviders.some((provider) => provider !== 'cpu')
  if (usesGpu === (deviceType === 'gpu')) return
  throw new ServeError(
    'INVALID_CONFIG',
    `deviceType: ${deviceType} contradicts executionProviders: [${executionProviders.join(', ')}]`,
    'Remove one of the two.',
  )
}
