// Finds a request's input, and the fields beside it.

import { badRequest } from '../../src/base/core/errors.js'
import type { HandlerRequest } from '../../src/base/core/handler.js'
import {
  charsetOf,
  decodeCharacters,
  decodeTextBody,
  mediaTypeOf,
  urlEncodedType,
} from '../../src/base/formats/body.js'
import { csvRecords, csvType, soleCell } from '../../src/base/formats/csv.js'
import { isUrlEncodedForm, parseUrlEncoded } from '../../src/base/formats/forms.js'
import { requireJson } from '../../src/base/formats/json-errors.js'

export type Keyed = Readonly<Record<string, unknown>>

export function filterKeys(record: Keyed, keeps: (key: string, value: unknown) => boolean): Keyed {
  return Object.fromEntries(Object.entries(record).filter(([key, value]) => keeps(key, value)))
}

export function isGiven(value: unknown): boolean {
  return value !== undefined && value !== null
}

/** The one of `names` that `record` has a value for. With two, one would be ignored. */
export function inputKey(record: Keyed, names: readonly string[]): string | undefined {
  const [key, second] = names.filter((name) => Object.hasOwn(record, name) && record[name] !== null)
  if (second === undefined) return key
  throw badRequest(`Both "${key}" and "${second}" hold an input. Send one of them.`)
}

export function mediaTypeIn({ headers }: HandlerRequest): string {
  return mediaTypeOf(headers['content-type'])
}

function isUrlEncoded(request: HandlerRequest): boolean {
  return mediaTypeIn(request) === urlEncodedType && isUrlEncodedForm(request.bytes)
}

/** One of `names`, else a multipart body's only part or only file. Undefined if the body is the input. */
function inputField(request: HandlerRequest, names: readonly string[]): string | undefined {
  const { body, parents } = request
  if (parents.length > 0 || !Buffer.isBuffer(body)) return undefined
  const isMultipart = mediaTypeIn(request).startsWith('multipart/')
  if (!isMultipart && body.length > 0 && !isUrlEncoded(request)) return undefined
  const { fields } = request
  const named = inputKey(fields, names)
  if (named !== undefined || !isMultipart) return named
  const parts = Object.keys(fields).filter((name) => name !== 'model_name')
  const files = parts.filter((name) => [fields[name]].flat().some(Buffer.isBuffer))
  const [only, second] = parts.length === 1 ? parts : files
  if (only !== undefined && second === undefined) return only
  const given = parts.slice(0, 10).map((name) => JSON.stringify(name.slice(0, 80)))
  throw badRequest(
    `Expected a form with one part, or with a part named ${names.join(' or ')}, but got ${given.join(', ') || 'none'}.`,
  )
}

/** The form field that holds the input, as a list if it is repeated. Undefined if there is none. */
export function formInput(request: HandlerRequest, names: readonly string[]): unknown {
  const name = inputField(request, names)
  return name === undefined ? undefined : request.fields[name]
}

/** The fields beside the input, from a form, the query or the protocol. Each is applied or rejected. */
export function parametersIn(request: HandlerRequest, names: readonly string[]): Keyed {
  // In a workflow, parents' results are fields too.
  const given = Object.entries(request.fields).filter(([name]) => !request.parents.includes(name))
  if (given.length === 0) return {}
  const input = inputField(request, names)
  // curl calls any body a form, but the "n=2" within a text is not a parameter.
  const inText =
    request.parents.length === 0 && input === undefined && isUrlEncoded(request)
      ? parseUrlEncoded(request.bytes)
      : []
  const others = new Set([input, 'model_name', ...inText.map(({ name }) => name)])
  const fields = Object.fromEntries(given.filter(([name]) => !others.has(name)))
  // A form or a query can hold a map only as JSON.
  return fields.parameters ? { ...fields, parameters: asJson(fields.parameters) } : fields
}

/**
 * The form field that holds the input, else the body. Bytes that were meant as JSON are parsed or
 * rejected, so that a typing error is never taken for the input itself.
 */
export function payloadOf(request: HandlerRequest, names: readonly string[]): unknown {
  const { body, headers, parents } = request
  // In a workflow, the headers describe the client's body and not the parent's result.
  if (parents.length > 0) return body
  const mediaType = mediaTypeIn(request)
  if (mediaType === csvType) return csvTexts(textIn(request))
  const field = formInput(request, names)
  const payload = field ?? body
  if (!Buffer.isBuffer(payload)) return payload
  if (mediaType.includes('json')) return requireJson(textIn(request), asPlainText)
  const charset = field === undefined ? charsetOf(headers['content-type']) : undefined
  const text = decodeCharacters(payload, charset)
  if (text === undefined) return payload
  return /^\s*(?:[[{]\s*)+"/.test(text.slice(0, 256)) ? requireJson(text, asPlainText) : text
}

const asPlainText = ' If it is plain text, send it as text/plain.'

/** The body of a request that must be text. */
export function textIn({ bytes, headers }: HandlerRequest): string {
  return decodeTextBody(bytes, headers['content-type'])
}

/** A record's one cell, or a list with that of each record. */
function csvTexts(csv: string): string | string[] {
  const texts = csvRecords(csv).map(soleCell)
  return texts.length === 1 ? (texts[0] as string) : texts
}

/** Parses text or bytes, whatever content type they came with. Anything else is parsed already. */
export function asJson(source: unknown, charset?: string): unknown {
  if (typeof source === 'string') return requireJson(source)
  if (!Buffer.isBuffer(source)) return source
  const text = decodeCharacters(source, charset)
  if (text !== undefined) return requireJson(text)
  throw badRequest(
    'The body must be JSON, but it is not Unicode text. This model takes raw tensors; to send it pictures, serve it with an image handler, such as --handler image_classifier.',
  )
}
