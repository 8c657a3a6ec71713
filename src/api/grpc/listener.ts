// One gRPC port. It is a plain socket until the first client comes, and only then loads the library.

import { type AddressInfo, createServer, type Server, type Socket } from 'node:net'
import { setTimeout as delay } from 'node:timers/promises'
import {
  createServer as createTlsServer,
  type SecureContextOptions,
  type Server as TlsServer,
} from 'node:tls'
import { messageOf, ServeError, systemCodeOf } from '../../base/core/errors.js'
import type { PortKeyName } from '../access/keys.js'
import { idleMsOf, keepAliveProbeMs, listenOn } from '../http/sockets.js'
import type { Listener } from '../ports.js'
import type { ApiContext } from '../routing.js'
import type { GrpcServer } from './server.js'
import type { MountedMethod } from './service.js'

export interface GrpcPort {
  readonly apis: readonly [PortKeyName, ...PortKeyName[]]
  readonly host: string
  readonly port: number
  readonly methods: readonly MountedMethod[]
}

const urlNames = { inference: 'grpcInference', management: 'grpcManagement' }
const closingPollMs = 25
/** For a call that is about to end by itself, and for a client to close its side. */
const lingerMs = 1000

export class GrpcListener implements Listener {
  readonly #server: Server
  readonly #tls: TlsServer | undefined
  readonly #sockets = new Set<Socket>()
  /** How long a client may stay silent after it connects, or leave a response unread at shutdown. */
  readonly #idleMs: number
  #loading: Promise<void> | undefined
  #grpc: GrpcServer | undefined
  #isClosing = false

  constructor(
    private readonly port: GrpcPort,
    private readonly context: ApiContext,
  ) {
    const tls = context.config.enable_grpc_ssl ? context.certificate?.current : undefined
    this.#idleMs = idleMsOf(context.config)
    this.#server = createServer(
      {
        pauseOnConnect: true,
        noDelay: true,
        keepAlive: true,
        keepAliveInitialDelay: keepAliveProbeMs,
      },
      (socket) => void this.#accept(socket),
    )
    this.#tls =
      tls &&
      createTlsServer({ ...tls, ALPNProtocols: ['h2'], handshakeTimeout: this.#idleMs }, (socket) =>
        this.#serve(socket),
      ).on('tlsClientError', (_, socket) => socket.destroy())
  }

  async listen(): Promise<Record<string, string>> {
    const { apis, host, port } = this.port
    try {
      await listenOn(this.#server, { host, port }, this.context.logger)
    } catch (error) {
      for (const api of apis) this.#doWithout(api, error)
      return {}
    }
    const url = formatTarget(host, (this.#server.address() as AddressInfo).port)
    return Object.fromEntries(apis.map((api) => [urlNames[api], url]))
  }

  useCertificate(tls: SecureContextOptions): void {
    this.#tls?.setSecureContext(tls)
  }

  turnAway(): void {
    this.#grpc?.turnAway()
  }

  async close(): Promise<void> {
    this.#isClosing = true
    this.#server.close()
    await this.#loading?.catch(() => {})
    if (this.#grpc !== undefined) await this.#drain(this.#grpc)
    for (const socket of this.#sockets) socket.destroy()
    this.#grpc?.close()
  }

  /** Throws if the operator chose the address. Most never use gRPC, and should not be stopped by it. */
  #doWithout(api: PortKeyName, error: unknown): void {
    const { config, logger } = this.context
    const [addressKey, portKey] = [`grpc_${api}_address`, `grpc_${api}_port`]
    const problem = `Cannot listen on ${formatTarget(this.port.host, this.port.port)} for gRPC ${api}`
    const detail =
      systemCodeOf(error) === 'EADDRINUSE'
        ? `Another program is using it. Choose another port, with --set ${portKey}=PORT.`
        : `${messageOf(error)}. Check ${portKey} and ${addressKey}, which is a host with no port.`
    const isChosen = config.entries.some(
      ({ key, origin }) => (key === addressKey || key === portKey) && origin !== 'default',
    )
    if (isChosen) throw new ServeError('INVALID_CONFIG', problem, detail)
    logger.warn(`${problem}, so that API is off. ${detail}`)
  }

  async #drain(grpc: GrpcServer): Promise<void> {
    grpc.turnAway()
    await waitUntil(() => grpc.calls.size === 0, lingerMs)
    for (const call of grpc.calls) call.stop()
    const isIdle = (): boolean => ![...grpc.calls].some((call) => call.isWorking)
    await waitUntil(isIdle, Number.POSITIVE_INFINITY)
    await waitUntil(() => grpc.calls.size === 0, this.#idleMs)
    // Closing first could reset a connection whose last response is still on its way.
    await waitUntil(() => this.#sockets.size === 0, lingerMs)
  }

  async #accept(socket: Socket): Promise<void> {
    this.#sockets.add(socket)
    socket.on('error', () => {}).once('close', () => this.#sockets.delete(socket))
    try {
      this.#loading ??= import('./server.js').then(({ GrpcServer }) => {
        this.#grpc = new GrpcServer(this.port, this.context)
      })
      await this.#loading
      if (this.#tls === undefined) this.#serve(socket)
      else this.#tls.emit('connection', socket)
    } catch (error) {
      this.context.logger.error(`Cannot serve a gRPC connection: ${messageOf(error)}`)
      socket.destroy()
    }
  }

  #serve(socket: Socket): void {
    if (this.#isClosing || socket.destroyed) {
      socket.destroy()
      return
    }
    const timer = setTimeout(() => socket.bytesRead > 0 || socket.destroy(), this.#idleMs)
    socket.on('error', () => {}).once('close', () => clearTimeout(timer))
    this.#grpc?.accept(socket)
  }
}

function formatTarget(host: string, port: number): string {
  return `${host.includes(':') ? `[${host}]` : host}:${port}`
}

async function waitUntil(isMet: () => boolean, limitMs: number): Promise<void> {
  const startedAt = performance.now()
  while (!isMet() && performance.now() - startedAt < limitMs) await delay(closingPollMs)
}
