import { messageOf, ServeError } from '../../base/core/errors.js'

/** `outcome` says what became of the change. */
export function notSaved(outcome: string, path: string, error: unknown): ServeError {
  const detail = `${messageOf(error)}. Make room on that disk, or move state_dir.`
  return new ServeError('NOT_SAVED', `${outcome}, because ${path} cannot be written.`, detail)
}
