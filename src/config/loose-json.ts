import { messageOf, ServeError } from '../core/errors.js'
import { repeatedKeyIn } from '../formats/repeated-keys.js'
import type { Entry } from './entries.js'
import { unquote } from './values.js'

/** A string in either quotes, a comma before a closing bracket, or a bare word and its colon. */
const token = /"(?:[^"\\]|\\.)*"|'([^']*)'|(,)\s*(?=[}\]])|([^\s"'{}[\]:,]+)(\s*:)?/g

/** TorchServe's parser takes single quotes, and none at all, as a shell's `echo` leaves it. */
export function parseLooseJson({ key, value, origin }: Entry): unknown {
  const strict = unquote(value).replace(
    token,
    (whole, quoted?: string, comma?: string, word?: string, colon?: string) => {
      if (comma !== undefined) return ''
      const text = quoted ?? word
      const isLiteral = /^(true|false|null|-?\d+(\.\d+)?(e[-+]?\d+)?)$/.test(whole)
      return text === undefined || isLiteral ? whole : JSON.stringify(text) + (colon ?? '')
    },
  )
  let parsed: unknown
  try {
    parsed = JSON.parse(strict)
  } catch (error) {
    throw new ServeError(
      'INVALID_CONFIG',
      `${origin}: ${key} is not valid JSON`,
      `${messageOf(error)}. Each of its lines but the last must end with a backslash.`,
    )
  }
  const repeated = repeatedKeyIn(strict)
  if (repeated === undefined) return parsed
  const message = `${origin}: ${repeated} is given twice in ${key}`
  throw new ServeError('INVALID_CONFIG', message, 'Merge the two.')
}
