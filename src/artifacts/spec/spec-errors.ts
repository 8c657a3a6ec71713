// The errors of a workflow's spec, and the checks of text that its sections share.
import { ServeError } from '../../base/core/errors.js'
import { redactUrlsIn } from '../../base/formats/messages.js'
import type { YamlValue } from '../../base/formats/yaml-value.js'

/** A mistake in a workflow's files. `origin` is `FILE:LINE`. */
export function problemAt(origin: string, problem: string, fix = ''): ServeError {
  const message = `${origin}: ${redactUrlsIn(problem)}`
  return new ServeError('INVALID_WORKFLOW', message, redactUrlsIn(fix.trim()))
}

/** A syntax error, under TorchServe's message for it. */
export function notYaml(origin: string, problem: string): ServeError {
  return new ServeError('INVALID_WORKFLOW', 'Failed to parse yaml.', `${origin}: ${problem}`)
}

const maxListed = 12

/** Names for a message, without the middle of a long list. */
export function listed(names: readonly string[], separator = ', '): string {
  const isShort = names.length <= maxListed
  const shown = isShort ? names : [...names.slice(0, maxListed - 2), '...', ...names.slice(-1)]
  return shown.join(separator)
}

export function readText(value: YamlValue, example: string): string {
  if (value.kind === 'scalar' && value.text.trim() !== '') return value.text.trim()
  throw value.mustBe('text', `Write it as in "${example}".`)
}

const maxNameLength = 200

/** A node's name becomes part of a model's name, and so of a URL. */
export function requireName(name: string, origin: string): string {
  if (name.length <= maxNameLength && /^[^\p{Cc}/\\]+$/u.test(name)) return name
  throw problemAt(
    origin,
    `${JSON.stringify(name.slice(0, maxNameLength))} is not a valid name`,
    `A name has 1 to ${maxNameLength} characters, with no slash and no control character.`,
  )
}
