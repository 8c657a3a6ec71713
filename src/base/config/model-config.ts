// Finds and reads a model's `model-config.yaml`, and merges it with the other sources of its settings.

import { readdir, readFile } from 'node:fs/promises'
import { basename, join } from 'node:path'
import { deepFreeze, isRecord } from '../core/collections.js'
import { messageOf, rethrowAs, ServeError } from '../core/errors.js'
import {
  type DirectSettings,
  directKeys,
  isModelKey,
  type ModelKeyName,
  type ModelSettings,
  type ModelValues,
  modelKeys,
  type SequenceSettings,
} from '../core/model-settings.js'
import { anything, ignored, readValue } from '../core/values.js'
import { didYouMean } from '../formats/messages.js'
import { decodeSource } from '../formats/text-file.js'
import { parseYaml, yamlLimits, yamlTooLarge } from '../formats/yaml.js'
import { explainUnreadable, isFile } from '../system/files.js'
import type { ServerConfig } from './server-config.js'

/** A remark on the config, which is logged once. */
export interface Note {
  readonly level: 'info' | 'warn'
  readonly message: string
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

export const defaultConfigFile = 'model-config.yaml'

/** TorchServe's examples have both the hyphen and the underscore. */
export const configName = /^model[-_]config\.ya?ml$/i

/** The one file in `folders` that has a config's default name. */
export async function findModelConfig(
  ...folders: (string | undefined)[]
): Promise<string | undefined> {
  const paths: string[] = []
  for (const folder of new Set(folders.filter((it) => it !== undefined))) {
    // A folder may let its files be read, but not be listed.
    for (const name of await readdir(folder).catch(() => [defaultConfigFile]))
      if (configName.test(name) && (await isFile(join(folder, name))))
        paths.push(join(folder, name))
  }
  return requireReadableConfig(chooseConfig(paths))
}

/** The one of `paths` that has a config's default name. */
export function chooseConfig(paths: readonly string[]): string | undefined {
  const [path, other] = paths.filter((it) => configName.test(basename(it))).sort()
  if (path === undefined || other === undefined) return path
  const names =
    basename(path) === basename(other) ? [path, other] : [path, other].map((it) => basename(it))
  throw new ServeError(
    'INVALID_CONFIG',
    `The model has two configs, ${names.join(' and ')}`,
    'Merge them into one.',
  )
}

export async function requireReadableConfig(path: string | undefined): Promise<string | undefined> {
  const problem =
    path && (await explainUnreadable(path, yamlLimits.bytes, `The file ${yamlTooLarge}`))
  if (path && problem) throw invalidConfig(basename(path), problem)
  return path
}

export function invalidConfig(origin: string, problem: string): ServeError {
  return new ServeError('INVALID_CONFIG', `${origin}: not a valid model config`, problem)
}

export async function readModelConfig(path: string | undefined): Promise<ModelConfig> {
  if (path === undefined) return { values: {}, document: {}, notes: [] }
  const name = basename(path)
  const bytes = await readFile(path).catch(rethrowAs('INVALID_CONFIG', `Cannot read ${name}`))
  const root = await parseYaml(decodeSource(bytes), name, invalidConfig)
  const document = root.data ?? {}
  if (!isRecord(document)) {
    throw invalidConfig(name, 'Write one "key: value" on each line, with a space after the colon.')
  }
  const values: Record<string, unknown> = {}
  const notes: Note[] = []
  for (const [key, { origin }] of root.entries() ?? []) {
    const raw = document[key]
    if (!isModelKey(key)) notes.push(...noteOnOtherKey(key, raw, origin))
    else if (raw !== null) values[key] = readValue<unknown>(modelKeys[key], raw, key, origin)
    else notes.push({ level: 'warn', message: `${origin}: ${key} is blank, so it sets nothing.` })
  }
  return { values, document, notes }
}

/** A user's handler may have keys of its own. A built-in one reads only its section. */
export async function rejectOtherKeys({ document }: ModelConfig, path: string): Promise<void> {
  const { readFields } = await import('../formats/fields.js')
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

type Picker = <Key extends ModelKeyName>(key: Key) => ModelValues[Key]

interface SettingSources {
  readonly name: string
  readonly version: string
  readonly server: ServerConfig
  readonly yaml: ModelConfig
  /** From a `config.pbtxt`, which every other source of the model's settings outranks. */
  readonly triton?: Pick<ModelConfig, 'values' | 'notes'> | undefined
  /** The parameters of `POST /models`. Undefined for a model named at start. */
  readonly registration: ModelValues | undefined
}

/** Merges a model's settings in TorchServe's order. An absent key overrides nothing. */
export function resolveModelSettings(sources: SettingSources) {
  const { name, version, server, yaml, registration } = sources
  const notes = [...(sources.triton?.notes ?? []), ...yaml.notes]
  const listed = server.models.filter((entry) => entry.name === name)
  const json = listed.find((entry) => entry.version === version)?.values
  if (json === undefined && listed.length > 0) {
    const message = `The models key has no settings for version ${version} of ${name}, only for ${listed.map((entry) => entry.version).join(', ')}.`
    notes.push({ level: 'warn', message })
  }
  const pickOwn: Picker = (key) => yaml.values[key] ?? json?.[key] ?? registration?.[key]
  const triton = withoutOverridden(sources.triton?.values ?? {}, pickOwn)
  const pick: Picker = (key) => pickOwn(key) ?? triton[key]

  const workerMebibytes = pick('maxWorkerMemory')
  const direct = Object.entries(directKeys).map(([key, type]) => [
    key,
    pick(key as ModelKeyName) ?? ('default' in type ? type.default : undefined),
  ])
  const settings: ModelSettings = {
    ...(Object.fromEntries(direct) as DirectSettings),
    workers: resolveWorkers([yaml.values, registration ?? json ?? {}, triton], sources, notes),
    scaleDownDelaySec: pick('scaleDownDelay') ?? server.default_scale_down_delay,
    unloadAfterSec: pick('unloadAfter') ?? server.default_unload_after,
    batchSize: registration?.batchSize ?? pick('batchSize'),
    maxBatchDelayMs: registration?.maxBatchDelay ?? pick('maxBatchDelay'),
    jobQueueSize: pick('jobQueueSize') ?? server.job_queue_size,
    jobQueueBytes: pick('jobQueueBytes') ?? server.job_queue_bytes,
    responseTimeoutSec: pick('responseTimeout') ?? server.default_response_timeout,
    startupTimeoutSec: pick('startupTimeout') ?? server.default_startup_timeout,
    maxRetryTimeoutSec: pick('maxRetryTimeoutInSec') ?? 300,
    clientTimeoutMs: pick('clientTimeoutInMills') ?? 0,
    isolation: pick('isolation') ?? server.default_isolation,
    maxWorkerBytes: workerMebibytes && workerMebibytes * 2 ** 20,
    sequences: pick('sequenceBatching') ? resolveSequences(pick, notes) : undefined,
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

/** Drops those of a `config.pbtxt`'s values that would defeat a setting from a higher source. */
export function withoutOverridden(triton: ModelValues, pick: Picker): ModelValues {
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

const defaultIdleMs = 60_000

function resolveSequences(pick: Picker, notes: Note[]): SequenceSettings {
  const maxIdleMs = pick('sequenceMaxIdleMSec')
  if (!maxIdleMs) {
    const message = `sequenceBatching needs a sequenceMaxIdleMSec; using ${defaultIdleMs}.`
    notes.push({ level: 'warn', message })
  }
  return {
    maxIdleMs: maxIdleMs || defaultIdleMs,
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
