// Reads a file's records, a chunk at a time.
import { createReadStream } from 'node:fs'
import { pipeline } from 'node:stream'
import { createGunzip } from 'node:zlib'
import { charsetDecoder, charsetOf, markedCharset, mediaTypeOf } from '../../base/formats/body.js'
import { csvType, endsInQuotes, unclosedQuote } from '../../base/formats/csv.js'

export interface InputRecord {
  /** The line on which it starts. Counts from 1, blank lines included. */
  readonly line: number
  /** One character for each byte, so that what is not UTF-8 reaches the server unchanged. */
  readonly bytes: string
  /** How much of the file on disk has been read, for the progress bar. */
  readonly position: number
}

/** SageMaker's largest payload. Without a limit, a file with no line ends would fill the memory. */
export const maxLineBytes = 100_000_000

/** The type of the records that `readRecords` gives for a file of this type. */
export function typeOfRecords(contentType: string | undefined): string | undefined {
  if (charsetOf(contentType) === undefined) return contentType
  return contentType?.replace(/(;\s*charset)\s*=[^;]*/i, '$1=utf-8')
}

/**
 * A record is a line, which ends with LF, CRLF or CR, or in CSV the lines that a quoted cell spans.
 * Blank ones are no records. Rejects if the file is not text of that type.
 */
export async function* readRecords(
  path: string,
  contentType: string | undefined,
): AsyncGenerator<InputRecord[]> {
  const file = createReadStream(path)
  const source = /\.gz$/i.test(path) ? pipeline(file, createGunzip(), () => {}) : file
  const isCsv = mediaTypeOf(contentType) === csvType
  let [line, firstLine, open, unfinished, position] = [0, 0, '', '', 0]
  /** `pieces` are lines, each followed by its end. */
  const toRecords = (pieces: readonly string[]): InputRecord[] => {
    const [start, end] = [position, file.bytesRead]
    position = end
    const records: InputRecord[] = []
    for (let at = 0; at < pieces.length; at += 2) {
      let text = pieces[at] as string
      line++
      if (open === '') {
        firstLine = line
        // Files that were joined with cat have a byte order mark at the start of each.
        if (text.startsWith('\xef\xbb\xbf')) text = text.slice(3)
      }
      if (isCsv && endsInQuotes(text, open !== '', line)) {
        open += text + pieces[at + 1]
        continue
      }
      const bytes = open + text
      open = ''
      const reached = start + ((end - start) * (at + 2)) / pieces.length
      if (/[^ \t]/.test(bytes)) records.push({ line: firstLine, bytes, position: reached })
    }
    return records
  }

  let lastCr = ''
  for await (const chunk of asUtf8(source, charsetOf(contentType))) {
    if (chunk.includes(0)) {
      throw new Error('It holds NUL bytes, so it is not text. Save it as UTF-8, or omit --split.')
    }
    // A CR at the end may be half of a CRLF.
    const text = lastCr + chunk.toString('latin1')
    lastCr = text.endsWith('\r') ? '\r' : ''
    const pieces = text.slice(0, text.length - lastCr.length).split(/(\r\n?|\n)/)
    pieces[0] = unfinished + pieces[0]
    unfinished = pieces.pop() ?? ''
    if (pieces.length > 0) yield toRecords(pieces)
    if (open.length + unfinished.length > maxLineBytes) {
      throw new Error(`Line ${open ? firstLine : line + 1} is over ${maxLineBytes / 1e6} MB.`)
    }
  }
  const last = toRecords([unfinished, ''])
  if (open !== '') throw unclosedQuote(firstLine)
  yield last
}

/** Decodes by the declared charset, or UTF-16's byte order mark. Passes anything else on. */
async function* asUtf8(
  chunks: AsyncIterable<Buffer>,
  declared: string | undefined,
): AsyncGenerator<Buffer> {
  let decode: ReturnType<typeof charsetDecoder> | undefined
  let isFirst = true
  for await (const chunk of chunks) {
    const charset = isFirst ? (declared ?? markedCharset(chunk)) : undefined
    if (charset !== undefined && charset !== 'utf-8') decode = charsetDecoder(charset, chunk, 'It')
    isFirst = false
    yield decode ? Buffer.from(decode(chunk, false)) : chunk
  }
  if (decode) yield Buffer.from(decode(Buffer.alloc(0), true))
}
