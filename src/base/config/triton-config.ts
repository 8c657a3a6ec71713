// Reads Triton's `config.pbtxt` as model settings.
import { readFile } from 'node:fs/promises'
import { basename } from 'node:path'
import { rethrowAs, ServeError } from '../core/errors.js'
import { type ModelValues, maxThreads, maxWorkersPerModel } from '../core/model-settings.js'
import { didYouMean, shorten } from '../formats/messages.js'
import { decodeText } from '../formats/text-file.js'
import {
  asInteger,
  fieldError,
  parseTextProto,
  type TextField,
  type TextMessage,
} from '../formats/text-proto.js'
import type { ModelConfig, Note } from './model-config.js'

type TritonConfig = Pick<ModelConfig, 'values' | 'notes'>

const microsecondsPerMs = 1000

/** Gives the settings of a `config.pbtxt` the names that they have in `model-config.yaml`. */
export async function readTritonConfig(path: string | undefined): Promise<TritonConfig> {
  if (path === undefined) return { values: {}, notes: [] }
  const fileName = basename(path)
  const bytes = await readFile(path).catch(rethrowAs('INVALID_CONFIG', `Cannot read ${fileName}`))
  const config = parseTextProto(decodeText(bytes), fileName)
  const notes = noteOnUnusedKeys(config, fileName)
  const values = {
    ...readBatching(config, notes),
    ...readQueue(config),
    ...readInstances(config, notes),
    ...readThreads(config),
  }
  return { values, notes }
}

function readBatching(config: TextMessage, notes: Note[]): ModelValues {
  // Triton completes a config that leaves out its tensors, and turns batching on as it does.
  const isComplete = config.all('input').length > 0 && config.all('output').length > 0
  const maxRows = config.integer('max_batch_size') ?? (isComplete ? 0 : undefined)
  const dynamic = config.message('dynamic_batching')
  if (maxRows === 0) {
    const origin = config.one('dynamic_batching')?.origin
    const message = `${origin}: dynamic_batching has no effect unless max_batch_size is above 0.`
    if (origin !== undefined) notes.push({ level: 'warn', message })
    return { joinRequests: 'never' }
  }
  const maxBatchDelay = (dynamic?.integer('max_queue_delay_microseconds') ?? 0) / microsecondsPerMs
  if (maxRows === undefined) return dynamic === undefined ? {} : { maxBatchDelay }
  if (dynamic === undefined && isComplete) return { batchSize: 1, maxBatchDelay }
  // Triton sends a batch off once it has the largest preferred size.
  const preferred = dynamic?.integers('preferred_batch_size', 1).sort((a, b) => b - a)[0]
  const batchSize = Math.min(preferred || maxRows, maxRows)
  return { batchSize, maxBatchRows: maxRows, maxBatchDelay }
}

function readQueue(config: TextMessage): ModelValues {
  const policy = config.message('dynamic_batching')?.message('default_queue_policy')
  const size = policy?.integer('max_queue_size')
  const timeout = policy?.integer('default_timeout_microseconds')
  const onlyDelays = policy?.choice('timeout_action', ['REJECT', 'DELAY']) === 'DELAY'
  return {
    ...(size ? { jobQueueSize: size } : {}),
    ...(timeout && !onlyDelays ? { clientTimeoutInMills: timeout / microsecondsPerMs } : {}),
  }
}

/** `count` is for each of its GPUs. */
function readGroup(group: TextMessage) {
  const kind = group.choice('kind', ['KIND_AUTO', 'KIND_GPU', 'KIND_CPU', 'KIND_MODEL'])
  const count = group.integer('count', maxWorkersPerModel) || undefined
  if (kind === 'KIND_CPU') return { device: 'cpu', gpus: [], count }
  return { device: kind === 'KIND_GPU' ? 'gpu' : undefined, gpus: group.integers('gpus'), count }
}

function readInstances(config: TextMessage, notes: Note[]): ModelValues {
  const [field] = config.all('instance_group')
  if (field === undefined) return {}
  const listed = config.messages('instance_group').map(readGroup)
  const wantsGpu = listed.some(({ device }) => device === 'gpu')
  const groups = wantsGpu ? listed.filter(({ device }) => device !== 'cpu') : listed
  if (groups.length < listed.length) {
    const message = `${field.origin}: a model's workers all use one kind of device, so its KIND_CPU instances are left out.`
    notes.push({ level: 'warn', message })
  }
  const workers = groups.reduce((sum, it) => sum + (it.count ?? 1) * (it.gpus.length || 1), 0)
  if (workers > maxWorkersPerModel) {
    throw fieldError(field, `comes to ${workers} workers`, `Ask for at most ${maxWorkersPerModel}.`)
  }
  const hasCount = groups.length > 1 || groups.some(({ count }) => count !== undefined)
  const values = hasCount ? { minWorkers: workers } : {}
  if (groups.every(({ device }) => device === 'cpu')) return { ...values, deviceType: 'cpu' }
  const deviceIds = [...new Set(groups.flatMap(({ gpus }) => gpus))]
  const namesGpus = groups.every(({ gpus }) => gpus.length > 0)
  if (wantsGpu) return { ...values, deviceType: 'gpu', ...(namesGpus && { deviceIds }) }
  // KIND_AUTO takes the GPUs that it names, or else the CPU.
  return namesGpus ? { ...values, executionProviders: ['cuda', 'cpu'], deviceIds } : values
}

function readThreads(config: TextMessage): ModelValues {
  const field = config.map('parameters').get(threadsParameter)
  if (field === undefined) return {}
  const threads = asInteger(
    { ...field, value: field.value.text('string_value') ?? '' },
    0,
    maxThreads,
  )
  return threads === 0 ? {} : { threadsPerWorker: threads }
}

/** `inert` is a key of Triton's that does nothing here. `read` covers all that is below it too. */
interface Keys {
  readonly [key: string]: 'read' | 'inert' | Keys
}

function all(use: 'read' | 'inert', names: string): Keys {
  return Object.fromEntries(names.split(' ').map((name) => [name, use]))
}

/** The graph itself says what its tensors are, so a config that repeats it needs no note. */
const tensorKeys = {
  ...all('read', 'name data_type dims format reshape'),
  ...all('inert', 'is_shape_tensor is_non_linear_format_io'),
}

const configKeys: Keys = {
  ...all('read', 'name platform backend default_model_filename max_batch_size parameters'),
  // These fail the load, and are here to be suggested.
  ...all('read', 'sequence_batching ensemble_scheduling batch_input batch_output'),
  ...all('read', 'model_operations model_repository_agents'),
  ...all('inert', 'runtime optimization cc_model_filenames metric_tags model_metrics'),
  ...all('inert', 'model_warmup model_transaction_policy response_cache'),
  input: { ...tensorKeys, optional: 'inert', allow_ragged_batch: 'read' },
  output: { ...tensorKeys, label_filename: 'inert' },
  version_policy: { all: {}, latest: { num_versions: 'read' }, specific: { versions: 'read' } },
  instance_group: {
    ...all('read', 'name count kind gpus'),
    ...all('inert', 'rate_limiter secondary_devices profile passive host_policy'),
  },
  dynamic_batching: {
    ...all('read', 'max_queue_delay_microseconds preferred_batch_size'),
    ...all('inert', 'preserve_ordering priority_levels default_priority_level'),
    priority_queue_policy: 'inert',
    default_queue_policy: {
      ...all('read', 'max_queue_size default_timeout_microseconds timeout_action'),
      allow_timeout_override: 'inert',
    },
  },
}

const threadsParameter = 'intra_op_thread_count'

/** Rejects a key that Triton does not have, as Triton does. Gives one note for all that do nothing here. */
function noteOnUnusedKeys(config: TextMessage, fileName: string): Note[] {
  const inert = new Set<string>()
  function visit(message: TextMessage, keys: Keys, path: string): void {
    for (const field of message.fields) {
      const { name, value } = field
      const use = Object.hasOwn(keys, name) ? keys[name] : undefined
      if (use === undefined) throw unknownKey(field, path, didYouMean(name, Object.keys(keys)))
      if (use === 'inert') inert.add(path + name)
      if (typeof use === 'object' && typeof value !== 'string') visit(value, use, `${path}${name}.`)
    }
  }
  visit(config, configKeys, '')
  for (const [key, field] of config.map('parameters')) {
    if (key === threadsParameter) continue
    const hint = key === 'inter_op_thread_count' ? '' : didYouMean(key, [threadsParameter])
    if (hint === '') inert.add(`parameters.${shorten(key)}`)
    else throw unknownKey(field, 'parameters.', hint)
  }

  if (inert.size === 0) return []
  const message = `${fileName}: these have no effect here: ${[...inert].join(', ')}.`
  return [{ level: 'info', message }]
}

function unknownKey({ name, origin }: TextField, path: string, hint: string): ServeError {
  const message = `${origin}: ${path}${shorten(name)} is not a known key`
  return new ServeError('INVALID_CONFIG', message, hint.trim() || 'Remove it.')
}
