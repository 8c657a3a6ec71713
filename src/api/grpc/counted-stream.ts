import { constants, type ServerHttp2Stream } from 'node:http2'
import type { Socket } from 'node:net'
import type { ServerDuplexStream } from '@grpc/grpc-js'
import { messageOf, ServeError, throwIf } from '../../base/core/errors.js'
import {
  chunkOverheadBytes,
  noMemory,
  type Peer,
  type Reservation,
  requestOverheadBytes,
} from '../../base/core/request-memory.js'
import { decompress } from '../http/body-decoding.js'
import { unsentBytes } from '../http/sockets.js'
import type { ApiContext } from '../routing.js'
import { codes, type Status, statusOf } from './errors.js'

export type CallStream = ServerDuplexStream<Buffer, Buffer>

interface Codec {
  serialize(response: object): Buffer
  deserialize(message: Buffer): object
  decodedBytes(message: Buffer): number
}

/**
 * The library has no public way to see a message before it has arrived and been inflated. These are
 * its own fields, so package.json pins its version.
 */
interface LibraryStream {
  readonly _readableState: { highWaterMark: number }
  readonly call: {
    readonly stream: ServerHttp2Stream
    decoder: unknown
    decompressMessage(framed: Buffer, encoding: string): Buffer | Promise<Buffer>
  }
}

const prefixBytes = 5

/** A call's messages in both directions, as they count against the memory budget. */
export class CountedStream implements Peer {
  readonly reservation: Reservation
  readonly #library: LibraryStream['call']
  /** Of the frames that are not yet a whole message. */
  #arrivingBytes = 0
  #bytesRead = 0
  #inflating = 0
  #isWaiting = (): boolean => false
  #end = (_status: Status): void => {}

  constructor(
    readonly stream: CallStream,
    private readonly socket: Socket | undefined,
    private readonly codec: Codec,
    private readonly context: ApiContext,
  ) {
    const { call, _readableState } = stream as unknown as LibraryStream
    this.#library = call
    // It would read sixteen messages ahead, of any size.
    _readableState.highWaterMark = 1
    this.reservation = context.memory.requests.open(this)
    stream.once('cancelled', () => {
      // It would keep half a message for as long as the client keeps the stream open.
      this.#library.decoder = undefined
      this.reservation.close()
    })
  }

  get position(): number | undefined {
    const { socket } = this
    if (socket !== undefined && this.reservation.bytesOf('response') > 0)
      return socket.bytesWritten - unsentBytes(socket)
    return this.#isWaiting() && this.#inflating === 0 ? this.#bytesRead : undefined
  }

  drop(): void {
    const isUnread = this.stream.writableLength > 0
    this.#end(statusOf(noMemory))
    if (!isUnread) return
    // A reset cannot pass what is stuck in the connection.
    if (this.socket !== undefined && unsentBytes(this.socket) > 0) this.socket.destroy()
    else this.#library.stream.close(constants.NGHTTP2_ENHANCE_YOUR_CALM)
  }

  /** `isWaiting` says whether the call has nothing to do until the client sends. */
  startReading(isWaiting: () => boolean, end: (status: Status) => void): void {
    const library = this.#library
    const reject = (): void => {
      library.stream.removeAllListeners('data')
      end(statusOf(noMemory))
    }
    this.#isWaiting = isWaiting
    this.#end = end
    if (this.reservation.reserve('body', 0) !== undefined) reject()
    library.stream.prependListener('data', ({ length }: Buffer) => {
      this.#bytesRead += length
      if (this.reservation.reserve('body', length + chunkOverheadBytes) !== undefined) reject()
      else this.#arrivingBytes += length + chunkOverheadBytes
    })
    const rejectUnknown = library.decompressMessage.bind(library)
    library.decompressMessage = (framed, encoding) =>
      ['identity', 'gzip', 'deflate'].includes(encoding)
        ? this.#receive(framed.subarray(prefixBytes), encoding)
        : rejectUnknown(framed, encoding)
  }

  /** Undefined if it is malformed. */
  decode(message: Buffer): object | undefined {
    try {
      return this.codec.deserialize(message)
    } catch {
      return undefined
    }
  }

  /** For a message that has had its response. */
  release(message: Buffer): void {
    this.reservation.release('body', message.length + this.codec.decodedBytes(message))
  }

  /** Gives the status that must end the call, if the response cannot be sent. */
  write(response: object): Status | undefined {
    let encoded: Buffer
    try {
      encoded = this.codec.serialize(response)
    } catch (error) {
      return {
        code: codes.INTERNAL,
        errorCode: 'INTERNAL',
        message: `Error serializing response: ${messageOf(error)}`,
      }
    }
    // The library keeps a framed copy.
    const bytes = 2 * encoded.length + chunkOverheadBytes
    const isCovered = this.reservation.bytesOf('response') + bytes <= requestOverheadBytes
    if (isCovered) this.reservation.add('response', bytes)
    const rejection = isCovered ? undefined : this.reservation.reserveBacklog('response', bytes)
    if (rejection !== undefined) return statusOf(rejection)
    this.stream.write(encoded, () => this.reservation.release('response', bytes))
    return undefined
  }

  /** The library sends what this rejects with as the call's status. */
  async #receive(given: Buffer, encoding: string): Promise<Buffer> {
    const { reservation, context } = this
    const frames = this.#arrivingBytes
    this.#arrivingBytes = 0
    this.#inflating += 1
    try {
      const message = await decompress(
        given,
        encoding,
        reservation,
        context.config.max_request_size,
      )
      reservation.release('body', frames + (message === given ? 0 : message.length))
      throwIf(reservation.reserveParsed(message.length + this.codec.decodedBytes(message)))
      return message
    } catch (error) {
      if (error instanceof ServeError && error.code !== 'BAD_REQUEST')
        throw { code: statusOf(error).code, details: error.message }
      throw { code: codes.INTERNAL, details: 'Failed to decompress message' }
    } finally {
      this.#inflating -= 1
    }
  }
}
