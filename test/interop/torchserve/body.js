import { isUtf8 } from 'node:buffer'

/** `{ json }`, `{ text }` or `{ hex }`. With `exact`, JSON stays text, so that its digits count. */
export function readBody(bytes, exact = false) {
  if (!isUtf8(bytes)) return { hex: bytes.toString('hex') }
  const text = bytes.toString()
  try {
    return exact ? { text } : { json: JSON.parse(text) }
  } catch {
    return { text }
  }
}
