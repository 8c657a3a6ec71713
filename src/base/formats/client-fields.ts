// The request fields that the built-in text handlers share with the routes that call them.
import { isRecord } from '../core/collections.js'
import { flag, ignored, oneOf, valueType } from '../core/values.js'
import { only } from './fields.js'

export const truncationFields = { truncate: flag, truncation_direction: oneOf('left', 'right') }

const serviceKeys = ['use_cache', 'wait_for_model']

/** Hugging Face's clients send `options` about its own service. Ollama's put parameters there. */
export const serviceOptions = valueType(`a map of ${serviceKeys.join(' and ')}`, (value) =>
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

/** Fields of OpenAI's completion requests that a response has no way to carry, whichever model gives it. */
export const unsupportedFields = {
  tools: only([]),
  tool_choice: only('none', 'auto'),
  functions: only([]),
  function_call: only('none', 'auto'),
  response_format: only({ type: 'text' }),
  logprobs: only(false),
  top_logprobs: only(0),
  echo: only(false),
  suffix: only(''),
  modalities: only(['text']),
  audio: only(),
}

/** They steer billing, storage, caching or the stream's form, and never the text. */
export const ignoredFields = {
  model: ignored,
  user: ignored,
  metadata: ignored,
  store: ignored,
  service_tier: ignored,
  safety_identifier: ignored,
  prompt_cache_key: ignored,
  prompt_cache_options: ignored,
  prompt_cache_retention: ignored,
  prediction: ignored,
  parallel_tool_calls: ignored,
  stream_options: ignored,
}
