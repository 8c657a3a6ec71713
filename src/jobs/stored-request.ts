import type { JobRequest } from './job-store.js'

/** Tokens and sessions do not belong on disk. */
const unstoredHeaders = ['authorization', 'proxy-authorization', 'cookie', 'idempotency-key']

/** The part of a request that goes into the store. */
export function toStored(request: JobRequest): JobRequest {
  const { id, headers, rawHeaders, body, fields, intent, urlPath, protocol } = request
  const isKept = (name = ''): boolean => !unstoredHeaders.includes(name.toLowerCase())
  return {
    id,
    headers: Object.fromEntries(Object.entries(headers).filter(([name]) => isKept(name))),
    rawHeaders: rawHeaders?.filter((_, position) => isKept(rawHeaders[position & ~1])),
    body,
    fields,
    intent,
    urlPath,
    protocol,
  }
}
