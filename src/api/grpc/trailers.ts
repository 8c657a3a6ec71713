import type { Status } from './status.js'

/** Clients drop trailers that are over 8 KB in all. */
const mostMessageBytes = 5500
const mostDetailBytes = 1500

export function descriptionOf({ message, reason }: Status): string {
  const text = fit(message, mostMessageBytes)
  return reason === undefined ? text : `${text}\n${reason}`
}

/** Metadata is printable ASCII, so anything else is percent-encoded. */
export function asMetadata(detail: string): string {
  return fit(detail, mostDetailBytes)
    .trim()
    .replace(/[^ -$&-~]+/g, encodeURI)
}

/** Cuts a text to a size on the wire, and mends lone surrogates, on which `encodeURI` throws. */
function fit(text: string, mostBytes: number): string {
  let kept = ''
  let bytes = 0
  for (const character of Buffer.from(text.slice(0, mostBytes + 1)).toString()) {
    bytes += encodeURI(character).length
    if (bytes > mostBytes) return `${kept}...`
    kept += character
  }
  return kept
}
