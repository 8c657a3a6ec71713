import type { SecureContextOptions } from 'node:tls'
import type { Cancel } from '../base/core/clock.js'
import { GrpcListener } from './grpc/listener.js'
import { HttpListener } from './http/listener.js'
import { type ApiContext, grpcPorts, httpPorts } from './routing.js'

export interface Urls {
  readonly inference: string
  readonly management: string
  /** Undefined with `enable_metrics_api=false`. */
  readonly metrics: string | undefined
  /** Each is `HOST:PORT`. It is undefined with `enable_grpc_api=false`, or if its default port was taken. */
  readonly grpcInference: string | undefined
  readonly grpcManagement: string | undefined
}

/** One port, of HTTP or gRPC. */
export interface Listener {
  /** Resolves with the address of each API on it, which has the real port in place of 0. */
  listen(): Promise<Partial<Urls>>
  useCertificate(tls: SecureContextOptions): void
  /** Moves clients that keep their connections to a server that is not about to stop. */
  turnAway(): void
  /** Stops listening, and resolves once each accepted request has had its response. */
  close(): Promise<void>
}

/** Opens and closes all of the server's ports. */
export class Ports {
  readonly #listeners: readonly Listener[]
  readonly #stopFollowing: Cancel | undefined

  constructor(private readonly context: ApiContext) {
    this.#listeners = [
      ...httpPorts(context).map((port) => new HttpListener(port, context)),
      // Last, so that a default gRPC port never takes one that was set for HTTP.
      ...grpcPorts(context).map((port) => new GrpcListener(port, context)),
    ]
    this.#stopFollowing = context.certificate?.follow((next) => {
      for (const listener of this.#listeners) listener.useCertificate(next)
    })
  }

  async listen(): Promise<Urls> {
    const off = { metrics: undefined, grpcInference: undefined, grpcManagement: undefined }
    const urls: Urls = { inference: '', management: '', ...off }
    for (const listener of this.#listeners) Object.assign(urls, await listener.listen())
    return urls
  }

  /** From now on, each response tells its client to close the connection. */
  turnAway(): void {
    for (const listener of this.#listeners) listener.turnAway()
  }

  async close(): Promise<void> {
    this.#stopFollowing?.()
    await Promise.all(this.#listeners.map((listener) => listener.close()))
    // The next server on these ports must find the key file free.
    await this.context.access?.close()
  }
}
