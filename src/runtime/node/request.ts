import type { HandlerRequest } from '../../base/core/handler.js'
import {
  charsetOf,
  decodeCharacters,
  mediaTypeOf,
  multipartType,
  parseRequestJson,
  startsAsJson,
  urlEncodedType,
} from '../../base/formats/body.js'
import {
  type FormPart,
  groupByName,
  isUrlEncodedForm,
  parseUrlEncoded,
} from '../../base/formats/forms.js'
import { parseMultipart } from '../../base/formats/multipart.js'
import type { WorkerRequest, WorkerSpec } from '../wire/messages.js'
import { asBody, decodeValue, ownCopy } from '../wire/values.js'

/** Only a multipart body needs waiting for. */
export function decodeRequest(
  request: WorkerRequest,
  { decodeBodies, isBuiltInHandler }: Pick<WorkerSpec, 'decodeBodies' | 'isBuiltInHandler'>,
): HandlerRequest | Promise<HandlerRequest> {
  if (request.node?.parents.length) return new NodeRequest(request, request.node)
  const decode = decodeBodies || isBuiltInHandler
  if (request.inputs !== undefined) return decodeInputs(request, decode, isBuiltInHandler)
  const contentType = request.headers['content-type']
  const mediaType = mediaTypeOf(contentType)
  if (mediaType !== multipartType) return new DecodedRequest(request, mediaType, decode)
  return parseMultipart(request.body, String(contentType)).then(
    (parts) => new DecodedRequest(request, mediaType, decode, parts),
  )
}

/** Each input is a field. The body is the one that TorchServe's handlers would read, or the only one. */
function decodeInputs(
  request: WorkerRequest,
  decode: boolean,
  isBuiltInHandler: boolean,
): HandlerRequest {
  const parts = Object.entries(request.inputs ?? {}).map(([name, bytes]) => ({
    name,
    bytes: ownCopy(bytes),
  }))
  const named = (name: string): FormPart | undefined => parts.find((it) => it.name === name)
  const chosen = parts.length === 1 ? parts[0] : (named('data') ?? named('body'))
  // A built-in handler rejects each field that it has no use for.
  const fields = isBuiltInHandler ? parts.filter((it) => it !== chosen) : parts
  const body = chosen?.bytes ?? request.body
  return new DecodedRequest({ ...request, body }, '', decode, fields)
}

class DecodedRequest implements HandlerRequest {
  readonly id: string
  readonly headers: HandlerRequest['headers']
  readonly body: unknown
  readonly parents: readonly string[] = []
  readonly state = {}
  readonly fields: Record<string, unknown>
  readonly #arrived: Uint8Array
  #bytes: Buffer | undefined

  constructor(request: WorkerRequest, mediaType: string, decode: boolean, parts?: FormPart[]) {
    this.id = request.id
    this.headers = request.headers
    this.#arrived = request.body
    const charset = charsetOf(request.headers['content-type'])
    const decoded = decode ? decodeBody(request.body, mediaType, charset) : undefined
    this.body = decoded === undefined ? this.bytes : decoded
    const fieldsWith = (given: readonly FormPart[]): Record<string, unknown> =>
      joinFields(
        request.fields ?? {},
        groupByName(given.map((part) => [part.name, decode ? decodePart(part) : part.bytes])),
      )
    this.fields = parts === undefined ? { ...request.fields } : fieldsWith(parts)
    // curl gives the form type to any body, so it counts as a form only for a handler that asks.
    if (mediaType === urlEncodedType && isUrlEncodedForm(request.body))
      readOnDemand(this, 'fields', () => fieldsWith(parseUrlEncoded(this.#arrived, charset)))
  }

  get bytes(): Buffer {
    this.#bytes ??= ownCopy(this.#arrived)
    return this.#bytes
  }
}

/** A name that has one value in the query and another in the form is repeated, so it has a list. */
function joinFields(
  query: Readonly<Record<string, unknown>>,
  form: Readonly<Record<string, unknown>>,
): Record<string, unknown> {
  const repeated = Object.keys(query)
    .filter((name) => Object.hasOwn(form, name) && form[name] !== query[name])
    .map((name) => [name, [query[name], form[name]].flat()])
  return { ...query, ...form, ...Object.fromEntries(repeated) }
}

/** It stays an own property, so copies of `target` have it too. */
function readOnDemand(target: object, key: string, read: () => unknown): void {
  const set = (value: unknown): unknown => {
    Object.defineProperty(target, key, { value, writable: true })
    return value
  }
  Object.defineProperty(target, key, { get: () => set(read()), set })
}

function decodePart({ name, bytes, fileType, charset }: FormPart): unknown {
  const source = `The form field ${JSON.stringify(name.slice(0, 80))}`
  const decoded =
    fileType === undefined
      ? decodeCharacters(bytes, charset, source)
      : decodeBody(bytes, fileType, charset, source)
  return decoded === undefined ? bytes : decoded
}

/** The request of a workflow's node that has parents: their results, as they gave them. */
export class NodeRequest implements HandlerRequest {
  readonly id: string
  readonly headers: HandlerRequest['headers']
  readonly parents: readonly string[]
  readonly state = {}
  readonly body: unknown
  readonly fields: Record<string, unknown>

  constructor(
    { id, headers, fields, body }: WorkerRequest,
    node: NonNullable<WorkerRequest['node']>,
  ) {
    this.id = id
    this.headers = headers
    this.parents = node.parents
    const results = Object.fromEntries(
      node.values.map(([parent, value]) => [parent, decodeValue(value)]),
    )
    this.fields = fields === undefined ? results : { ...fields, ...results }
    this.body = body.length === 0 ? results : decodeValue(body)
  }

  /** What the body would be over HTTP. */
  get bytes(): Buffer {
    return asBody(this.body)
  }
}

/** Undefined if the bytes should stay bytes. `source` names them in a rejection. */
export function decodeBody(
  bytes: Uint8Array,
  mediaType: string,
  charset?: string,
  source?: string,
): unknown {
  if (mediaType.startsWith('text')) return decodeCharacters(bytes, charset, source)
  const isDeclaredJson = mediaType === 'application/json' || mediaType.endsWith('+json')
  // These two are what curl -T and curl -d send when nobody chose a type.
  if (!isDeclaredJson && mediaType !== '' && mediaType !== urlEncodedType) return undefined
  const text = decodeCharacters(bytes, charset, source)
  if (text === undefined || !(isDeclaredJson || startsAsJson(text))) return undefined
  try {
    return parseRequestJson(text)
  } catch (error) {
    if (error instanceof SyntaxError) return undefined
    throw error
  }
}
