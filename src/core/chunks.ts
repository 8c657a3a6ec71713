import type { Payload } from './inference.js'

/** A stream's chunks as one payload, of the first one's type. */
export function joinChunks(chunks: readonly Payload[], last: Payload): Payload {
  const [first] = chunks
  if (first === undefined) return last
  const parts = [...chunks, last].map(({ data }) => data)
  const isText = parts.every((part) => typeof part === 'string')
  const data = isText ? parts.join('') : Buffer.concat(parts.map((part) => Buffer.from(part)))
  // Several JSON texts in a row are no longer JSON.
  const isJson = first.contentType === 'application/json' && chunks.length > 1
  return { contentType: isJson ? 'text/plain; charset=utf-8' : first.contentType, data }
}
