import { readFile } from 'node:fs/promises'
import { basename } from 'node:path'
import { messageOf, rethrowAs, ServeError } from '../core/errors.js'
import {
  executionProviders,
  isolations,
  type ModelSettings,
  type SequenceSettings,
} from '../core/model-settings.js'
import { deepFreeze, isRecord } from '../core/records.js'
import { didYouMean } from '../formats/messages.js'
import { decodeSource } from '../formats/text-file.js'
import {
  duration,
  listOf,
  type Note,
  oneOf,
  readValue,
  trueOrFalse,
  type ValueType,
  wholeNumber,
} from '../formats/values.js'
import { parseYaml } from '../formats/yaml.js'
import type { ServerConfig } from './server-config.js'
import type { TritonConfig } from './triton-config.js'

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

export interface ModelConfig {
  readonly values: ModelValues
  /** The whole file. */
  readonly document: Readonly<Record<string, unknown>>
  readonly notes: readonly Note[]
}

/** Each with the value that asks for what the server does anyway. */
const unsupportedKeys: Readonly<Record<string, unknown>> = {
  parallelLevel: 0,
  parallelType: '',
  torchrun: null,
}

/** TorchServe's handlers read these. */
export const handlerKeys = ['handler', 'pt2']

const knownKeys = [...Object.keys(modelKeys), ...Object.keys(unsupportedKeys), ...handlerKeys]

export async function readModelConfig(path: string | undefined): Promise<ModelConfig> {
  if (path === undefined) return { values: {}, document: {}, notes: [] }
  const bytes = await readFile(path).catch(
    rethrowAs('INVALID_CONFIG', `Cannot read ${basename(path)}`),
  )
  const { document, originOf } = await parseYamlMap(decodeSource(bytes), basename(path))
  const values: Record<string, unknown> = {}
  const notes: Note[] = []
  for (const [key, raw] of Object.entries(document)) {
    const origin = originOf(key)
    if (!isModelKey(key)) {
      notes.push(...noteOnOtherKey(key, raw, origin))
    } else if (raw === null) {
      notes.push({ level: 'warn', message: `${origin}: ${key} is blank, so it sets nothing.` })
    } else {
      const type: ValueType<unknown> = modelKeys[key]
      values[key] = readValue(type, raw, key, origin)
    }
  }
  return { values, document, notes }
}

/** A handler of the user's may have keys of its own. A built-in one reads only its section. */
export async function refuseOtherKeys({ document }: ModelConfig, path: string): Promise<void> {
  const { anything, ignored, readFields } = await import('../formats/fields.js')
  const schema = Object.fromEntries(
    knownKeys.map((key) => [key, key === 'handler' || isModelKey(key) ? anything : ignored]),
  )
  try {
    readFields(basename(path), document, schema)
  } catch (error) {
    const place = 'The settings of a built-in handler go below "handler:", indented.'
    throw new ServeError('INVALID_CONFIG', messageOf(error), place)
  }
}

function noteOnOtherKey(key: string, raw: unknown, origin: string): Note[] {
  if (handlerKeys.includes(key)) return []
  if (Object.hasOwn(unsupportedKeys, key)) {
    if (raw === unsupportedKeys[key]) return []
    const message = `${origin}: ${key} has no effect in this version: a worker is one process, with at most one GPU.`
    return [{ level: 'warn', message }]
  }
  const hint = didYouMean(key, knownKeys)
  const message = `${origin}: ${key} is not a server setting; only the handler sees it.${hint}`
  return [{ level: hint === '' ? 'info' : 'warn', message }]
}

async function parseYamlMap(source: string, fileName: string) {
  const { isMap, isScalar } = await import('yaml')
  const refuse = (origin: string, detail: string): ServeError =>
    new ServeError('INVALID_CONFIG', `${origin}: not a valid model config`, detail)

  const { tree, at } = await parseYaml(source, fileName, refuse)
  let document: unknown
  try {
    document = tree.toJS() ?? {}
  } catch (error) {
    throw refuse(fileName, `${messageOf(error)}.`)
  }
  if (!isRecord(document)) {
    throw refuse(fileName, 'Write one "key: value" on each line, with a space after the colon.')
  }
  const keys = isMap(tree.contents) ? tree.contents.items.map((pair) => pair.key) : []
  const originOf = (key: string): string =>
    at(keys.find((node) => isScalar(node) && String(node.value) === key)?.range?.[0])
  return { document, originOf }
}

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
