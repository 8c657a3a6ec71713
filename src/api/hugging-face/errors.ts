// Errors as Text Embeddings Inference (TEI) sends them.

import { type ErrorCode, fullMessage, isUnavailable, ServeError } from '../../base/core/errors.js'
import type { ErrorFormat } from '../http/errors.js'
import { enumOf, object } from '../openapi/schemas.js'

const statuses = { Empty: 400, Validation: 422, Backend: 424, Overloaded: 429, Unhealthy: 503 }

type ErrorType = keyof typeof statuses

/** A wrong request that TEI does not count as `Validation`. */
export class TeiError extends ServeError {
  constructor(
    readonly type: ErrorType,
    message: string,
  ) {
    super('BAD_REQUEST', message)
  }
}

/** Any other error keeps its usual status. */
const errorTypes: Partial<Record<ErrorCode, ErrorType>> = {
  BAD_REQUEST: 'Validation',
  CONTEXT_LENGTH_EXCEEDED: 'Validation',
  HANDLER_FAILED: 'Backend',
  NODE_FAILED: 'Backend',
  QUEUE_FULL: 'Overloaded',
  REQUEST_MEMORY_FULL: 'Overloaded',
}

export const teiError: ErrorFormat = (body, failure) => {
  const isHandlersStatus = failure.code === 'HANDLER_FAILED' && failure.status !== undefined
  const listed = isHandlersStatus ? undefined : errorTypes[failure.code]
  const known = failure instanceof TeiError ? failure.type : listed
  const usual = failure.code === 'INVALID_KEY' ? 401 : body.code
  const other = isUnavailable(failure) ? 'Unhealthy' : usual < 500 ? 'Validation' : 'Backend'
  return {
    status: known === undefined ? usual : statuses[known],
    json: { error: fullMessage(body), error_type: known ?? other },
  }
}

export const teiErrorSchema = object({ error: 'string', error_type: enumOf(Object.keys(statuses)) })

/** Beside those of any prediction. */
export const teiErrorResponses = {
  422: 'The request is wrong, or a text is too long.',
  424: 'No model fits the route, or the handler failed.',
  429: 'The queue is full.',
}
