import { type AddressInfo, createServer, type Server, type Socket } from 'node:net'
import { setTimeout as delay } from 'node:timers/promises'
import {
  createServer as createTlsServer,
  type SecureContextOptions,
  type Server as TlsServer,
} from 'node:tls'
import { messageOf } from '../../base/core/errors.js'
import { listenOn, probeAfterMs } from '../http/listen.js'
import type { Engine, EngineOptions } from './engine.js'

export interface GrpcListenerOptions extends EngineOptions {
  readonly host: string
  readonly port: number
  /** Undefined for plain text. */
  readonly tls: SecureContextOptions | undefined
  /** How long a client may stay silent after it connects, or leave an answer unread at shutdown. */
  readonly idleMs: number
}

const closingLookMs = 25
/** For a call that is about to end by itself, and for a client to close its side. */
const lingerMs = 1000

/** One gRPC port. It is a plain socket until the first client comes. */
export class GrpcListener {
  readonly #server: Server
  readonly #tls: TlsServer | undefined
  readonly #sockets = new Set<Socket>()
  #loading: Promise<void> | undefined
  #engine: Engine | undefined
  #isClosing = false

  constructor(private readonly options: GrpcListenerOptions) {
    const { tls, idleMs } = options
    this.#server = createServer(
      { pauseOnConnect: true, noDelay: true, keepAlive: true, keepAliveInitialDelay: probeAfterMs },
      (socket) => void this.#accept(socket),
    )
    this.#tls =
      tls &&
      createTlsServer({ ...tls, ALPNProtocols: ['h2'], handshakeTimeout: idleMs }, (socket) =>
        this.#serve(socket),
      ).on('tlsClientError', (_, socket) => socket.destroy())
  }

  /** Resolves with the port in use. Rejects with the system's error. */
  async listen(): Promise<number> {
    const { host, port, logger } = this.options
    await listenOn(this.#server, { host, port }, logger)
    return (this.#server.address() as AddressInfo).port
  }

  useCertificate(tls: SecureContextOptions): void {
    this.#tls?.setSecureContext(tls)
  }

  turnAway(): void {
    this.#engine?.turnAway()
  }

  /** Stops listening, and resolves once the accepted requests have been answered. */
  async close(): Promise<void> {
    this.#isClosing = true
    this.#server.close()
    await this.#loading?.catch(() => {})
    if (this.#engine !== undefined) await this.#drain(this.#engine)
    for (const socket of this.#sockets) socket.destroy()
    this.#engine?.close()
  }

  async #drain(engine: Engine): Promise<void> {
    engine.turnAway()
    await waitUntil(() => engine.calls.size === 0, lingerMs)
    for (const call of engine.calls) call.stop()
    const isAnswered = (): boolean => ![...engine.calls].some((call) => call.isWorking)
    await waitUntil(isAnswered, Number.POSITIVE_INFINITY)
    await waitUntil(() => engine.calls.size === 0, this.options.idleMs)
    // Closing first could reset a connection whose last answer is still on its way.
    await waitUntil(() => this.#sockets.size === 0, lingerMs)
  }

  async #accept(socket: Socket): Promise<void> {
    this.#sockets.add(socket)
    socket.on('error', () => {}).once('close', () => this.#sockets.delete(socket))
    try {
      this.#loading ??= import('./engine.js').then(({ Engine }) => {
        this.#engine = new Engine(this.options)
      })
      await this.#loading
      if (this.#tls === undefined) this.#serve(socket)
      else this.#tls.emit('connection', socket)
    } catch (error) {
      this.options.logger.error(`Cannot serve a gRPC connection: ${messageOf(error)}`)
      socket.destroy()
    }
  }

  #serve(socket: Socket): void {
    if (this.#isClosing || socket.destroyed) {
      socket.destroy()
      return
    }
    const timer = setTimeout(() => socket.bytesRead > 0 || socket.destroy(), this.options.idleMs)
    socket.on('error', () => {}).once('close', () => clearTimeout(timer))
    this.#engine?.accept(socket)
  }
}

async function waitUntil(isMet: () => boolean, limitMs: number): Promise<void> {
  const startedAt = performance.now()
  while (!isMet() && performance.now() - startedAt < limitMs) await delay(closingLookMs)
}
