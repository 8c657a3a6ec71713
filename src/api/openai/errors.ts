import { type ErrorCode, fullMessage } from '../../base/core/errors.js'
import type { ErrorForm } from '../http/error-body.js'

const codes: Readonly<Partial<Record<ErrorCode, string>>> = {
  INVALID_KEY: 'invalid_api_key',
  MODEL_NOT_FOUND: 'model_not_found',
}

/** The same request would fail in the same way, and OpenAI's clients would send it twice more. */
const lasting: readonly ErrorCode[] = ['HANDLER_FAILED', 'NODE_FAILED', 'INTERNAL']

/** How a generating handler's refusal begins. */
const overlong = 'The maximum context length is exceeded'

export const openAiError: ErrorForm = (body, { code, status: handlersStatus }) => {
  const status = code === 'INVALID_KEY' ? 401 : body.code
  const type = status < 500 ? 'invalid_request_error' : 'server_error'
  const isLasting = lasting.includes(code) && handlersStatus === undefined
  const message = fullMessage(body)
  const name = message.includes(overlong) ? 'context_length_exceeded' : (codes[code] ?? null)
  return {
    status,
    json: { error: { message, type, param: null, code: name } },
    ...(isLasting && { headers: { 'x-should-retry': 'false' } }),
  }
}
