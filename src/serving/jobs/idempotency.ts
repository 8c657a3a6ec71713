// Finds the earlier job of a request that comes again with the same Idempotency-Key.
import { createHash, createHmac } from 'node:crypto'
import { isPermanent, ServeError } from '../../base/core/errors.js'
import { failureIn, type Target } from '../../base/core/inference.js'
import { asBuffer, mediaTypeOf, multipartType } from '../../base/formats/body.js'
import type { Job, JobRequest, JobResponse, JobStore } from '../../storage/job-store.js'

type Idempotency = NonNullable<Job['idempotency']>

/**
 * Two requests are the same if they have the same target, fields and body. `client` is undefined
 * where all clients are one.
 */
export function idempotencyOf(
  key: string,
  target: Target,
  request: JobRequest,
  client: string | undefined,
): Idempotency {
  const { kind, name, version } = target
  const hash = createHash('sha256').update(JSON.stringify([kind, name, version, request.fields]))
  if (request.intent ?? request.urlPath)
    hash.update(JSON.stringify([request.intent, request.urlPath]))
  if (request.protocol) hash.update(request.protocol)
  for (const piece of withoutBoundaries(request)) hash.update(`${piece.length}:`).update(piece)
  return { key: digestOf(key, client), request: hash.digest('base64url') }
}

function digestOf(key: string, client: string | undefined): string {
  const hash = client === undefined ? createHash('sha256') : createHmac('sha256', client)
  return hash.update(key).digest('base64url')
}

/** The job that this request joins. One that is worth another attempt gives up its key instead. */
export async function findEarlier(
  store: JobStore,
  key: string,
  idempotency: Idempotency,
): Promise<Job | undefined> {
  const job =
    (await store.findByKey(idempotency.key)) ?? (await findShared(store, key, idempotency))
  if (job === undefined || sameRequest(job, idempotency).status !== 'failed') return job
  const response = await store.response(job.id)
  if (response !== undefined && !isTransient(response)) return job
  await store.releaseKey(job.id)
  return undefined
}

/** A key that was stored while all clients were one has no owner, so only its own request finds it. */
async function findShared(
  store: JobStore,
  key: string,
  idempotency: Idempotency,
): Promise<Job | undefined> {
  const shared = digestOf(key, undefined)
  const job = shared === idempotency.key ? undefined : await store.findByKey(shared)
  return job?.idempotency?.request === idempotency.request ? job : undefined
}

/** Whether the cause of a failure may lie outside the request. */
function isTransient({ outcome }: JobResponse): boolean {
  const failure = outcome.kind === 'failed' ? outcome.failure : failureIn(outcome.payload)
  if (failure === undefined) return false
  const { code, status, isShared } = failure
  if (isShared) return true
  // `INTERNAL` is permanent here: it is an input that kept crashing the server.
  if (status === undefined) return !isPermanent(code)
  return status >= 500 || status === 408 || status === 429
}

/** Returns the job that a key led to, or throws if it was made for another request. */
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
