import { isUtf8 } from 'node:buffer'
import { messageOf } from '../core/errors.js'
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
import { BadInput } from './bad-input.js'
import { NodeRequest } from './node-request.js'

/** Only a multipart body needs waiting for. */
export function decodeRequest(
  request: ArrivedRequest,
  decodeBodies: boolean,
): HandlerRequest | Promise<HandlerRequest> {
  if (request.node?.parents.length) return new NodeRequest(request, request.node)
  const contentType = request.headers['content-type']
  const mediaType = mediaTypeOf(contentType)
  if (mediaType !== multipartType) return new DecodedRequest(request, mediaType, decodeBodies)
  return parseMultipart(request.body, String(contentType)).then(
    (parts) => new DecodedRequest(request, mediaType, decodeBodies, parts),
    (error: unknown) => {
      throw new BadInput(`The body is not valid multipart/form-data: ${messageOf(error)}`)
    },
  )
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
      ? decodeBody(request.body, mediaType, request.headers['content-type'])
      : undefined
    this.body = decoded === undefined ? this.bytes : decoded
    // curl gives the form type to binary uploads too.
    const isForm = mediaType === urlEncodedType && decoded === undefined && isUtf8(request.body)
    const fields = (isForm ? parseUrlEncoded(request.body) : parts)?.map((part) => [
      part.name,
      decode ? decodePart(part) : part.bytes,
    ])
    this.fields = { ...request.fields, ...(fields && Object.fromEntries(fields)) }
  }

  /** A copy: the original shares its memory with the bodies of the other callers in the batch. */
  get bytes(): Buffer {
    this.#bytes ??= Buffer.from(new Uint8Array(this.#arrived).buffer)
    return this.#bytes
  }
}

function decodePart({ bytes, fileType }: FormPart): unknown {
  const decoded = fileType === undefined ? decodeUnicode(bytes) : decodeBody(bytes, fileType)
  return decoded === undefined ? bytes : decoded
}

/** Undefined if the bytes should stay bytes. */
function decodeBody(bytes: Uint8Array, mediaType: string, contentType?: unknown): unknown {
  if (mediaType.startsWith('text'))
    return decodeUnicode(bytes) ?? decodeDeclared(bytes, String(contentType))
  const isDeclaredJson = mediaType === 'application/json' || mediaType.endsWith('+json')
  // These two are what curl -T and curl -d send when nobody chose a type.
  if (!isDeclaredJson && mediaType !== '' && mediaType !== urlEncodedType) return undefined
  const text = decodeUnicode(bytes)
  if (text === undefined || !(isDeclaredJson || /^\s*[[{]/.test(text))) return undefined
  try {
    return JSON.parse(text)
  } catch {
    return undefined
  }
}

/** Only after UTF-8 has failed, since clients that name Latin-1 often send UTF-8. */
function decodeDeclared(bytes: Uint8Array, contentType: string): string | undefined {
  const charset = /;\s*charset="?([\w-]+)/i.exec(contentType)?.[1]
  try {
    return charset && new TextDecoder(charset, { fatal: true }).decode(bytes)
  } catch {
    return undefined
  }
}
