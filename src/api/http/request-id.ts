import { randomUUID } from 'node:crypto'

/** The caller's own `x-request-id`, if it is fit for a header and a log. Otherwise a new one. */
export function requestIdFrom(given: unknown): string {
  return typeof given === 'string' && /^[ -~]{1,256}$/.test(given) ? given : randomUUID()
}
