import type { HandlerRequest } from '../../src/core/handler.js'
import { badRequest, messageOf } from '../shared/errors.js'
import { formInput } from '../shared/form.js'
import { unicodeText } from '../shared/unicode.js'

/** Strings are matched too, so that nothing inside one is touched. */
const tokens = /"[^"\\]*(?:\\.[^"\\]*)*"?|NaN|-?Infinity|-?\d[\d.eE+-]*/g
const inexactToken = /^(NaN|-?Infinity|-?\d{16,})$/

/**
 * The request's JSON, whatever content type it came with. Integers too long for a double, and the
 * bare NaN and Infinity that Python writes, become strings, which tensors take as numbers.
 */
export function readJson(request: HandlerRequest, takesLongIntegers: boolean): unknown {
  const { body } = request
  if (!isUnparsed(body)) {
    if (!takesLongIntegers || !/\d{16}/.test(request.bytes.toString('latin1'))) return body
    return parseJson(request.bytes)
  }
  const source = formInput(request, ['data', 'body']) ?? body
  return isUnparsed(source) ? parseJson(source) : source
}

export function isUnparsed(value: unknown): value is string | Buffer {
  return typeof value === 'string' || Buffer.isBuffer(value)
}

export function parseJson(source: string | Buffer): unknown {
  const text = typeof source === 'string' ? source : unicodeText(source)
  if (text === undefined) throw badRequest('The body must be JSON, but it is not Unicode text.')
  if (text.trim() === '') throw badRequest('The body must be JSON, but it is empty.')
  try {
    return JSON.parse(text.replace(tokens, (it) => (inexactToken.test(it) ? `"${it}"` : it)))
  } catch (error) {
    throw badRequest(`The body is not valid JSON: ${messageOf(error)}.`)
  }
}
