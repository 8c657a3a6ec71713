import { randomUUID } from 'node:crypto'

/** The client's own `x-request-id`, if it is fit for a header and a log. Otherwise a new one. */
export function requestIdFrom(given: unknown): string {
  return typeof given === 'string' && /^[ -~]{1,256}$/.test(given) ? given : randomUUID()
}

export const versionHeader = 'x-model-version'

/** A version may be any text, and a header only ASCII. */
export function asHeader(version: string): string {
  return /^[!-~]*$/.test(version) ? version : encodeURIComponent(Buffer.from(version).toString())
}

/** These say how the message is framed or which it is, and only the server knows that. */
const reserved =
  /^(connection|content-length|keep-alive|trailer|transfer-encoding|upgrade|x-request-id)$/i

/** The server's headers and a Python handler's, which win, as a flat list of names and values. */
export function withHandlersHeaders(
  own: readonly string[],
  given: Readonly<Record<string, string>>,
): string[] {
  const kept = Object.entries(given).filter(([name]) => !reserved.test(name))
  const names = kept.map(([name]) => name.toLowerCase())
  const all = own.filter((_, position) => !names.includes(own[position & ~1] ?? ''))
  // With no type, a browser might take a client's echoed text for a page.
  if (!names.includes('content-type')) all.push('x-content-type-options', 'nosniff')
  return all.concat(...kept)
}
