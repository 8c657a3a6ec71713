import { messageOf } from '../core/errors.js'
import { badRequest } from './bad-request.js'
import { boundaryOf, checkParts, notMultipart } from './multipart-check.js'
import { asBuffer, decodeUnicode } from './text.js'

export interface FormPart {
  readonly name: string
  readonly bytes: Buffer
  /** Set for an uploaded file; a plain field has none. */
  readonly fileType: string | undefined
}

export const urlEncodedType = 'application/x-www-form-urlencoded'
export const multipartType = 'multipart/form-data'

export function mediaTypeOf(contentType: string | string[] | undefined): string {
  if (typeof contentType !== 'string') return ''
  const end = contentType.indexOf(';')
  return (end === -1 ? contentType : contentType.slice(0, end)).trim().toLowerCase()
}

const mostFields = 10_000

/** Values stay bytes, because clients send whole images this way. Throws if there are too many. */
export function parseUrlEncoded(body: Uint8Array): FormPart[] {
  const bytes = asSent(body)
  const parts: FormPart[] = []
  for (let start = 0; start < bytes.length; start++) {
    if (bytes[start] === ampersand) continue
    if (parts.length === mostFields) {
      throw badRequest(
        `The form has more than ${mostFields} fields, which is the limit. Send the values as JSON. If the body is not a form, give it its own Content-Type.`,
      )
    }
    const end = bytes.indexOf(ampersand, start)
    const pair = bytes.subarray(start, end === -1 ? bytes.length : end)
    const split = pair.includes(equalsSign) ? pair.indexOf(equalsSign) : pair.length
    const name = percentDecode(pair.subarray(0, split)).toString()
    parts.push({ name, bytes: percentDecode(pair.subarray(split + 1)), fileType: undefined })
    start += pair.length
  }
  return parts
}

const [ampersand, equalsSign, percent, plus, space] = [0x26, 0x3d, 0x25, 0x2b, 0x20]

/** A form that was saved as a file may have gained a byte order mark and a last line end. */
function asSent(body: Uint8Array): Buffer {
  const mayHaveMark = (body[0] ?? 0) >= 0xef
  const text = mayHaveMark ? decodeUnicode(body) : undefined
  const bytes = text === undefined ? asBuffer(body) : Buffer.from(text)
  let end = bytes.length
  while (bytes[end - 1] === 0x0a || bytes[end - 1] === 0x0d) end--
  return bytes.subarray(0, end)
}

const hexDigits = Int8Array.from({ length: 256 }, (_, byte) =>
  '0123456789abcdef'.indexOf(String.fromCharCode(byte).toLowerCase()),
)

function percentDecode(encoded: Buffer): Buffer {
  const digitAt = (at: number): number => hexDigits[encoded[at] ?? 0] ?? -1
  const decoded = Buffer.alloc(encoded.length)
  let length = 0
  for (let at = 0; at < encoded.length; at++) {
    const byte = encoded[at] as number
    if (byte === percent && digitAt(at + 1) >= 0 && digitAt(at + 2) >= 0) {
      decoded[length++] = digitAt(++at) * 16 + digitAt(++at)
    } else {
      decoded[length++] = byte === plus ? space : byte
    }
  }
  return decoded.subarray(0, length)
}

/** Rejects with a ServeError if the body is over a limit, or is not what `contentType` says. */
export async function parseMultipart(body: Uint8Array, contentType: string): Promise<FormPart[]> {
  const boundary = boundaryOf(contentType)
  checkParts(asBuffer(body), boundary)
  const { Busboy } = await import('@fastify/busboy')
  return new Promise<FormPart[]>((resolve, reject) => {
    const parts: FormPart[] = []
    // Written afresh, so that the parser goes by the boundary that was checked.
    const headers = { 'content-type': `${multipartType}; boundary="${boundary}"` }
    const parser = new Busboy({ headers, isPartAFile: () => true })
    parser.on('file', (name: string | undefined, stream, fileName, _encoding, mediaType) => {
      // Without a type, a part reads as text/plain, so that says nothing about a plain field.
      const isFile = fileName !== undefined || mediaType !== 'text/plain'
      const fileType = isFile ? mediaType : undefined
      const chunks: Buffer[] = []
      stream.on('data', (chunk: Buffer) => chunks.push(chunk)).on('error', reject)
      stream.on('end', () =>
        parts.push({ name: name ?? '', bytes: Buffer.concat(chunks), fileType }),
      )
    })
    parser.on('error', reject).on('finish', () => resolve(parts))
    parser.end(asBuffer(body))
  }).catch((error: unknown) => {
    throw notMultipart(messageOf(error))
  })
}
