import { ServeError } from '../core/errors.js'

export function badRequest(message: string, detail?: string): ServeError {
  return new ServeError('BAD_REQUEST', message, detail)
}
