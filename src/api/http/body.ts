import type { IncomingMessage } from 'node:http'
import type { Failure } from '../../core/errors.js'

const noBody = Buffer.alloc(0)

/** Reads the bodies of one port's requests, and bounds what they hold while they arrive. */
export class BodyReader {
  #heldBytes = 0

  constructor(
    private readonly mostPerRequest: number,
    private readonly mostHeld: number,
  ) {}

  /** Calls one of the two, unless the caller leaves first. After a refusal, the rest is discarded. */
  read(
    request: IncomingMessage,
    onBody: (body: Buffer) => void,
    onRefusal: (failure: Failure) => void,
  ): void {
    if (Number(request.headers['content-length']) > this.mostPerRequest) {
      onRefusal(this.#tooLarge())
      return
    }
    let chunks: Buffer[] | undefined = []
    let length = 0
    let held = 0
    const release = (): void => {
      this.#heldBytes -= held
      held = 0
      chunks = undefined
    }
    const refuse = (failure: Failure): void => {
      release()
      onRefusal(failure)
    }
    request.on('data', (chunk: Buffer) => {
      if (chunks === undefined) return
      length += chunk.length
      if (length > this.mostPerRequest) return refuse(this.#tooLarge())
      // Most bodies come in one piece, and are never held.
      if (chunks.push(chunk) === 1) return
      if (held === 0) request.once('close', release)
      held += chunk.length
      this.#heldBytes += chunk.length
      if (this.#heldBytes > this.mostHeld && this.#heldBytes > held) refuse(this.#tooMany())
    })
    request.on('end', () => {
      if (chunks === undefined) return
      const body = chunks.length > 1 ? Buffer.concat(chunks, length) : (chunks[0] ?? noBody)
      release()
      onBody(body)
    })
  }

  #tooLarge(): Failure {
    const message = `The request is larger than max_request_size (${this.mostPerRequest} bytes).`
    return { code: 'REQUEST_TOO_LARGE', message }
  }

  #tooMany(): Failure {
    return {
      code: 'UNAVAILABLE',
      message: 'The server is receiving too many large requests at once.',
      detail: `Together they are over job_queue_bytes (${this.mostHeld}). Try again later.`,
    }
  }
}
