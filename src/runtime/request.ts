import type { HandlerRequest } from '../core/handler.js'
import {
  type FormPart,
  mediaTypeOf,
  multipartType,
  parseMultipart,
  parseUrlEncoded,
  urlEncodedType,
} from '../formats/forms.js'
import { checkNesting } from '../formats/nesting.js'
import { decodeUnicode } from '../formats/text.js'
import type { ArrivedRequest } from '../wire/batch.js'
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
    bytes: Buffer.from(new Uint8Array(bytes).buffer),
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

  /** A copy: the original shares its memory with the bodies of the other callers in the batch. */
  get bytes(): Buffer {
    this.#bytes ??= Buffer.from(new Uint8Array(this.#arrived).buffer)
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

/** Undefined if the bytes should stay bytes. */
function decodeBody(bytes: Uint8Array, mediaType: string, contentType = ''): unknown {
  if (mediaType.startsWith('text')) return decodeCharacters(bytes, contentType)
  const isDeclaredJson = mediaType === 'application/json' || mediaType.endsWith('+json')
  // These two are what curl -T and curl -d send when nobody chose a type.
  if (!isDeclaredJson && mediaType !== '' && mediaType !== urlEncodedType) return undefined
  const text = decodeCharacters(bytes, contentType)
  if (text === undefined || !(isDeclaredJson || /^\s*[[{]/.test(text))) return undefined
  checkNesting(text)
  try {
    return JSON.parse(text)
  } catch {
    return undefined
  }
}

/**
 * UTF-8 is tried before a named charset, since clients that name Latin-1 often send UTF-8. Its result
 * does not count if it has NULs, as unmarked UTF-16 would give.
 */
function decodeCharacters(bytes: Uint8Array, contentType: string): string | undefined {
  const text = decodeUnicode(bytes)
  if (text !== undefined && !text.includes('\0')) return text
  const charset = /;\s*charset="?([\w-]+)/i.exec(contentType)?.[1]
  if (charset === undefined || (text !== undefined && !/^utf-16/i.test(charset))) return text
  try {
    return new TextDecoder(charset, { fatal: true }).decode(bytes)
  } catch {
    return text
  }
}
