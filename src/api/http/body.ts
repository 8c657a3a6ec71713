import type { IncomingMessage } from 'node:http'
import type { Cancel } from '../../core/clock.js'
import { errorFrom, type Failure, messageOf, ServeError } from '../../core/errors.js'
import type { Reservation } from '../../core/request-memory.js'
import { badRequest } from '../../formats/bad-request.js'

const noBody: Buffer = Buffer.alloc(0)
const inflatedChunkBytes = 64 * 1024
/** zlib's window and state, and the chunks on their way out of it. */
const inflaterBytes = 4 * inflatedChunkBytes

/** Joins chunks as they come, since each would cost far more than its bytes to keep. */
class BodyBuffer {
  length = 0
  #buffer = noBody

  constructor(
    private readonly reservation: Reservation,
    private readonly maxBytes: number,
  ) {}

  append(chunk: Buffer): Failure | undefined {
    const length = this.length + chunk.length
    // Most bodies come in one chunk, and are never copied.
    const isFirst = this.length === 0
    if (length > this.#buffer.length) {
      const capacity = isFirst ? length : Math.min(4 * length, this.maxBytes)
      const refusal = this.reservation.reserve('body', capacity - this.#buffer.length)
      if (refusal !== undefined) return refusal
      const grown = isFirst ? chunk : Buffer.allocUnsafe(capacity)
      if (!isFirst) this.#buffer.copy(grown, 0, 0, this.length)
      this.#buffer = grown
    }
    if (!isFirst) chunk.copy(this.#buffer, this.length)
    this.length = length
    return undefined
  }

  /** Until it is released, the body counts by its length. */
  take(): Buffer {
    const unused = this.#buffer.length - this.length
    if (unused === 0) return this.#buffer
    this.reservation.release('body', unused)
    const body = this.#buffer.subarray(0, this.length)
    return unused > this.length / 8 ? Buffer.from(body) : body
  }
}

/** Calls one of the two, unless the client leaves first. After a refusal or a cancel, the rest is discarded. */
export function readBody(
  request: IncomingMessage,
  reservation: Reservation,
  maxBytes: number,
  onBody: (body: Buffer) => void,
  onRefusal: (failure: Failure) => void,
): Cancel | undefined {
  const declared = Number(request.headers['content-length'] ?? maxBytes)
  const early = declared > maxBytes ? tooLarge('The', maxBytes) : reservation.reserve('body', 0)
  if (early !== undefined) {
    onRefusal(early)
    return undefined
  }
  let body: BodyBuffer | undefined = new BodyBuffer(reservation, declared)
  const discard = (): void => {
    body = undefined
    reservation.release('body')
  }
  request.on('data', (chunk: Buffer) => {
    if (body === undefined) return
    const isTooLarge = body.length + chunk.length > maxBytes
    const refusal = isTooLarge ? tooLarge('The', maxBytes) : body.append(chunk)
    if (refusal === undefined) return
    discard()
    onRefusal(refusal)
  })
  request.on('end', () => {
    const whole = body?.take()
    body = undefined
    if (whole !== undefined) onBody(whole)
  })
  return discard
}

/** Off the main thread, and never to more than `maxBytes`. The result counts as a body. */
export async function decompress(
  compressed: Buffer,
  encoding: string,
  reservation: Reservation,
  maxBytes: number,
): Promise<Buffer> {
  const name = encoding.trim().toLowerCase()
  if (name === 'identity' || name === '') return compressed
  if (name !== 'gzip' && name !== 'deflate')
    throw badRequest('Content-Encoding must be gzip or deflate.')
  const { createUnzip } = await import('node:zlib')
  const body = new BodyBuffer(reservation, maxBytes)
  throwIf(reservation.reserve('overhead', inflaterBytes))
  try {
    for await (const chunk of createUnzip({ chunkSize: inflatedChunkBytes }).end(compressed)) {
      const isTooLarge = body.length + chunk.length > maxBytes
      throwIf(isTooLarge ? tooLarge('Decompressed, the', maxBytes) : body.append(chunk))
    }
    return body.take()
  } catch (error) {
    if (error instanceof ServeError) throw error
    throw badRequest(`The body is not valid ${name}: ${messageOf(error)}.`)
  } finally {
    reservation.release('overhead', inflaterBytes)
  }
}

function throwIf(failure: Failure | undefined): void {
  if (failure !== undefined) throw errorFrom(failure)
}

function tooLarge(start: string, maxBytes: number): Failure {
  const message = `${start} request is larger than max_request_size (${maxBytes} bytes).`
  return { code: 'REQUEST_TOO_LARGE', message }
}
