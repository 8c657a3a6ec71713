// What a protocol's route asks of a built-in handler, beyond what `/predictions` takes.

import { count, flag, oneOf, text } from '../core/values.js'
import type { Fields } from './fields.js'

export const routeOptionsSchema = {
  /** The response is the text's tokens, and the model does not run. */
  tokenize: flag,
  add_special_tokens: flag,
  /** The body is a list of token ids: the model's own, or tiktoken's for `client_model`. */
  ids: oneOf('own', 'tiktoken'),
  /** The model's name as the client gave it, by which it chose its encoding. */
  client_model: text,
  normalize: flag,
  top_k: count,
  function_to_apply: oneOf('sigmoid', 'softmax', 'none'),
}

export type RouteOptions = Fields<typeof routeOptionsSchema>

/** The field of a request that carries them. */
export const routeOptionsField = 'route_options'

/** OpenAI's embedding models, which all read tiktoken's `cl100k_base`. */
export const openAiEmbeddingModels: readonly unknown[] = [
  'text-embedding-ada-002',
  'text-embedding-3-small',
  'text-embedding-3-large',
]
