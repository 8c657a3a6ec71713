import { ServeError } from '../core/errors.js'
import { redactUrlsIn } from '../formats/redact.js'

/** A mistake in a workflow's files. `origin` is `FILE:LINE`. */
export function problemAt(origin: string, cause: string, fix: string): ServeError {
  return new ServeError(
    'INVALID_WORKFLOW',
    `${origin}: ${redactUrlsIn(cause)}`,
    redactUrlsIn(fix.trim()),
  )
}

/** What is not YAML, under TorchServe's message for it. */
export function notYaml(origin: string, fault: string): ServeError {
  return new ServeError('INVALID_WORKFLOW', 'Failed to parse yaml.', `${origin}: ${fault}`)
}

const mostListed = 12

/** Names for a message, without the middle of a long list. */
export function listed(names: readonly string[], separator = ', '): string {
  const isShort = names.length <= mostListed
  const shown = isShort ? names : [...names.slice(0, mostListed - 2), '...', ...names.slice(-1)]
  return shown.join(separator)
}
