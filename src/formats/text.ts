import { isUtf8 } from 'node:buffer'

/** Decodes UTF-8, or UTF-16 that has a byte order mark. Undefined if the bytes are neither. */
export function decodeUnicode(bytes: Uint8Array): string | undefined {
  if (bytes[0] === 0xff && bytes[1] === 0xfe) return new TextDecoder('utf-16le').decode(bytes)
  if (bytes[0] === 0xfe && bytes[1] === 0xff) return new TextDecoder('utf-16be').decode(bytes)
  if (!isUtf8(bytes)) return undefined
  const start = bytes[0] === 0xef && bytes[1] === 0xbb && bytes[2] === 0xbf ? 3 : 0
  return asBuffer(bytes).toString('utf8', start)
}

/**
 * UTF-8 is tried before a named charset, since clients that name Latin-1 often send UTF-8. Its result
 * does not count if it has NULs, as unmarked UTF-16 would give.
 */
export function decodeCharacters(bytes: Uint8Array, contentType: string): string | undefined {
  const text = decodeUnicode(bytes)
  if (text !== undefined && !text.includes('\0')) return text
  const charset = /;\s*charset="?([\w-]+)/i.exec(contentType)?.[1]
  if (charset === undefined || (text !== undefined && !/^utf-16/i.test(charset))) return text
  try {
    // Unless it streams, some versions of Node read Windows-1252 as Latin-1, and lose € and “ ”.
    const decoder = new TextDecoder(charset, { fatal: true })
    return decoder.decode(bytes, { stream: true }) + decoder.decode()
  } catch {
    return text
  }
}

/** Decodes a text file as editors save it. What is not Unicode is Latin-1, as in Java. */
export function decodeText(bytes: Uint8Array): string {
  return decodeUnicode(bytes) ?? asBuffer(bytes).toString('latin1')
}

/** A Buffer over the same memory. */
export function asBuffer(bytes: ArrayBufferView): Buffer {
  if (Buffer.isBuffer(bytes)) return bytes
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength)
}
