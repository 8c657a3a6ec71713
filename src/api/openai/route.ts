// What OpenAI's routes that predict have in common: a JSON request with a model, and their errors.

import { type ErrorCode, fullMessage } from '../../base/core/errors.js'
import { readJsonObject } from '../http/body-decoding.js'
import type { ErrorFormat } from '../http/errors.js'
import type { Exchange } from '../http/exchange.js'
import { type Route, route } from '../http/route.js'
import {
  anyOf,
  type Content,
  enumOf,
  field,
  json,
  object,
  prediction,
  type Shape,
} from '../openapi/schemas.js'

interface OpenAiRoute {
  readonly description: string
  /** The request's fields, but for `model`. */
  readonly fields: Readonly<Record<string, Shape>>
  readonly response: Content
  handle(exchange: Exchange, request: Record<string, unknown>, body: Buffer): void
}

export function openAiRoute(
  path: string | string[],
  { description, fields, response, handle }: OpenAiRoute,
): Route {
  const model = field('string', 'It may be left out if only one fits.')
  return route('POST', path, {
    description,
    headers: prediction.headers,
    body: json('The request.', object({ 'model?': model, ...fields })),
    responses: { ...prediction.responses, 200: response },
    errorFormat: openAiError,
    handle: (it) => it.withBody((body) => handle(it, readJsonObject(body, it), body)),
  })
}

export const oneOrMoreTexts = anyOf('string', ['string'])

/** The fields that say how a text is read. */
export const textOptions: Record<string, Shape> = {
  'truncate?': 'boolean',
  'truncation_direction?': enumOf(['left', 'right']),
  'prompt_name?': 'string',
}

interface OpenAiError {
  readonly status?: number
  readonly name?: string
  /** The same request would fail again, and OpenAI's clients would send it twice more. */
  readonly isLasting?: true
}

/** Where OpenAI's errors differ from those of the other HTTP routes. */
const openAiErrors: Partial<Record<ErrorCode, OpenAiError>> = {
  CONTEXT_LENGTH_EXCEEDED: { name: 'context_length_exceeded' },
  HANDLER_FAILED: { isLasting: true },
  INTERNAL: { isLasting: true },
  INVALID_KEY: { status: 401, name: 'invalid_api_key' },
  MODEL_NOT_FOUND: { name: 'model_not_found' },
  NODE_FAILED: { isLasting: true },
  RESPONSE_TOO_LARGE: { isLasting: true },
}

export const openAiError: ErrorFormat = (body, failure) => {
  const { status = body.code, name = null, isLasting } = openAiErrors[failure.code] ?? {}
  const type = status < 500 ? 'invalid_request_error' : 'server_error'
  return {
    status,
    json: { error: { message: fullMessage(body), type, param: null, code: name } },
    // A handler that chose a status has also chosen whether to be retried.
    ...(isLasting && failure.status === undefined && { headers: { 'x-should-retry': 'false' } }),
  }
}
