import { ServeError } from '../core/errors.js'

// For the built-in handlers, which may not import the server's errors.
export { messageOf } from '../core/errors.js'

/** The built-in handlers have their own copy of the class, so a worker goes by the status. */
export function badRequest(message: string, detail?: string): ServeError {
  return Object.assign(new ServeError('BAD_REQUEST', message, detail), { statusCode: 400 })
}
