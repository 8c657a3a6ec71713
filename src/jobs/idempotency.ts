import { createHash } from 'node:crypto'
import { ServeError } from '../core/errors.js'
import type { Target } from '../core/inference.js'
import { mediaTypeOf, multipartType } from '../formats/forms.js'
import { asBuffer } from '../formats/text.js'
import type { Job, JobRequest } from './job-store.js'

/** Two requests are the same if they have the same target, fields and body. */
export function idempotencyOf(
  key: string,
  target: Target,
  request: JobRequest,
): NonNullable<Job['idempotency']> {
  const { kind, name, version } = target
  const hash = createHash('sha256').update(JSON.stringify([kind, name, version, request.fields]))
  if (request.intent ?? request.urlPath)
    hash.update(JSON.stringify([request.intent, request.urlPath]))
  if (request.protocol) hash.update(request.protocol)
  for (const piece of withoutBoundaries(request)) hash.update(`${piece.length}:`).update(piece)
  return {
    key: createHash('sha256').update(key).digest('base64url'),
    request: hash.digest('base64url'),
  }
}

/** Gives the job that a key led to, or throws if it was made for another request. */
export function sameRequest(job: Job, idempotency: Job['idempotency']): Job {
  if (job.idempotency?.request === idempotency?.request) return job
  throw new ServeError(
    'KEY_REUSED',
    'This Idempotency-Key was used for a different request.',
    'Send the same body to the same address, or choose a new key.',
  )
}

/** A client draws a new multipart boundary each time that it sends the same form. */
function withoutBoundaries({ headers, body }: JobRequest): Uint8Array[] {
  const contentType = String(headers['content-type'])
  const boundary = /boundary="?([^";]+)/i.exec(contentType)?.[1]
  if (boundary === undefined || mediaTypeOf(contentType) !== multipartType) return [body]
  const [bytes, marker] = [asBuffer(body), `--${boundary}`]
  const pieces: Uint8Array[] = []
  let start = 0
  for (let end = bytes.indexOf(marker); end !== -1; end = bytes.indexOf(marker, start)) {
    pieces.push(bytes.subarray(start, end))
    start = end + marker.length
  }
  return [...pieces, bytes.subarray(start)]
}
