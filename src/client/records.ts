// Reads a file's lines as records, a chunk at a time.
import { createReadStream } from 'node:fs'
import { pipeline } from 'node:stream'
import { createGunzip } from 'node:zlib'

export interface InputRecord {
  /** Counts from 1, and counts blank lines too. */
  readonly line: number
  /** One character for each byte, so that what is not UTF-8 reaches the server unchanged. */
  readonly bytes: string
  /** How much of the file on disk has been read, for the progress bar. */
  readonly position: number
}

/** SageMaker's largest payload. Without a limit, a file with no line ends would fill the memory. */
export const longestLineBytes = 100_000_000

/** Lines end with LF, CRLF or CR. Blank ones are no records. Rejects if the file is not text. */
export async function* readRecords(path: string): AsyncGenerator<InputRecord[]> {
  const file = createReadStream(path)
  const source = /\.gz$/i.test(path) ? pipeline(file, createGunzip(), () => {}) : file
  let [line, unfinished, endedInCr, position] = [0, '', false, 0]
  const toRecords = (lines: readonly string[]): InputRecord[] => {
    const [start, end] = [position, file.bytesRead]
    position = end
    return lines
      .map((text, index) => ({
        line: ++line,
        // Files that were joined with cat have a byte order mark at the start of each.
        bytes: text.startsWith('\xef\xbb\xbf') ? text.slice(3) : text,
        position: start + ((end - start) * (index + 1)) / lines.length,
      }))
      .filter(({ bytes }) => /[^ \t]/.test(bytes))
  }

  for await (const chunk of withoutUtf16(source)) {
    if (chunk.includes(0)) {
      throw new Error('It holds NUL bytes, so it is not text. Save it as UTF-8, or omit --split.')
    }
    const text = chunk.toString('latin1', endedInCr && chunk[0] === 0x0a ? 1 : 0)
    endedInCr = chunk.at(-1) === 0x0d
    const lines = text.split(/\r\n|\n|\r/)
    lines[0] = unfinished + lines[0]
    unfinished = lines.pop() ?? ''
    if (unfinished.length > longestLineBytes) {
      throw new Error(`Line ${line + 1} is over ${longestLineBytes / 1e6} MB.`)
    }
    if (lines.length > 0) yield toRecords(lines)
  }
  yield toRecords([unfinished])
}

/** Turns UTF-16 that has a byte order mark into UTF-8, and passes anything else on. */
async function* withoutUtf16(chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  let convert: ((chunk: Buffer) => Buffer) | undefined
  for await (const chunk of chunks) {
    convert ??= converterFor(chunk)
    yield convert(chunk)
  }
}

function converterFor(start: Buffer): (chunk: Buffer) => Buffer {
  const encoding = { fffe: 'utf-16le', feff: 'utf-16be' }[start.toString('hex', 0, 2)]
  if (encoding === undefined) return (chunk) => chunk
  const decoder = new TextDecoder(encoding)
  return (chunk) => Buffer.from(decoder.decode(chunk, { stream: true }))
}
