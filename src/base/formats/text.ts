import { isAscii, isUtf8 } from 'node:buffer'
import { badRequest } from '../core/errors.js'

/** The charset that a byte order mark at the start stands for. */
export function markedCharset(bytes: Uint8Array): string | undefined {
  if (bytes[0] === 0xff && bytes[1] === 0xfe) return 'utf-16le'
  if (bytes[0] === 0xfe && bytes[1] === 0xff) return 'utf-16be'
  return bytes[0] === 0xef && bytes[1] === 0xbb && bytes[2] === 0xbf ? 'utf-8' : undefined
}

/** Decodes UTF-8, or UTF-16 that has a byte order mark. Undefined if the bytes are neither. */
export function decodeUnicode(bytes: Uint8Array): string | undefined {
  const marked = markedCharset(bytes)
  if (marked === undefined) return isUtf8(bytes) ? asBuffer(bytes).toString() : undefined
  try {
    return new TextDecoder(marked, { fatal: true }).decode(bytes)
  } catch {
    return undefined
  }
}

/** In lower case. `binary` is what `file --mime` writes for no charset. */
export function charsetOf(contentType: unknown): string | undefined {
  const named = /;\s*charset\s*=\s*["']?([^"';\s]+)/i.exec(String(contentType))?.[1]?.toLowerCase()
  return named === 'binary' ? undefined : named
}

/**
 * Decodes by the declared charset, and refuses bytes that are not valid in it. With none, it is
 * `decodeUnicode`. `source` starts the refusal.
 */
export function decodeCharacters(
  bytes: Uint8Array,
  charset: string | undefined,
  source = 'The body',
): string | undefined {
  if (charset === undefined || (charset === 'utf-8' && isUtf8(bytes))) return decodeUnicode(bytes)
  return charsetDecoder(charset, bytes, source)(bytes, true)
}

/** Decodes a text piece by piece. `start` is its first piece. */
export function charsetDecoder(
  charset: string,
  start: Uint8Array,
  source: string,
): (bytes: Uint8Array, isLast: boolean) => string {
  const marked = markedCharset(start)
  const invalid = (): Error =>
    badRequest(
      `${source} is not valid ${charset}, which its Content-Type names. Name its true charset.`,
    )
  // Only the mark gives the byte order of plain "utf-16".
  const decoder = decoderFor(charset === 'utf-16' && marked === 'utf-16be' ? marked : charset)
  if (marked !== undefined && marked !== decoder.encoding) throw invalid()
  return (bytes, isLast) => {
    let text: string
    try {
      // Unless it streams, some versions of Node read Windows-1252 as Latin-1, and lose € and “ ”.
      text = decoder.decode(bytes, { stream: true }) + (isLast ? decoder.decode() : '')
    } catch {
      throw invalid()
    }
    // The decoder takes ASCII for Windows-1252, and gives a control for a byte that has no letter.
    if (charset.endsWith('ascii') && !isAscii(bytes)) throw invalid()
    if (!decoder.encoding.startsWith('utf-') && /[\x80-\x9f]/.test(text)) throw invalid()
    return text
  }
}

function decoderFor(charset: string): InstanceType<typeof TextDecoder> {
  try {
    return new TextDecoder(charset, { fatal: true })
  } catch {
    throw badRequest(`The charset ${JSON.stringify(charset.slice(0, 40))} is unknown. Send UTF-8.`)
  }
}

/** As `decodeCharacters`, for a body that must be text. */
export function decodeTextBody(bytes: Uint8Array, contentType: unknown): string {
  const text = decodeCharacters(bytes, charsetOf(contentType))
  if (text !== undefined) return text
  throw badRequest(
    'The body is not UTF-8 text. Convert it, or name its charset in the Content-Type, as in "; charset=windows-1252".',
  )
}

export const unmarkedUtf16Fault = 'UTF-16 with no byte order mark, or UTF-32. Use UTF-8.'

/** Such text passes for UTF-8, with a NUL beside each letter. */
export function isUnmarkedUtf16(text: string): boolean {
  return /^(?:(?:[^\0]\0){2}|(?:\0[^\0]){2})/.test(text.slice(0, 4))
}

/** Decodes a file of names and paths. What is not Unicode is Windows-1252, which covers Java's Latin-1. */
export function decodeText(bytes: Uint8Array): string {
  return decodeUnicode(bytes) ?? new TextDecoder('windows-1252').decode(bytes, { stream: true })
}

/**
 * Decodes a file whose text reaches answers. If it is not Unicode, nothing says what its bytes above
 * ASCII mean. Each becomes a lone surrogate, which does no harm in a comment: see `hasUnknownBytes`.
 */
export function decodeSource(bytes: Uint8Array): string {
  const asSurrogate = (byte: string): string => String.fromCharCode(0xdc00 + byte.charCodeAt(0))
  // 0xa0 stays a no-break space, which web pages paste as indentation.
  return (
    decodeUnicode(bytes) ??
    asBuffer(bytes)
      .toString('latin1')
      .replace(/[\x80-\x9f\xa1-\xff]/g, asSurrogate)
  )
}

export function hasUnknownBytes(source: string): boolean {
  return /[\udc80-\udcff]/u.test(source)
}

export const notUtf8Fault =
  'The text is not UTF-8, and its encoding is unknown. Save the file as UTF-8.'

/** A Buffer over the same memory. */
export function asBuffer(bytes: ArrayBufferView): Buffer {
  if (Buffer.isBuffer(bytes)) return bytes
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength)
}
