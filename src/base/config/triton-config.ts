import { readFile } from 'node:fs/promises'
import { basename } from 'node:path'
import { rethrowAs } from '../core/errors.js'
import { decodeText } from '../formats/text.js'
import { asInteger, fieldError, type TextMessage } from '../formats/text-message.js'
import { parseTextProto } from '../formats/text-proto.js'
import type { ModelConfig } from './model-config.js'
import { type ModelValues, mostThreads, mostWorkers } from './model-keys.js'
import { noteOnUnusedKeys, threadsParameter } from './triton-keys.js'
import type { Note } from './values.js'

export type TritonConfig = Pick<ModelConfig, 'values' | 'notes'>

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
  const preferred = dynamic?.integers('preferred_batch_size', 1).reduce(larger, 0)
  const batchSize = Math.min(preferred || maxRows, maxRows)
  return { batchSize, maxBatchRows: maxRows, maxBatchDelay }
}

function larger(one: number, other: number): number {
  return Math.max(one, other)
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

interface InstanceGroup {
  readonly device: 'cpu' | 'gpu' | undefined
  readonly gpus: readonly number[]
  /** On each of its GPUs. */
  readonly count: number | undefined
}

function readGroup(group: TextMessage): InstanceGroup {
  const kind = group.choice('kind', ['KIND_AUTO', 'KIND_GPU', 'KIND_CPU', 'KIND_MODEL'])
  const count = group.integer('count', mostWorkers) || undefined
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
  if (workers > mostWorkers) {
    throw fieldError(field, `comes to ${workers} workers`, `Ask for at most ${mostWorkers}.`)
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
    mostThreads,
  )
  return threads === 0 ? {} : { threadsPerWorker: threads }
}
