import type { HandlerRequest } from '../../src/core/handler.js'
import { badRequest } from './errors.js'
import { jsonFault } from './json-fault.js'
import { checkNesting } from './nesting.js'
import { unicodeText } from './unicode.js'

/** The value under the first of `names` that `record` has. */
export function firstNamed(
  record: Readonly<Record<string, unknown>>,
  names: readonly string[],
): unknown {
  const found = names.find((name) => Object.hasOwn(record, name))
  return found === undefined ? undefined : record[found]
}

function contentTypeOf({ headers }: HandlerRequest): string {
  return String(headers['content-type']).toLowerCase()
}

export function isUrlEncoded(request: HandlerRequest): boolean {
  return contentTypeOf(request).startsWith('application/x-www-form-urlencoded')
}

/**
 * The form field that holds the input: the first of `names`, else the only part or only file of a
 * multipart body. Undefined if the body is not such a form.
 */
export function formInput(request: HandlerRequest, names: readonly string[]): unknown {
  if (request.parents.length > 0) return undefined
  if (isUrlEncoded(request)) {
    // curl gives this type to any body, so `-d 'text'` must not count as an empty field.
    return request.bytes.includes('=') ? firstNamed(request.fields, names) : undefined
  }
  if (!contentTypeOf(request).startsWith('multipart/')) return undefined
  const named = firstNamed(request.fields, names)
  if (named !== undefined) return named
  const parts = Object.values(request.fields)
  const candidates = parts.length === 1 ? parts : parts.filter((part) => Buffer.isBuffer(part))
  if (candidates.length === 1) return candidates[0]
  throw badRequest(`Expected a form with one part, or with a part named ${names.join(' or ')}.`)
}

/**
 * The form field that holds the input, else the body. Bytes that were meant as JSON are parsed or
 * refused, so that a typing error is never taken for the input itself.
 */
export function payloadOf(request: HandlerRequest, names: readonly string[]): unknown {
  const payload = formInput(request, names) ?? request.body
  // In a workflow, the headers describe the caller's body and not the parent's result.
  if (!Buffer.isBuffer(payload) || request.parents.length > 0) return payload
  const isDeclared = contentTypeOf(request).includes('json')
  const text = unicodeText(payload)
  if (!isDeclared && !/^\s*(?:[[{]\s*)+"/.test(text?.slice(0, 256) ?? '')) return payload
  if (text === undefined) throw badRequest('The body is not valid JSON: it is not UTF-8 text.')
  checkNesting(text)
  try {
    return JSON.parse(text)
  } catch (error) {
    throw badRequest(
      `The body is not valid JSON: ${jsonFault(text, error)} If it is plain text, send it as text/plain.`,
    )
  }
}
