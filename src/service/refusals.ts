import { errorFrom, ServeError, wrongMethod } from '../core/errors.js'

export function requireModelApi(isEnabled: boolean): void {
  if (isEnabled) return
  const detail = 'Registering and unregistering are off. Start the server with --enable-model-api.'
  throw errorFrom({ ...wrongMethod, detail })
}

export function cleanupTimedOut(name: string): ServeError {
  return new ServeError(
    'CLEANUP_TIMEOUT',
    `Timed out while cleaning resources: ${name}`,
    'It takes no more requests, and will be unloaded once those it accepted are answered.',
  )
}
