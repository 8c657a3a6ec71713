import { Metadata } from '@grpc/grpc-js'
import type { Cancel } from '../../base/core/clock.js'
import { clientLeft, isUnavailable, serverStopping } from '../../base/core/errors.js'
import type { Headers } from '../../base/core/inference.js'
import type { Reservation } from '../../base/core/request-memory.js'
import type { SequenceScope } from '../access/sequence-scope.js'
import { toHundredths } from '../calls/answer.js'
import { uploadLimitMs } from '../http/client-error.js'
import { cutShort } from '../http/connections.js'
import type { ExchangeOptions } from '../http/exchange.js'
import { asHeader, requestIdFrom, versionHeader } from '../http/headers.js'
import { failureOfThrown } from '../http/thrown.js'
import type { CallStream, CountedStream } from './counted-stream.js'
import type { GatedMethod } from './service.js'
import {
  asMetadata,
  codes,
  descriptionOf,
  pastGrpcDeadline,
  type Status,
  statusOf,
  unreadable,
} from './status.js'

export interface CallOptions
  extends Pick<ExchangeOptions, 'logger' | 'logsAccess' | 'accessLog' | 'refusals'> {
  readonly sequenceHeaders: readonly string[]
  readonly scopeSequence: SequenceScope
}

const noRequest = unreadable('The call ended with no request.')
const tooSlow: Status = {
  code: codes.DEADLINE_EXCEEDED,
  errorCode: 'REQUEST_TIMEOUT',
  message: `The request did not arrive within ${uploadLimitMs / 1000} s.`,
}
const malformed = unreadable('Error deserializing request')
/** The library answers the latter itself, and does not say which it was. */
const neverArrived: Status = {
  code: codes.CANCELLED,
  errorCode: 'CANCELLED',
  message: 'No request was read: the client left, or it was over max_request_size.',
}
/** A client's own timer ends its call a little before the server's would. */
const deadlineSlackMs = 20

/** One call of any kind, from its key to its status and its log record. */
export class Call {
  readonly id: string
  readonly reservation: Reservation
  readonly #stream: CallStream
  readonly #peer: string
  readonly #startedAt = performance.now()
  readonly #giveUps = new Set<Cancel>()
  #state: 'waiting' | 'working' | 'ended' = 'waiting'
  #requests = 0
  #inHand = 0
  /** The version of the model that gave the latest answer. */
  modelVersion: string | undefined
  #hasAllRequests = false
  #isStopping = false
  #uploadTimer: NodeJS.Timeout | undefined

  constructor(
    private readonly counted: CountedStream,
    private readonly method: GatedMethod,
    private readonly options: CallOptions,
  ) {
    const { stream } = counted
    this.reservation = counted.reservation
    this.#stream = stream
    this.#peer = stream.getPeer()
    this.id = requestIdFrom(stream.metadata.get('x-request-id')[0])
  }

  /** The id of the request in hand, which in a stream of them has its number. */
  get requestId(): string {
    return this.method.takesStream ? `${this.id}-${this.#requests}` : this.id
  }

  /** Undefined if the client set no deadline. */
  get remainingMs(): number | undefined {
    const remainingMs = Number(this.#stream.getDeadline()) - Date.now()
    return Number.isFinite(remainingMs) ? Math.max(0, remainingMs) : undefined
  }

  get isWorking(): boolean {
    return this.#state === 'working'
  }

  /** The key is checked before any of a request is read. */
  start(): void {
    const stream = this.#stream
    const first = (name: string): string | undefined => stream.metadata.get(name)[0]?.toString()
    const refusal = this.method.gate(
      { authorization: first('authorization'), 'idempotency-key': first('idempotency-key') },
      'POST',
    )
    if (refusal !== undefined) {
      this.#end(statusOf(refusal))
      return
    }
    stream.once('cancelled', () => this.#abandon())
    const { messages, request, takesStream } = this.method
    // An empty message is not waited for, so a probe, which has no key, cannot make us hold bytes.
    if (!takesStream && Object.keys(messages[request] ?? {}).length === 0) {
      void this.#take(Buffer.alloc(0))
      return
    }
    if (!takesStream) this.#uploadTimer = setTimeout(() => this.#end(tooSlow), uploadLimitMs)
    stream.on('data', (message: Buffer) => void this.#take(message))
    stream.once('end', () => {
      this.#hasAllRequests = true
      if (this.#state === 'waiting') this.#end(takesStream ? undefined : noRequest)
    })
    this.counted.startReading(
      () => this.#state === 'waiting',
      (status) => this.#end(status),
    )
  }

  send(response: object): void {
    const refusal = this.#state === 'ended' ? undefined : this.counted.write(response)
    if (refusal !== undefined) this.#end(refusal)
  }

  /** Calls back if the call is broken off while a request is in hand. Returns what undoes that. */
  onClose(giveUp: Cancel): () => void {
    if (this.#state === 'ended') giveUp()
    else this.#giveUps.add(giveUp)
    return () => this.#giveUps.delete(giveUp)
  }

  /** The client's place in a trace and in a sequence, and its key for traffic weights. */
  headersWith(stickyHeader: string | undefined, fromMessage: Headers | undefined): Headers {
    const { metadata } = this.#stream
    const wanted = [
      'traceparent',
      'tracestate',
      ...this.options.sequenceHeaders,
      ...(stickyHeader === undefined ? [] : [stickyHeader]),
    ]
    const given = wanted.filter((name) => metadata.get(name).length > 0)
    const headers = Object.fromEntries(given.map((name) => [name, metadata.get(name).join(',')]))
    const authorization = metadata.get('authorization')[0]?.toString()
    return this.options.scopeSequence({ ...headers, ...fromMessage }, authorization)
  }

  /** Ends the call as soon as no accepted request is lost by that. */
  stop(): void {
    this.#isStopping = true
    this.#stream.pause()
    if (this.#state === 'waiting') this.#end(statusOf(serverStopping))
    else if (this.method.mayBeCutShort) this.#end(statusOf(cutShort))
  }

  async #take(message: Buffer): Promise<void> {
    const { overlap = 1 } = this.method
    if (this.#state === 'ended' || this.#inHand === overlap) return
    const request = this.counted.decode(message)
    if (request === undefined) return this.#end(malformed)
    clearTimeout(this.#uploadTimer)
    this.#state = 'working'
    this.#requests += 1
    if (++this.#inHand === overlap) this.#stream.pause()
    let status: Status | undefined
    try {
      status = await this.method.handle(request, this)
    } catch (error) {
      status = statusOf(failureOfThrown(error, this.id, this.options.logger))
    }
    this.counted.release(message)
    if (--this.#inHand === 0) this.#giveUps.clear()
    if (status !== undefined || !this.method.takesStream) this.#end(status)
    else this.#goOn()
  }

  #goOn(): void {
    if (this.#state === 'ended') return
    if (this.#inHand === 0) this.#state = 'waiting'
    if (this.#hasAllRequests && this.#inHand === 0) this.#end()
    else if (this.#isStopping) this.stop()
    else if (!this.#stream.writableNeedDrain) this.#stream.resume()
    // A client that does not read its answers is given no more.
    else if (this.#stream.pause().listenerCount('drain') === 0)
      this.#stream.once('drain', () => this.#goOn())
  }

  /** With no status, the call has succeeded. */
  #end(status?: Status): void {
    if (this.#state === 'ended') return
    this.#finish(status)
    const metadata = new Metadata()
    metadata.set('x-request-id', this.id.trim())
    if (this.modelVersion !== undefined) metadata.set(versionHeader, asHeader(this.modelVersion))
    if (status === undefined) {
      this.#stream.end(metadata)
      return
    }
    metadata.set('x-error-code', status.errorCode)
    if (status.detail !== undefined) metadata.set('ortserve-detail', asMetadata(status.detail))
    const error = { code: status.code, details: descriptionOf(status), metadata }
    const send = (): void => void this.#stream.emit('error', error)
    if (isUnavailable({ code: status.errorCode })) this.options.refusals.refuse(send)
    else send()
  }

  /** The library says `cancelled` at the end of every call, also of one that has had its status. */
  #abandon(): void {
    if (this.#state === 'ended') return
    const isLate = (this.remainingMs ?? Number.POSITIVE_INFINITY) < deadlineSlackMs
    if (isLate) this.#finish(pastGrpcDeadline)
    else this.#finish(this.#requests === 0 ? neverArrived : statusOf(clientLeft))
  }

  #finish(status: Status | undefined): void {
    const { code = codes.OK, message, detail } = status ?? {}
    const { logger, logsAccess, accessLog } = this.options
    this.#state = 'ended'
    clearTimeout(this.#uploadTimer)
    for (const giveUp of this.#giveUps) giveUp()
    if (!logsAccess) return
    const { path } = this.method
    const ms = toHundredths(performance.now() - this.#startedAt)
    const error = detail === undefined ? message : `${message} (${detail})`
    accessLog?.(this.#peer, `gRPC ${path.slice(1)} HTTP/2.0`, code, ms)
    logger.info({ requestId: this.id, method: 'gRPC', url: path, status: code, ms, error })
  }
}
