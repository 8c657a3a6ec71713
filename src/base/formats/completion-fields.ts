// The fields of OpenAI's completion requests that are not a generator's parameters.
import { ignored, only } from './fields.js'

/** What an answer on these routes has no way to carry, whichever model gives it. */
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
export const inertFields = {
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
