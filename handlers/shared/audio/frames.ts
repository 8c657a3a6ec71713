// Splits MP3 into frames, and Ogg into pages.

import CodecParser, { type CodecFrame, type MimeType, type OggPage } from 'codec-parser'
import { Damage } from './source.js'

const chunkBytes = 2 ** 16
/** The parser is slow to search what is not sound. This leaves room for a tag with a picture. */
const maxGapBytes = 2 ** 21

export function* parse<Unit extends CodecFrame | OggPage>(
  type: MimeType,
  bytes: Buffer,
): Iterable<Unit> {
  const parser = new CodecParser<Unit>(type, { enableFrameCRC32: false })
  let gapBytes = 0
  for (let at = 0; at < bytes.length; at += chunkBytes) {
    const units = parser.parseChunk(bytes.subarray(at, at + chunkBytes))
    const found = [...{ [Symbol.iterator]: () => units }]
    if (found.length === 0) gapBytes += chunkBytes
    if (gapBytes > maxGapBytes) throw new Damage('much of it is not sound')
    yield* found
  }
  yield* { [Symbol.iterator]: () => parser.flush() }
}
