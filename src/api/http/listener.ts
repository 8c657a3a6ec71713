// One HTTP port: it accepts connections, hands each request to its route, and drains at shutdown.

import { createServer, type RequestListener, type Server } from 'node:http'
import { createServer as createSecureServer } from 'node:https'
import { Server as NetServer, type Socket } from 'node:net'
import { setImmediate as afterNextPoll, setTimeout as delay } from 'node:timers/promises'
import { type SecureContextOptions, Server as TlsServer } from 'node:tls'
import Fastify, { type FastifyInstance, type FastifyReply, type FastifyRequest } from 'fastify'
import { type Address, formatAddress, isSecure } from '../../base/config/address.js'
import {
  messageOf,
  ServeError,
  systemCodeOf,
  unknownPath,
  wrongMethod,
} from '../../base/core/errors.js'
import { greetOrRemove } from '../../base/system/unix-socket.js'
import { shortIdOf } from '../../storage/job-store.js'
import type { RequestCheck } from '../access/request-checks.js'
import type { Listener } from '../ports.js'
import type { ApiContext, ApiName } from '../routing.js'
import { cutShort, RejectionThrottle } from './errors.js'
import { Exchange, requestIdFrom } from './exchange.js'
import { type Cors, createCors, isPreflight } from './headers.js'
import { invalidHttp, rejectMalformed, tooSlow } from './malformed-requests.js'
import { anyMethod, type MountedRoute } from './route.js'
import {
  idleMsOf,
  keepAliveProbeMs,
  listenOn,
  probeAfterFin,
  sentBytes,
  uploadLimitMs,
} from './sockets.js'

export interface HttpPort {
  readonly apis: readonly ApiName[]
  readonly address: Address
  /** The config key of the address, for messages. */
  readonly addressKey: string
  readonly routes: readonly MountedRoute[]
  /** For paths that no route has. */
  readonly fallbackCheck: RequestCheck
}

/** Longer than the 60 s of most balancers, so that they are the ones to close an idle connection. */
const keepAliveMs = 72_000
/** Also of a request that is rejected, or that no route takes. */
const jobInPath = /\/jobs\/+([^/]{24,})/

export class HttpListener implements Listener {
  readonly connections: Connections
  readonly rejections = new RejectionThrottle()
  readonly cors: Cors | undefined
  readonly #fastify: FastifyInstance

  constructor(
    private readonly port: HttpPort,
    readonly context: ApiContext,
  ) {
    const { config, certificate, logger, metrics } = context
    const idleMs = idleMsOf(config)
    const tls = isSecure(port.address) ? certificate?.current : undefined
    this.cors = createCors(config)
    this.#fastify = Fastify({
      serverFactory: (handler) => createHttpServer(handler, tls, idleMs),
      genReqId: ({ headers }) => requestIdFrom(headers['x-request-id']),
      // Unless it is given compilers, fastify loads its own, which is a tenth of the start.
      schemaController: {
        compilersFactory: { buildValidator: noSchemas, buildSerializer: noSchemas },
      },
      return503OnClosing: false,
      exposeHeadRoutes: false,
      routerOptions: { ignoreTrailingSlash: true, maxParamLength: 2048 },
      clientErrorHandler: (error, socket) =>
        rejectMalformed(error, socket, idleMs, (status) => metrics.countResponse(status)),
      // The message would repeat the URL, whose query can hold a secret.
      frameworkErrors: (_, request, reply) =>
        this.#begin(request, reply).fail({
          ...invalidHttp,
          detail: 'Its path is not a valid URL.',
        }),
    })
    this.connections = new Connections(this.#fastify.server, idleMs)
    // Routes read their own bodies: fastify would reject odd content types and ignore a GET's body.
    for (const method of anyMethod)
      this.#fastify.addHttpMethod(method, { hasBody: false, overrideExisting: true })
    for (const route of port.routes) {
      const { methods, path } = route
      this.#fastify.route({
        method: [...methods],
        url: path,
        handler: (request, reply) => this.#serve(this.#begin(request, reply, route), route),
      })
      logger.debug({ route: path, methods, on: port.addressKey }, 'Added a route.')
    }
    this.#fastify.setNotFoundHandler((request, reply) => this.#serve(this.#begin(request, reply)))
  }

  async listen(): Promise<Record<string, string>> {
    const { apis, address, addressKey } = this.port
    const { server } = this.#fastify
    await this.#fastify.ready()
    try {
      if ('path' in address) await greetOrRemove(address.path)
      await listenOn(server, address, this.context.logger)
    } catch (error) {
      const cause =
        systemCodeOf(error) === 'EADDRINUSE' ? 'Another program is using it' : messageOf(error)
      throw new ServeError(
        'INVALID_CONFIG',
        `Cannot listen on ${formatAddress(address)}`,
        `${cause}. Choose another address, with --set ${addressKey}=http://127.0.0.1:PORT. A second server needs its own inference_address, management_address and metrics_address.`,
      )
    }
    const bound = server.address()
    const port = typeof bound === 'object' ? bound?.port : undefined
    const url = formatAddress(port === undefined ? address : { ...address, port })
    return Object.fromEntries(apis.map((api) => [api, url]))
  }

  useCertificate(tls: SecureContextOptions): void {
    const { server } = this.#fastify
    if (server instanceof TlsServer) server.setSecureContext(tls)
  }

  turnAway(): void {
    this.connections.turnAway()
  }

  async close(): Promise<void> {
    await this.connections.close()
    await this.#fastify.close()
    // This stops the timer with which it watched for slow requests.
    this.#fastify.server.close()
  }

  /** The record has no query, which can hold a signed URL, and no whole job id, which opens a result. */
  logAccess(exchange: Exchange, status: number, ms: number, cause: string | undefined): void {
    const { config, logger, metrics } = this.context
    if (!config.access_log) return
    const { method, url = '', httpVersion, socket } = exchange.raw
    const path = url.includes('?') ? url.slice(0, url.indexOf('?')) : url
    const record = { requestId: exchange.id, method, url: path, status, ms, error: cause }
    if (exchange.logFields !== undefined) Object.assign(record, exchange.logFields)
    const jobId = jobInPath.exec(path)?.[1] ?? exchange.jobId
    if (jobId !== undefined) {
      const shortId = shortIdOf(jobId)
      const shorten = (text?: string) => text?.replaceAll(jobId, () => shortId)
      Object.assign(record, { url: shorten(path), error: shorten(cause), jobId: shortId })
    }
    metrics.accessLog?.(
      `${socket.remoteAddress}:${socket.remotePort}`,
      `${method} ${record.url} HTTP/${httpVersion}`,
      status,
      ms,
    )
    logger.info(record)
  }

  #begin(request: FastifyRequest, reply: FastifyReply, route?: MountedRoute): Exchange {
    const exchange = new Exchange(request, reply, this)
    exchange.errorFormat = route?.errorFormat
    this.connections.began(exchange, route?.mayBeCutShort ?? false)
    return exchange
  }

  #serve(exchange: Exchange, route?: MountedRoute): void {
    const { raw } = exchange
    if (this.cors !== undefined && isPreflight(raw)) {
      // A browser sends no token with a preflight. The response is the same for every path.
      exchange.send(200, { contentType: 'text/plain', data: '' })
    } else if (route === undefined) {
      const [url = ''] = (raw.url ?? '').split('?')
      const isKnown = anyMethod.some((method) => this.#fastify.findRoute({ method, url }) !== null)
      const rejection = url === '/' ? undefined : this.port.fallbackCheck(raw.headers, raw.method)
      exchange.fail(rejection ?? (isKnown ? wrongMethod : unknownPath))
    } else {
      const rejection = route.check(raw.headers, raw.method)
      if (rejection === undefined) exchange.guard(() => route.handle(exchange))
      else exchange.fail(rejection)
    }
  }
}

function noSchemas(): never {
  throw new Error('Routes read their own bodies, and give fastify no schemas.')
}

function createHttpServer(
  handler: RequestListener,
  tls: SecureContextOptions | undefined,
  idleMs: number,
): Server {
  const options = {
    keepAlive: true,
    keepAliveInitialDelay: keepAliveProbeMs,
    keepAliveTimeout: keepAliveMs,
    headersTimeout: idleMs,
    requestTimeout: uploadLimitMs,
    connectionsCheckingInterval: Math.ceil(idleMs / checksPerTimeout),
  }
  if (tls === undefined) return createServer(options, handler)
  return createSecureServer({ ...options, ...tls, handshakeTimeout: idleMs }, handler)
}

interface Connection {
  /** The latest. It is dropped at the first check after it is over, since it holds its body. */
  exchange: Exchange | undefined
  mayBeCutShort: boolean
  /** How far its client had sent, or read, at the last check. */
  position: number
  /** When it was opened, or else when the response of the last dropped exchange was sent. */
  activeAt: number
  /** Checks at which its client had stalled. A blocked server does not count against the client. */
  stalls: number
}

const checksPerTimeout = 4
const closingPollMs = 25
/** A client that keeps its connection busy sends again within this, and is then told to close. */
const lingerMs = 1000
const quietMs = 20
const maxWaitForQuietMs = 500
const maxWaitForBacklogMs = 5000

/** Watches one port's connections: ends those that stall, and closes them all without a reset. */
export class Connections {
  readonly #all = new Map<Socket, Connection>()
  /** Also those whose TLS handshake is in progress. */
  readonly #accepted = new Set<Socket>()
  readonly #stallTimer: NodeJS.Timeout
  #acceptedAt = Number.NEGATIVE_INFINITY
  #asksToClose = false

  constructor(
    private readonly server: Server,
    private readonly idleMs: number,
  ) {
    // Node then closes a half-closed connection after its last response, and not at once.
    Object.assign(server, { httpAllowHalfOpen: true })
    server.on('connection', (socket) => {
      this.#acceptedAt = performance.now()
      this.#accepted.add(socket)
      socket.once('close', () => this.#accepted.delete(socket))
    })
    server.on(server instanceof TlsServer ? 'secureConnection' : 'connection', (socket: Socket) => {
      const connection: Connection = {
        exchange: undefined,
        mayBeCutShort: false,
        position: 0,
        activeAt: performance.now(),
        stalls: 0,
      }
      this.#all.set(socket, connection)
      socket.once('close', () => this.#all.delete(socket))
      // With TLS it is set only now, so that a FIN still ends a handshake.
      socket.allowHalfOpen = true
      socket.once('end', () => {
        const { exchange } = connection
        if (socket.writable) probeAfterFin(socket, performance.now() - (exchange?.startedAt ?? 0))
      })
    })
    this.#stallTimer = setInterval(() => this.#endStalled(), idleMs / checksPerTimeout).unref()
  }

  /** Closing after a response would drop those that are pipelined behind it. */
  isLast(exchange: Exchange): boolean {
    return this.#asksToClose && this.#all.get(exchange.raw.socket)?.exchange === exchange
  }

  /** A shutdown waits for the exchange only briefly if it `mayBeCutShort`. */
  began(exchange: Exchange, mayBeCutShort: boolean): void {
    const connection = this.#all.get(exchange.raw.socket)
    if (connection === undefined) return
    connection.exchange = exchange
    connection.mayBeCutShort = mayBeCutShort
  }

  turnAway(): void {
    this.#asksToClose = true
  }

  /** Stops listening, and resolves once every request in progress has had its response. */
  async close(): Promise<void> {
    if (this.server.listening) {
      await this.#untilNoneArrives()
      // The HTTP server's own close() would end idle connections whose next request is on its way.
      NetServer.prototype.close.call(this.server)
    }
    this.#asksToClose = true
    const closedAt = performance.now()
    while (this.#accepted.size > 0) {
      await this.#endIdle()
      if (performance.now() - closedAt > lingerMs) this.#endLingering()
      await delay(closingPollMs)
    }
    clearInterval(this.#stallTimer)
  }

  /** Closing a port resets the connections that it has yet to accept, so nobody is sent to make one. */
  async #untilNoneArrives(): Promise<void> {
    this.#asksToClose = false
    const startedAt = performance.now()
    await delay(quietMs)
    for (;;) {
      // Time alone shows nothing: Node accepts one connection a turn, and a turn may be slow.
      const now = performance.now()
      await afterNextPoll()
      const waitedMs = now - startedAt
      const neededMs = waitedMs < maxWaitForQuietMs ? quietMs : 0
      if (now - this.#acceptedAt > neededMs || waitedMs > maxWaitForBacklogMs) return
      if (this.#acceptedAt < now) await delay(quietMs)
    }
  }

  async #endIdle(): Promise<void> {
    const now = performance.now()
    // A request that came while the server was held up has yet to be read.
    await afterNextPoll()
    for (const [socket, { exchange, activeAt }] of this.#all) {
      const idleSince = exchange === undefined ? activeAt : exchange.sentAt
      if (idleSince !== undefined && now - idleSince > lingerMs) socket.destroy()
    }
  }

  #endLingering(): void {
    for (const { exchange, mayBeCutShort } of this.#all.values()) {
      if (mayBeCutShort) exchange?.fail(cutShort)
    }
    // Only TLS handshakes are left.
    if (this.#all.size === 0) for (const socket of this.#accepted) socket.destroy()
  }

  #endStalled(): void {
    for (const [socket, connection] of this.#all) {
      const { exchange } = connection
      if (exchange === undefined) continue
      const isUnread = socket.writableLength > 0
      const position = isUnread ? sentBytes(socket) : socket.bytesRead
      const isStalled = (isUnread || exchange.isReceiving) && position === connection.position
      connection.stalls = isStalled ? connection.stalls + 1 : 0
      connection.position = position
      if (isUnread) {
        // Twice as long, since the system shows a reader's progress only in large steps.
        if (connection.stalls >= 2 * checksPerTimeout)
          socket.destroy(new Error('The client stopped reading.'))
      } else if (connection.stalls >= checksPerTimeout) {
        exchange.fail(tooSlow(this.idleMs))
        socket.destroySoon()
      } else if (exchange.sentAt !== undefined && exchange.raw.complete) {
        connection.activeAt = exchange.sentAt
        connection.exchange = undefined
      }
    }
  }
}
