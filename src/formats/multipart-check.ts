// What is checked in a multipart body before it is parsed. The parser's own limits drop or cut a part
// without a word, and only after the work of reading it.
import type { ServeError } from '../core/errors.js'
import { badRequest } from './bad-request.js'

const mostParts = 1000
const longestPartHeader = 16_384
/** RFC 2046 allows 70. */
const longestBoundary = 200

export function boundaryOf(contentType: string): string {
  const [, quoted, bare] = /;\s*boundary=(?:"([^"\\]*)"|([^;\s"\\]*))/i.exec(contentType) ?? []
  const boundary = quoted ?? bare
  if (!boundary) {
    throw notMultipart('its Content-Type names no boundary. Let the client set that header.')
  }
  if (boundary.length > longestBoundary) {
    throw notMultipart(`its boundary is over ${longestBoundary} characters. Use a shorter one.`)
  }
  return boundary
}

export function checkParts(body: Buffer, boundary: string): void {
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
    if (part > mostParts) {
      throw badRequest(
        `The form has more than ${mostParts} parts, which is the limit. Split it into several requests.`,
      )
    }
    const next = after(start)
    if (next === -1) throw notMultipart('it ends before its closing boundary.')
    const content = body.subarray(start, next - delimiter.length)
    if (!content.subarray(0, longestPartHeader).includes('\r\n\r\n')) {
      // RFC 2046 lets a part with no content leave out the blank line, but the parser drops it.
      if (content.length <= longestPartHeader) {
        throw notMultipart(`part ${part} has no blank line after its headers.`)
      }
      throw badRequest(
        `The headers of part ${part} are over ${longestPartHeader} bytes, which is the limit. Shorten its name and file name.`,
      )
    }
    start = next
  }
}

export function notMultipart(fault: string): ServeError {
  return badRequest(`The body is not valid multipart/form-data: ${fault}`)
}
