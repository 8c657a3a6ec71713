import { ServeError } from '../core/errors.js'
import { didYouMean } from '../formats/suggest.js'
import { shorten, type TextField, type TextMessage } from '../formats/text-message.js'
import type { Note } from './values.js'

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

export const threadsParameter = 'intra_op_thread_count'

/** Refuses a key that Triton does not have, as Triton does. Gives one note for all that do nothing here. */
export function noteOnUnusedKeys(config: TextMessage, fileName: string): Note[] {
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
