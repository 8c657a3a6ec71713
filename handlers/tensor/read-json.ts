import type { HandlerRequest } from '../../src/core/handler.js'
import { badRequest } from '../shared/errors.js'
import { formInput } from '../shared/form.js'
import { jsonFault } from '../shared/json-fault.js'
import { checkNesting } from '../shared/nesting.js'
import { longInteger, quoteInexact } from '../shared/python-json.js'
import { unicodeText } from '../shared/unicode.js'

/**
 * The request's JSON, whatever content type it came with. Integers too long for a double, and the
 * bare NaN and Infinity that Python writes, become strings, which tensors take as numbers.
 */
export function jsonIn(request: HandlerRequest, takesLongIntegers: boolean): unknown {
  const { body } = request
  if (!isUnparsed(body)) {
    const text = takesLongIntegers ? unicodeText(request.bytes) : undefined
    return text !== undefined && longInteger.test(text) ? parseJson(text) : body
  }
  const source = formInput(request, ['data', 'body']) ?? body
  return isUnparsed(source) ? parseJson(source) : source
}

export function isUnparsed(value: unknown): value is string | Buffer {
  return typeof value === 'string' || Buffer.isBuffer(value)
}

export function parseJson(source: string | Buffer): unknown {
  const text = typeof source === 'string' ? source : unicodeText(source)
  if (text === undefined) {
    throw badRequest(
      'The body must be JSON, but it is not Unicode text. This model takes raw tensors; to send it pictures, serve it with an image handler, such as --handler image_classifier.',
    )
  }
  checkNesting(text)
  const quoted = quoteInexact(text)
  try {
    return JSON.parse(quoted)
  } catch (error) {
    throw badRequest(`The body is not valid JSON: ${jsonFault(quoted, error)}`)
  }
}
