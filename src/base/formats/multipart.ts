// Parses multipart/form-data.
import { badRequest, messageOf, type ServeError } from '../core/errors.js'
import { asBuffer, charsetOf, headerParameters, mediaTypeOf } from './body.js'
import type { FormPart } from './forms.js'

const maxParts = 1000
const maxPartHeaderBytes = 16_384
/** RFC 2046 allows 70. */
const maxBoundaryLength = 200

interface RawPart {
  headers: Readonly<Record<string, readonly string[] | undefined>>
  readonly chunks: Buffer[]
}

/** Rejects with a ServeError if the body is over a limit, or is not what `contentType` says. */
export async function parseMultipart(body: Uint8Array, contentType: string): Promise<FormPart[]> {
  const boundary = boundaryOf(contentType)
  checkParts(asBuffer(body), boundary)
  // The package's splitter, since its form parser hides a file's charset and skips a nameless part.
  const { Dicer } = await import('@fastify/busboy')
  const raw: RawPart[] = []
  await new Promise<void>((resolve, reject) => {
    const splitter = new Dicer({ boundary })
    splitter.on('part', (stream) => {
      const part: RawPart = { headers: {}, chunks: [] }
      raw.push(part)
      stream.on('header', (headers) => {
        part.headers = headers as RawPart['headers']
      })
      stream.on('data', (chunk: Buffer) => part.chunks.push(chunk)).on('error', reject)
    })
    splitter.on('error', reject).on('finish', resolve).end(asBuffer(body))
  }).catch((error: unknown) => {
    throw notMultipart(messageOf(error))
  })
  const parts = raw.map(readPart)
  // RFC 7578 gives the form's default charset in this field.
  const stated = parts.find(({ name }) => name === '_charset_')?.bytes.toString()
  const defaultCharset = stated?.toLowerCase() || charsetOf(contentType)
  return parts
    .filter(({ name }) => name !== '_charset_')
    .map((it) =>
      it.fileType === undefined ? { ...it, charset: it.charset ?? defaultCharset } : it,
    )
}

function readPart({ headers, chunks }: RawPart, position: number): FormPart {
  const [disposition = '', type] = ['disposition', 'type'].map(
    (it) => headers[`content-${it}`]?.[0],
  )
  const params = headerParameters(`;${disposition}`)
  const name = params.get('name')
  if (name === null)
    throw notMultipart(`part ${position + 1} has no name in a Content-Disposition.`)
  const encoding = headers['content-transfer-encoding']?.[0]?.trim() || 'binary'
  if (!/^(binary|[78]bit)$/i.test(encoding)) {
    throw notMultipart(
      `part ${position + 1} has a Content-Transfer-Encoding. Send its bytes as they are.`,
    )
  }
  const mediaType = mediaTypeOf(type) || 'text/plain'
  const isFile = params.has('filename') || params.has('filename*') || mediaType !== 'text/plain'
  return {
    name: Buffer.from(name, 'latin1').toString(),
    bytes: Buffer.concat(chunks),
    fileType: isFile ? mediaType : undefined,
    charset: charsetOf(type),
  }
}

function boundaryOf(contentType: string): string {
  const boundary = headerParameters(contentType).get('boundary')
  if (!boundary) {
    throw notMultipart('its Content-Type names no boundary. Let the client set that header.')
  }
  if (boundary.length > maxBoundaryLength) {
    throw notMultipart(`its boundary is over ${maxBoundaryLength} characters. Use a shorter one.`)
  }
  return boundary
}

/** The splitter's own limits drop or cut a part silently, and only after reading it. */
function checkParts(body: Buffer, boundary: string): void {
  const opening = Buffer.from(`--${boundary}`)
  const delimiter = Buffer.from(`\r\n--${boundary}`)
  const after = (from: number): number => {
    const at = body.indexOf(delimiter, from)
    return at === -1 ? -1 : at + delimiter.length
  }
  let start = body.subarray(0, opening.length).equals(opening) ? opening.length : after(0)
  if (start === -1) throw notMultipart('it lacks the boundary that its Content-Type names.')
  if (body[start] === 0x0a) throw notMultipart('its lines end in LF. They must end in CRLF.')
  for (let part = 1; body.toString('latin1', start, start + 2) !== '--'; part++) {
    if (part > maxParts) {
      throw badRequest(
        `The form has more than ${maxParts} parts, which is the limit. Split it into several requests.`,
      )
    }
    const next = after(start)
    if (next === -1) throw notMultipart('it ends before its closing boundary.')
    const content = body.subarray(start, next - delimiter.length)
    if (!content.subarray(0, maxPartHeaderBytes).includes('\r\n\r\n')) {
      // RFC 2046 lets a part with no content leave out the blank line, but the parser drops it.
      if (content.length <= maxPartHeaderBytes) {
        throw notMultipart(`part ${part} has no blank line after its headers.`)
      }
      throw badRequest(
        `The headers of part ${part} are over ${maxPartHeaderBytes} bytes, which is the limit. Shorten its name and file name.`,
      )
    }
    start = next
  }
}

function notMultipart(problem: string): ServeError {
  return badRequest(`The body is not valid multipart/form-data: ${problem}`)
}
