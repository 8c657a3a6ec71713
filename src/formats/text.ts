import { isUtf8 } from 'node:buffer'

/** Decodes UTF-8, or UTF-16 that has a byte order mark. Undefined if the bytes are neither. */
export function decodeUnicode(bytes: Uint8Array): string | undefined {
  if (bytes[0] === 0xff && bytes[1] === 0xfe) return new TextDecoder('utf-16le').decode(bytes)
  if (bytes[0] === 0xfe && bytes[1] === 0xff) return new TextDecoder('utf-16be').decode(bytes)
  if (!isUtf8(bytes)) return undefined
  const start = bytes[0] === 0xef && bytes[1] === 0xbb && bytes[2] === 0xbf ? 3 : 0
  return asBuffer(bytes).toString('utf8', start)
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
