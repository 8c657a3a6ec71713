// The request fields that the built-in text handlers share with the routes that call them.
import { isRecord } from '../core/records.js'
import { flag, ignored, kind, oneOf } from './fields.js'

export const cutFields = { truncate: flag, truncation_direction: oneOf('left', 'right') }

const serviceKeys = ['use_cache', 'wait_for_model']

/** Hugging Face's clients send `options` about its own service. Ollama's put parameters there. */
export const serviceOptions = kind(`a map of ${serviceKeys.join(' and ')}`, (value) =>
  isRecord(value) && Object.keys(value).every((key) => serviceKeys.includes(key))
    ? value
    : undefined,
)

/** What clients add for their own records, or for a server's queue. */
export const clientFields = {
  id: ignored,
  metadata: ignored,
  priority: ignored,
  request_id: ignored,
  user: ignored,
}
