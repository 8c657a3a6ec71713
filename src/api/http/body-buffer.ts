import type { Failure } from '../../base/core/errors.js'
import type { Reservation } from '../../base/core/request-memory.js'

const noBody: Buffer = Buffer.alloc(0)

/** Joins chunks as they come, since each would cost far more than its bytes to keep. */
export class BodyBuffer {
  #length = 0
  #buffer = noBody

  constructor(
    private readonly reservation: Reservation,
    private readonly maxBytes: number,
    /** A declared length is reserved ahead, so that no upload is rejected halfway. */
    private capacity = 0,
    private readonly subject = 'The',
  ) {}

  append(chunk: Buffer): Failure | undefined {
    const length = this.#length + chunk.length
    // Most bodies come in one chunk, and are never copied.
    const isFirst = this.#length === 0
    if (length > this.maxBytes) return tooLarge(this.subject, this.maxBytes)
    if (length > this.capacity) {
      const capacity = isFirst ? length : Math.min(4 * length, this.maxBytes)
      const rejection = this.reservation.reserve('body', capacity - this.capacity)
      if (rejection !== undefined) return rejection
      this.capacity = capacity
    }
    if (length > this.#buffer.length) {
      const grown = isFirst ? chunk : Buffer.allocUnsafe(this.capacity)
      if (!isFirst) this.#buffer.copy(grown, 0, 0, this.#length)
      this.#buffer = grown
    }
    if (!isFirst) chunk.copy(this.#buffer, this.#length)
    this.#length = length
    return undefined
  }

  /** Until it is released, the body counts by its length. */
  take(): Buffer {
    const unused = this.#buffer.length - this.#length
    if (unused === 0) return this.#buffer
    this.reservation.release('body', unused)
    const body = this.#buffer.subarray(0, this.#length)
    return unused > this.#length / 8 ? Buffer.from(body) : body
  }
}

export function tooLarge(subject: string, maxBytes: number): Failure {
  const message = `${subject} request is larger than max_request_size (${maxBytes} bytes).`
  const detail = 'Send less, or start the server with --set max_request_size=BYTES.'
  return { code: 'REQUEST_TOO_LARGE', message, detail }
}
