import { randomUUID } from 'node:crypto'
import type { IncomingMessage } from 'node:http'
import type { Socket } from 'node:net'
import Fastify, { type FastifyInstance } from 'fastify'
import { type Address, formatAddress } from '../../config/address.js'
import {
  type Failure,
  messageOf,
  ServeError,
  systemCodeOf,
  wrongMethod,
} from '../../core/errors.js'
import type { Access, KeyName } from '../../service/access.js'
import { toErrorBody } from './error-body.js'
import { Exchange, type ExchangeOptions } from './exchange.js'

export const methods = ['GET', 'HEAD', 'POST', 'PUT', 'PATCH', 'DELETE'] as const

export interface Route {
  readonly methods: readonly (typeof methods)[number][]
  readonly paths: readonly string[]
  /** The key that a caller needs while tokens are on. */
  readonly key: KeyName | 'none'
  handle(exchange: Exchange): unknown
}

export interface ListenerOptions extends Omit<ExchangeOptions, 'isClosing'> {
  readonly address: Address
  /** The config key of the address, for messages. */
  readonly addressKey: string
  readonly routes: readonly Route[]
  /** Undefined while tokens are off. */
  readonly access: Access | undefined
  /** For paths that no route has. */
  readonly fallbackKey: Route['key']
}

/** For a caller to send its request. The wait for the answer has no limit here. */
const uploadLimitMs = 300_000
/** TCP probes keep a balancer from forgetting a connection that is waiting for a long answer. */
const probeAfterMs = 30_000
const idleSweepMs = 50

const unknownPath: Failure = {
  code: 'ROUTE_NOT_FOUND',
  message: 'Requested resource is not found, please refer to API document.',
}
const invalidHttp: Failure = { code: 'BAD_REQUEST', message: 'Invalid HTTP message.' }

/** One port and its routes. */
export class Listener {
  readonly #options: ListenerOptions
  readonly #fastify: FastifyInstance
  /** Connections that have yet to send a request. Node does not count them as idle. */
  readonly #unused = new Set<Socket>()
  #isClosing = false

  constructor(options: ListenerOptions) {
    this.#options = options
    const exchangeOptions = { ...options, isClosing: () => this.#isClosing }
    this.#fastify = Fastify({
      genReqId: requestIdOf,
      requestTimeout: uploadLimitMs,
      http: { keepAlive: true, keepAliveInitialDelay: probeAfterMs },
      return503OnClosing: false,
      exposeHeadRoutes: false,
      routerOptions: { ignoreTrailingSlash: true, maxParamLength: 2048 },
      clientErrorHandler: answerMalformedHttp,
      frameworkErrors: (error, request, reply) =>
        new Exchange(request, reply, exchangeOptions).fail({
          ...invalidHttp,
          detail: error.message,
        }),
    })
    this.#fastify.server.on('connection', (socket) => {
      this.#unused.add(socket)
      socket.once('close', () => this.#unused.delete(socket))
    })
    // Routes read their own bodies: fastify would refuse odd content types and ignore a GET's body.
    for (const method of [...methods, 'OPTIONS']) {
      this.#fastify.addHttpMethod(method, { hasBody: false, overrideExisting: true })
    }
    for (const route of options.routes) {
      for (const url of route.paths) {
        this.#fastify.route({
          method: [...route.methods],
          url,
          handler: (request, reply) =>
            this.#serve(route, new Exchange(request, reply, exchangeOptions)),
        })
      }
    }
    const fallback = {
      key: options.fallbackKey,
      handle: (it: Exchange) => this.#answerUnrouted(it),
    }
    this.#fastify.setNotFoundHandler((request, reply) =>
      this.#serve(fallback, new Exchange(request, reply, exchangeOptions)),
    )
  }

  /** Resolves with the address in use, which differs from the one asked for if its port was 0. */
  async listen(): Promise<string> {
    const { address, addressKey } = this.#options
    try {
      await this.#fastify.listen({ ...address, backlog: 4096 })
    } catch (error) {
      const cause =
        systemCodeOf(error) === 'EADDRINUSE' ? 'Another program is using it' : messageOf(error)
      throw new ServeError(
        'INVALID_CONFIG',
        `Cannot listen on ${formatAddress(address)}`,
        `${cause}. Choose another address, with --set ${addressKey}=http://127.0.0.1:PORT.`,
      )
    }
    const bound = this.#fastify.server.address()
    const port = typeof bound === 'object' ? bound?.port : undefined
    return formatAddress(port === undefined ? address : { ...address, port })
  }

  /** Stops listening, and resolves once the requests under way have been answered. */
  async close(): Promise<void> {
    this.#isClosing = true
    const sweep = setInterval(() => {
      this.#fastify.server.closeIdleConnections()
      for (const socket of this.#unused) socket.destroy()
    }, idleSweepMs)
    await this.#fastify.close().finally(() => clearInterval(sweep))
  }

  #serve({ key, handle }: Pick<Route, 'key' | 'handle'>, exchange: Exchange): void {
    const { access } = this.#options
    this.#unused.delete(exchange.raw.socket)
    if (
      access === undefined ||
      key === 'none' ||
      access.allows(key, exchange.raw.headers.authorization)
    ) {
      exchange.guard(() => handle(exchange))
    } else {
      exchange.fail(invalidKey(key))
    }
  }

  #answerUnrouted(exchange: Exchange): void {
    const [url = ''] = (exchange.raw.url ?? '').split('?')
    const isKnownPath =
      url === '/' || methods.some((method) => this.#fastify.findRoute({ method, url }) !== null)
    exchange.fail(isKnownPath ? wrongMethod : unknownPath)
  }
}

export function invalidKey(key: KeyName): Failure {
  const failed = key === 'API' ? 'Authentication' : 'Authorization'
  return {
    code: 'INVALID_KEY',
    message: `Token ${failed} failed. Token either incorrect, expired, or not provided correctly`,
    detail: `Send "Authorization: Bearer KEY", with the ${key} key from key_file.json.`,
  }
}

function requestIdOf({ headers }: IncomingMessage): string {
  const given = headers['x-request-id']
  return typeof given === 'string' && /^[ -~]{1,256}$/.test(given) ? given : randomUUID()
}

function answerMalformedHttp(error: Error, socket: Socket): void {
  if (!socket.writable || systemCodeOf(error) === 'ECONNRESET') {
    socket.destroy()
    return
  }
  const body = `${JSON.stringify(toErrorBody({ ...invalidHttp, detail: error.message }), null, 2)}\n`
  const head = [
    'HTTP/1.1 400 Bad Request',
    `x-request-id: ${randomUUID()}`,
    'content-type: application/json',
    `content-length: ${Buffer.byteLength(body)}`,
    'connection: close',
  ]
  socket.write(`${head.join('\r\n')}\r\n\r\n${body}`)
  socket.destroySoon()
}
