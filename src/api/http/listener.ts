import { createServer, type RequestListener, type Server } from 'node:http'
import { createServer as createSecureServer, Server as SecureServer } from 'node:https'
import type { SecureContextOptions } from 'node:tls'
import Fastify, { type FastifyInstance, type FastifyReply, type FastifyRequest } from 'fastify'
import { type Address, formatAddress } from '../../base/config/address.js'
import {
  messageOf,
  ServeError,
  systemCodeOf,
  unknownPath,
  wrongMethod,
} from '../../base/core/errors.js'
import { greetOrRemove } from '../../base/system/unix-socket.js'
import { answerClientError, invalidHttp, uploadLimitMs } from './client-error.js'
import { Connections } from './connections.js'
import { isPreflight } from './cors.js'
import { Exchange, type ExchangeOptions } from './exchange.js'
import type { Gate } from './gate.js'
import { requestIdFrom } from './headers.js'
import { listenOn, probeAfterMs } from './listen.js'
import { methods, type Route } from './route.js'

/** A route at one of its paths, with the check that its clients must pass. */
export interface GatedRoute extends Pick<Route, 'methods' | 'errorForm' | 'handle'> {
  readonly path: string
  readonly gate: Gate
  /** A shutdown does not wait for it, since a load can take minutes and would be thrown away. */
  readonly mayBeCutShort: boolean
}

export interface ListenerOptions extends Omit<ExchangeOptions, 'isLast'> {
  readonly address: Address
  /** The config key of the address, for messages. */
  readonly addressKey: string
  /** Undefined for plain HTTP. */
  readonly tls: SecureContextOptions | undefined
  readonly routes: readonly GatedRoute[]
  /** For paths that no route has. */
  readonly fallbackGate: Gate
  /** How long a client may stall while it sends or reads. */
  readonly idleMs: number
}

/** Longer than the 60 s of the usual balancers, so that they are the ones to close an idle connection. */
const keepAliveMs = 72_000

/** One port and its routes. */
export class Listener {
  readonly #exchangeOptions: ExchangeOptions
  readonly #fastify: FastifyInstance
  readonly #connections: Connections

  constructor(private readonly options: ListenerOptions) {
    const { logger, countResponse } = options
    const idleMs = Math.ceil(Math.min(options.idleMs, uploadLimitMs))
    this.#exchangeOptions = { ...options, isLast: (it) => this.#connections.isLast(it) }
    this.#fastify = Fastify({
      serverFactory: (handler) => createHttpServer(handler, options.tls, idleMs),
      genReqId: ({ headers }) => requestIdFrom(headers['x-request-id']),
      // Unless it is given compilers, fastify loads its own, which is a tenth of the start.
      schemaController: {
        compilersFactory: { buildValidator: noSchemas, buildSerializer: noSchemas },
      },
      return503OnClosing: false,
      exposeHeadRoutes: false,
      routerOptions: { ignoreTrailingSlash: true, maxParamLength: 2048 },
      clientErrorHandler: (error, socket) =>
        answerClientError(error, socket, idleMs, countResponse),
      // The message would repeat the URL, whose query can hold a secret.
      frameworkErrors: (_, request, reply) =>
        this.#begin(request, reply).fail({
          ...invalidHttp,
          detail: 'Its path is not a valid URL.',
        }),
    })
    this.#connections = new Connections(this.#fastify.server, idleMs)
    this.#fastify.addHook('onRoute', ({ method, url }) =>
      logger.debug({ route: url, methods: method, on: options.addressKey }, 'Added a route.'),
    )
    // Routes read their own bodies: fastify would refuse odd content types and ignore a GET's body.
    for (const method of methods) {
      this.#fastify.addHttpMethod(method, { hasBody: false, overrideExisting: true })
    }
    for (const route of options.routes) {
      this.#fastify.route({
        method: [...route.methods],
        url: route.path,
        handler: (request, reply) =>
          this.#serve(route, this.#begin(request, reply, route.mayBeCutShort)),
      })
    }
    this.#fastify.setNotFoundHandler((request, reply) =>
      this.#answerUnrouted(this.#begin(request, reply)),
    )
  }

  /** Resolves with the address in use, which differs from the one asked for if its port was 0. */
  async listen(): Promise<string> {
    const { address, addressKey, logger } = this.options
    const { server } = this.#fastify
    await this.#fastify.ready()
    try {
      if ('path' in address) await greetOrRemove(address.path)
      await listenOn(server, address, logger)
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
    return formatAddress(port === undefined ? address : { ...address, port })
  }

  useCertificate(tls: SecureContextOptions): void {
    const { server } = this.#fastify
    if (server instanceof SecureServer) server.setSecureContext(tls)
  }

  turnAway(): void {
    this.#connections.turnAway()
  }

  /** Stops listening, and resolves once the requests under way have been answered. */
  async close(): Promise<void> {
    await this.#connections.close()
    await this.#fastify.close()
    // This stops the timer with which it watched for slow requests.
    this.#fastify.server.close()
  }

  #begin(request: FastifyRequest, reply: FastifyReply, mayBeCutShort = false): Exchange {
    const exchange = new Exchange(request, reply, this.#exchangeOptions)
    this.#connections.began(exchange, mayBeCutShort)
    return exchange
  }

  /** A browser sends no token with a preflight. The answer is the same for every path. */
  #answerIfPreflight(exchange: Exchange): boolean {
    if (this.options.cors === undefined || !isPreflight(exchange.raw)) return false
    exchange.send(200, { contentType: 'text/plain', data: '' })
    return true
  }

  #serve({ gate, errorForm, handle }: GatedRoute, exchange: Exchange): void {
    exchange.errorForm = errorForm
    if (this.#answerIfPreflight(exchange)) return
    const refusal = gate(exchange.raw.headers, exchange.raw.method)
    if (refusal === undefined) exchange.guard(() => handle(exchange))
    else exchange.fail(refusal)
  }

  #answerUnrouted(exchange: Exchange): void {
    if (this.#answerIfPreflight(exchange)) return
    const { headers, method: asked, url: whole = '' } = exchange.raw
    const [url = ''] = whole.split('?')
    const isKnownPath = methods.some((method) => this.#fastify.findRoute({ method, url }) !== null)
    const refusal = url === '/' ? undefined : this.options.fallbackGate(headers, asked)
    exchange.fail(refusal ?? (isKnownPath ? wrongMethod : unknownPath))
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
    keepAliveInitialDelay: probeAfterMs,
    keepAliveTimeout: keepAliveMs,
    headersTimeout: idleMs,
    requestTimeout: uploadLimitMs,
    connectionsCheckingInterval: Math.ceil(idleMs / 4),
  }
  if (tls === undefined) return createServer(options, handler)
  return createSecureServer({ ...options, ...tls, handshakeTimeout: idleMs }, handler)
}
