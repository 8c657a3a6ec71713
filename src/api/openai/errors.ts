import { type ErrorCode, fullMessage } from '../../base/core/errors.js'
import type { ErrorForm } from '../http/error-body.js'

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

export const openAiError: ErrorForm = (body, failure) => {
  const { status = body.code, name = null, isLasting } = openAiErrors[failure.code] ?? {}
  const type = status < 500 ? 'invalid_request_error' : 'server_error'
  return {
    status,
    json: { error: { message: fullMessage(body), type, param: null, code: name } },
    // A handler that chose a status has also chosen whether to be retried.
    ...(isLasting && failure.status === undefined && { headers: { 'x-should-retry': 'false' } }),
  }
}
