import type { IncomingMessage, ServerResponse } from 'node:http'
import type { FastifyReply, FastifyRequest } from 'fastify'
import type { Cancel } from '../../base/core/clock.js'
import { clientLeft, type Failure, isUnavailable } from '../../base/core/errors.js'
import type { Payload } from '../../base/core/inference.js'
import type { Logger } from '../../base/core/logger.js'
import type { AccessLog } from '../../base/core/metrics.js'
import {
  chunkOverheadBytes,
  noMemory,
  type Peer,
  type RequestMemory,
  type Reservation,
  requestOverheadBytes,
} from '../../base/core/request-memory.js'
import { shortIdOf } from '../../storage/job-store.js'
import { readBody } from './body.js'
import type { Cors } from './cors.js'
import { checkDelivery, sentBytes, whenOver } from './delivery.js'
import { type ErrorForm, toErrorBody } from './error-body.js'
import { asHeader, versionHeader, withHandlersHeaders } from './headers.js'
import type { RefusalPacer } from './refusal-pacer.js'
import { failureOfThrown } from './thrown.js'

export interface ExchangeOptions {
  readonly logger: Logger
  readonly logsAccess: boolean
  readonly accessLog: AccessLog | undefined
  readonly memory: RequestMemory
  readonly maxRequestBytes: number
  readonly refusals: RefusalPacer
  readonly cors: Cors | undefined
  countResponse(status: number): void
  /** Whether this answer should tell its client to close the connection. */
  isLast(exchange: Exchange): boolean
}

const longestRetryAfterSec = 60
/** Linux asks for more of a response only when a third of its buffer is free, which can be 1.4 MB. */
const readerGraceMs = 5000
/** Also of a request that is refused, or that no route takes. */
const jobInPath = /\/jobs\/+([^/]{24,})/

function hasBody(status: number): boolean {
  return status !== 204 && status !== 304
}

/**
 * One request and its response. Every answer leaves through here, so each gets its request id, its
 * count, its log line and its place in the memory budget, without the cost of fastify's per-request hooks.
 */
export class Exchange implements Peer {
  readonly id: string
  readonly raw: IncomingMessage
  readonly startedAt = performance.now()
  readonly reservation: Reservation
  /** Undefined for TorchServe's. */
  errorForm: ErrorForm | undefined
  /** The version of the model that answers. */
  modelVersion: string | undefined
  /** Of the job that answers. */
  jobId: string | undefined
  /** There was no memory for it, so the client got an error in place of its answer. */
  wasRefused = false
  readonly #request: FastifyRequest
  readonly #response: ServerResponse
  readonly #options: ExchangeOptions
  readonly #headers: string[]
  #logFields: object | undefined
  #endedAt: number | undefined
  #wasBrokenOff = false
  #hasFailed = false
  #isOver = false
  #discardBody: Cancel | undefined
  #onLoss: ((cause: string) => void) | undefined
  /** It is let go with the answer, since it holds the body. */
  #cancel: Cancel | undefined

  constructor(request: FastifyRequest, reply: FastifyReply, options: ExchangeOptions) {
    reply.hijack()
    this.id = request.id
    this.raw = request.raw
    this.#request = request
    this.#response = reply.raw
    this.#options = options
    this.#headers = ['x-request-id', this.id]
    if (options.cors !== undefined) this.#headers.push(...options.cors(this.raw))
    this.reservation = options.memory.open(this)
    whenOver(this.#response, () => this.#close())
  }

  get position(): number | undefined {
    const { socket } = this.raw
    if (this.#isSending) return sentBytes(socket)
    return this.isReceiving ? socket.bytesRead : undefined
  }

  get graceMs(): number | undefined {
    return this.#isSending ? readerGraceMs : undefined
  }

  /** The server is waiting for more of the body, and not the body for room. */
  get isReceiving(): boolean {
    const { complete, readableFlowing } = this.raw
    return !complete && (readableFlowing === true || this.#response.writableEnded)
  }

  get #isSending(): boolean {
    return this.#endedAt !== undefined || this.reservation.bytesOf('response') > 0
  }

  drop(): void {
    if (this.#response.headersSent) {
      this.raw.socket.destroy(new Error('The client stopped reading while memory was short.'))
      return
    }
    this.#refuse(noMemory)
  }

  /** When it was answered. Undefined until all of the answer has left the server. */
  get sentAt(): number | undefined {
    return this.#response.writableFinished ? this.#endedAt : undefined
  }

  /** A part of the path that the route names. */
  param(name: string): string | undefined {
    return (this.#request.params as Record<string, string | undefined>)[name]
  }

  /** The first value of each query parameter. */
  get query(): Record<string, string> {
    const all = Object.entries(this.queryFields)
    return Object.fromEntries(all.map(([name, value]) => [name, [value].flat()[0] ?? '']))
  }

  /** A repeated name gives a list, as in a form. */
  get queryFields(): Record<string, string | string[]> {
    return { ...(this.#request.query as Record<string, string | string[]>) }
  }

  /** Runs part of a route. What it throws or rejects with becomes the answer. */
  guard(step: () => unknown): void {
    try {
      const result = step()
      if (result instanceof Promise) result.catch((error: unknown) => this.#failWith(error))
    } catch (error) {
      this.#failWith(error)
    }
  }

  /**
   * Reads the body as bytes, whatever the method and the content type, and goes on under `guard`.
   * The upload waits until there is room for the `copies` that `next` will reserve too.
   */
  withBody(next: (body: Buffer) => unknown, copies = 0): void {
    this.#discardBody = readBody(
      this.raw,
      this.reservation,
      this.#options.maxRequestBytes,
      copies,
      // A client that stalled, and has been told so, may still send the rest.
      (body) => {
        if (this.#endedAt === undefined) this.guard(() => next(body))
      },
      (failure) => this.fail(failure),
    )
  }

  /** Also called after a finished answer. */
  onClose(listener: () => void): void {
    whenOver(this.#response, listener)
  }

  /** If the client cannot have got the whole answer, cancels the work and calls back with the cause. */
  watchDelivery(onLoss: (cause: string) => void, cancel?: Cancel): void {
    this.#onLoss = onLoss
    if (this.#endedAt === undefined && !this.#hasFailed) this.#cancel = cancel
    if (this.#isOver) this.#checkDelivery()
  }

  addHeader(name: string, value: string): void {
    if (!this.#response.headersSent) this.#headers.push(name, value)
  }

  /** Adds fields to the request's log record. */
  logAlso(fields: object): void {
    this.#logFields = { ...this.#logFields, ...fields }
  }

  warn(message: string): void {
    this.#options.logger.warn({ requestId: this.id }, message)
  }

  sendJson(status: number, value: unknown, error?: string): void {
    const data = `${JSON.stringify(value, null, 2)}\n`
    this.send(status, { contentType: 'application/json', data }, error)
  }

  /** The whole answer, or the last chunk of a stream. */
  send(status: number, payload: Payload, error?: string): void {
    if (this.#endedAt !== undefined) return
    if (this.#response.destroyed) {
      this.#record(toErrorBody(clientLeft).code, clientLeft.message)
      return
    }
    let { data } = payload
    const bytes = Buffer.byteLength(data)
    this.#cancel = undefined
    this.reservation.release('body')
    if (bytes > requestOverheadBytes) {
      const refusal = this.reservation.reserve('response', bytes)
      if (refusal !== undefined) {
        this.#refuse(refusal)
        return
      }
      // Node would keep both a string and its bytes.
      if (typeof data === 'string') data = Buffer.from(data)
    }
    if (!this.#response.headersSent) {
      this.#headers.push('content-length', String(hasBody(status) ? bytes : 0))
      this.#writeHead(status, payload)
    }
    if (status < 400 || this.raw.complete || this.#response.shouldKeepAlive) {
      this.#response.end(data)
    } else {
      // Closing during the upload would reset the connection, and the client would lose the refusal.
      this.#response.write(data)
      this.raw.resume().once('end', () => this.#response.end())
    }
    // TorchServe's metrics count a redirect as 5XX, and the server's own is no error.
    const isCounted = status !== 302 || payload.head !== undefined
    this.#record(this.#response.statusCode, error, isCounted)
  }

  sendChunk(payload: Payload): void {
    if (this.#endedAt !== undefined || this.#isOver) return
    const data = typeof payload.data === 'string' ? Buffer.from(payload.data) : payload.data
    // Its length and its line ends are writes of their own.
    const bytes = data.length + 3 * chunkOverheadBytes
    const refusal = this.reservation.reserveBacklog('response', bytes)
    if (refusal !== undefined) {
      this.#refuse(refusal)
      return
    }
    if (!this.#response.headersSent) this.#writeHead(payload.head?.status ?? 200, payload)
    this.#response.write(data, () => this.reservation.release('response', bytes))
  }

  fail(failure: Failure, isPaced = true): void {
    if (this.#endedAt !== undefined) return
    const body = toErrorBody(failure)
    const error = body.detail === undefined ? body.message : `${body.message} (${body.detail})`
    if (this.#response.headersSent || failure.code === 'CANCELLED') {
      // A stream's status has gone out, so only a broken connection can tell the client.
      this.#wasBrokenOff = true
      this.#breakOff()
      this.#record(body.code, error)
      return
    }
    // A refusal may wait its turn, and must hold nothing meanwhile.
    this.#hasFailed = true
    this.#cancel = undefined
    this.#discardBody?.()
    const { status = body.code, json = body, headers = {} } = this.errorForm?.(body, failure) ?? {}
    this.addHeader('x-error-code', failure.code)
    for (const [name, value] of Object.entries(headers)) this.addHeader(name, value)
    if (isUnavailable(failure)) {
      const seconds = Math.max(1, Math.ceil((failure.retryAfterMs ?? 0) / 1000))
      this.addHeader('retry-after', String(Math.min(seconds, longestRetryAfterSec)))
    }
    if (isUnavailable(failure) && isPaced)
      this.#options.refusals.refuse(() => this.sendJson(status, json, error))
    else this.sendJson(status, json, error)
  }

  /** At once, so that nothing more of the answer can follow. */
  #refuse(failure: Failure): void {
    const cancel = this.#cancel
    this.wasRefused = true
    this.fail(failure, false)
    cancel?.()
  }

  #close(): void {
    this.#isOver = true
    this.reservation.close()
    this.#checkDelivery()
  }

  #checkDelivery(): void {
    const [onLoss, cancel] = [this.#onLoss, this.#cancel]
    this.#cancel = undefined
    if (onLoss === undefined || this.#wasBrokenOff) return
    cancel?.()
    checkDelivery(this.#response, this.startedAt, onLoss)
  }

  /** Answers that were pipelined ahead of this one go out first. */
  #breakOff(): void {
    const end = (): void => this.raw.socket.destroySoon()
    if (this.#response.socket === null) this.#response.once('socket', () => setImmediate(end))
    else end()
  }

  #failWith(error: unknown): void {
    this.fail(failureOfThrown(error, this.id, this.#options.logger))
  }

  #writeHead(status: number, { contentType, head }: Payload): void {
    if (this.modelVersion !== undefined)
      this.#headers.push(versionHeader, asHeader(this.modelVersion))
    if (this.#options.isLast(this)) this.#headers.push('connection', 'close')
    if (head === undefined) {
      this.#headers.push('content-type', contentType)
      this.#response.writeHead(status, this.#headers)
      return
    }
    if (head.phrase !== '') this.#response.statusMessage = head.phrase
    this.#response.writeHead(status, withHandlersHeaders(this.#headers, head.headers))
  }

  #record(status: number, cause: string | undefined, isCounted = true): void {
    const { logger, logsAccess, accessLog, countResponse } = this.#options
    this.#endedAt = performance.now()
    if (isCounted) countResponse(status)
    if (!logsAccess) return
    const { method, url = '', httpVersion, socket } = this.raw
    const ms = Math.round((this.#endedAt - this.startedAt) * 100) / 100
    // A query can hold a signed URL.
    let path = url.includes('?') ? url.slice(0, url.indexOf('?')) : url
    let error = cause
    const jobId = jobInPath.exec(path)?.[1] ?? this.jobId
    if (jobId !== undefined) {
      const shortId = shortIdOf(jobId)
      path = path.replaceAll(jobId, () => shortId)
      error = error?.replaceAll(jobId, () => shortId)
      this.logAlso({ jobId: shortId })
    }
    accessLog?.(
      `${socket.remoteAddress}:${socket.remotePort}`,
      `${method} ${path} HTTP/${httpVersion}`,
      status,
      ms,
    )
    const record = { requestId: this.id, method, url: path, status, ms, error }
    logger.info(this.#logFields === undefined ? record : Object.assign(record, this.#logFields))
  }
}
