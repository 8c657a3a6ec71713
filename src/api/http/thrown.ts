import { type Failure, messageOf, ServeError, serverStopping } from '../../base/core/errors.js'
import type { Logger } from '../../base/core/logger.js'
import { FieldError } from '../../base/formats/fields.js'

/** What to answer when a route or a gRPC method throws. A bug is logged with its stack. */
export function failureOfThrown(error: unknown, requestId: string, logger: Logger): Failure {
  // A client's leaving is an outcome. Only a shutdown cancels by throwing.
  if (error instanceof ServeError) return error.code === 'CANCELLED' ? serverStopping : error
  if (error instanceof FieldError) return { code: 'BAD_REQUEST', message: error.message }
  const detail = messageOf(error)
  logger.error({ requestId, stack: error instanceof Error ? error.stack : undefined }, detail)
  return { code: 'INTERNAL', message: 'Internal server error', detail }
}
