import type { ErrorCode } from '../../core/errors.js'
import { type ErrorForm, sentenceOf } from '../http/error-body.js'

const codes: Readonly<Partial<Record<ErrorCode, string>>> = {
  INVALID_KEY: 'invalid_api_key',
  MODEL_NOT_FOUND: 'model_not_found',
}

/** The same request would fail in the same way, and OpenAI's clients would send it twice more. */
const lasting: readonly ErrorCode[] = ['HANDLER_FAILED', 'NODE_FAILED', 'INTERNAL']

export const openAiError: ErrorForm = (body, { code, status: handlersStatus }) => {
  const status = code === 'INVALID_KEY' ? 401 : body.code
  const type = status < 500 ? 'invalid_request_error' : 'server_error'
  const isLasting = lasting.includes(code) && handlersStatus === undefined
  return {
    status,
    json: { error: { message: sentenceOf(body), type, param: null, code: codes[code] ?? null } },
    ...(isLasting && { headers: { 'x-should-retry': 'false' } }),
  }
}
