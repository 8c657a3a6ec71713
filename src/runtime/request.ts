import type { HandlerRequest } from '../core/handler.js'
import {
  type FormPart,
  mediaTypeOf,
  multipartType,
  parseMultipart,
  parseUrlEncoded,
  urlEncodedType,
} from '../formats/forms.js'
import { decodeUnicode } from '../formats/text.js'
import type { ArrivedRequest } from '../wire/batch.js'
import { ownCopy } from '../wire/own-copy.js'
import { decodeBody } from './body.js'
import { NodeRequest } from './node-request.js'

/** Only a multipart body needs waiting for. */
export function decodeRequest(
  request: ArrivedRequest,
  decodeBodies: boolean,
): HandlerRequest | Promise<HandlerRequest> {
  if (request.node?.parents.length) return new NodeRequest(request, request.node)
  if (request.inputs !== undefined) return decodeInputs(request, request.inputs, decodeBodies)
  const contentType = request.headers['content-type']
  const mediaType = mediaTypeOf(contentType)
  if (mediaType !== multipartType) return new DecodedRequest(request, mediaType, decodeBodies)
  return parseMultipart(request.body, String(contentType)).then(
    (parts) => new DecodedRequest(request, mediaType, decodeBodies, parts),
  )
}

/** Each input is a field. The body is the one that TorchServe's handlers would read, or the only one. */
function decodeInputs(
  request: ArrivedRequest,
  inputs: Readonly<Record<string, Uint8Array>>,
  decode: boolean,
): HandlerRequest {
  const parts = Object.entries(inputs).map(([name, bytes]) => ({
    name,
    bytes: ownCopy(bytes),
    fileType: undefined,
  }))
  const only = parts.length === 1 ? parts[0]?.bytes : undefined
  const body = inputs.data ?? inputs.body ?? only ?? request.body
  return new DecodedRequest({ ...request, body }, '', decode, parts)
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

  constructor(request: ArrivedRequest, mediaType: string, decode: boolean, parts?: FormPart[]) {
    this.id = request.id
    this.headers = request.headers
    this.#arrived = request.body
    const decoded = decode
      ? decodeBody(request.body, mediaType, String(request.headers['content-type']))
      : undefined
    this.body = decoded === undefined ? this.bytes : decoded
    const fieldsWith = (given: readonly FormPart[]): Record<string, unknown> => ({
      ...request.fields,
      ...Object.fromEntries(
        given.map((part) => [part.name, decode ? decodePart(part) : part.bytes]),
      ),
    })
    this.fields = parts === undefined ? { ...request.fields } : fieldsWith(parts)
    // curl gives the form type to any body, so it counts as a form only for a handler that asks.
    if (mediaType === urlEncodedType && decoded === undefined) {
      readOnDemand(this, 'fields', () =>
        fieldsWith(
          decodeUnicode(this.#arrived) === undefined ? [] : parseUrlEncoded(this.#arrived),
        ),
      )
    }
  }

  get bytes(): Buffer {
    this.#bytes ??= ownCopy(this.#arrived)
    return this.#bytes
  }
}

/** It stays an own property, so copies of `target` have it too. */
function readOnDemand(target: object, key: string, read: () => unknown): void {
  const set = (value: unknown): unknown => {
    Object.defineProperty(target, key, { value, writable: true })
    return value
  }
  Object.defineProperty(target, key, { get: () => set(read()), set })
}

function decodePart({ bytes, fileType }: FormPart): unknown {
  const decoded = fileType === undefined ? decodeUnicode(bytes) : decodeBody(bytes, fileType)
  return decoded === undefined ? bytes : decoded
}
