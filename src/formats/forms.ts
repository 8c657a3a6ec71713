import { asBuffer } from './text.js'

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

/** Values stay bytes, because clients send whole images this way. */
export function parseUrlEncoded(body: Uint8Array): FormPart[] {
  const pairs = asBuffer(body).toString('latin1').split('&')
  return pairs
    .filter((pair) => pair !== '')
    .map((pair) => {
      const split = pair.includes('=') ? pair.indexOf('=') : pair.length
      const name = percentDecode(pair.slice(0, split)).toString()
      return { name, bytes: percentDecode(pair.slice(split + 1)), fileType: undefined }
    })
}

function percentDecode(encoded: string): Buffer {
  const decoded = encoded
    .replaceAll('+', ' ')
    .replace(/%([\da-f]{2})/gi, (_, hex: string) => String.fromCharCode(Number.parseInt(hex, 16)))
  return Buffer.from(decoded, 'latin1')
}

/** Rejects if the body is not multipart data with the boundary that `contentType` names. */
export async function parseMultipart(body: Uint8Array, contentType: string): Promise<FormPart[]> {
  const { Busboy } = await import('@fastify/busboy')
  return new Promise((resolve, reject) => {
    const parts: FormPart[] = []
    const parser = new Busboy({ headers: { 'content-type': contentType }, isPartAFile: () => true })
    parser.on('file', (name, stream, fileName, _encoding, mediaType) => {
      // Without a type, a part reads as text/plain, so that says nothing about a plain field.
      const isFile = fileName !== undefined || mediaType !== 'text/plain'
      const chunks: Buffer[] = []
      stream.on('data', (chunk: Buffer) => chunks.push(chunk)).on('error', reject)
      stream.on('end', () => {
        parts.push({ name, bytes: Buffer.concat(chunks), fileType: isFile ? mediaType : undefined })
      })
    })
    parser.on('error', reject).on('finish', () => resolve(parts))
    parser.end(asBuffer(body))
  })
}
