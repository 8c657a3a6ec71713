import type { IncomingMessage } from 'node:http'
import type { Cancel } from '../../base/core/clock.js'
import { badRequest, type Failure, messageOf, ServeError, throwIf } from '../../base/core/errors.js'
import type { Reservation } from '../../base/core/request-memory.js'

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
    /** A declared length is reserved ahead, so that no upload is refused halfway. */
    private capacity = 0,
    private readonly subject = 'The',
  ) {}

  append(chunk: Buffer): Failure | undefined {
    const length = this.length + chunk.length
    // Most bodies come in one chunk, and are never copied.
    const isFirst = this.length === 0
    if (length > this.maxBytes) return tooLarge(this.subject, this.maxBytes)
    if (length > this.capacity) {
      const capacity = isFirst ? length : Math.min(4 * length, this.maxBytes)
      const refusal = this.reservation.reserve('body', capacity - this.capacity)
      if (refusal !== undefined) return refusal
      this.capacity = capacity
    }
    if (length > this.#buffer.length) {
      const grown = isFirst ? chunk : Buffer.allocUnsafe(this.capacity)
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
  copies: number,
  onBody: (body: Buffer) => void,
  onRefusal: (failure: Failure) => void,
): Cancel {
  const declared = Number(request.headers['content-length'] ?? 0)
  let body: BodyBuffer | undefined = new BodyBuffer(reservation, maxBytes, declared)
  const discard = (): void => {
    body = undefined
    reservation.release('body')
  }
  const read = (refusal: Failure | undefined): void => {
    if (refusal !== undefined) {
      onRefusal(refusal)
      return
    }
    request.on('data', (chunk: Buffer) => {
      const failure = body?.append(chunk)
      if (failure === undefined) return
      discard()
      onRefusal(failure)
    })
    request.on('end', () => {
      const whole = body?.take()
      body = undefined
      if (whole === undefined) return
      reservation.release('body', copies * declared)
      onBody(whole)
    })
  }
  if (declared > maxBytes) onRefusal(tooLarge('The', maxBytes))
  else reservation.memory.awaitRoom(reservation, (1 + copies) * declared, read)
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
  const body = new BodyBuffer(reservation, maxBytes, 0, 'Decompressed, the')
  throwIf(reservation.reserve('overhead', inflaterBytes))
  try {
    for await (const chunk of createUnzip({ chunkSize: inflatedChunkBytes }).end(compressed))
      throwIf(body.append(chunk))
    return body.take()
  } catch (error) {
    if (error instanceof ServeError) throw error
    throw badRequest(`The body is not valid ${name}: ${messageOf(error)}.`)
  } finally {
    reservation.release('overhead', inflaterBytes)
  }
}

function tooLarge(start: string, maxBytes: number): Failure {
  const message = `${start} request is larger than max_request_size (${maxBytes} bytes).`
  return { code: 'REQUEST_TOO_LARGE', message }
}
