import { isSameAddress, isSecure } from '../base/config/address.js'
import type { Cancel } from '../base/core/clock.js'
import type { AccessLog } from '../base/core/metrics.js'
import type { RequestMemory } from '../base/core/request-memory.js'
import type { Access } from './access/access.js'
import type { Certificate } from './access/certificate.js'
import { GrpcPorts, type GrpcUrls } from './grpc/grpc-ports.js'
import { createCors } from './http/cors.js'
import { openGate } from './http/gate.js'
import { Listener } from './http/listener.js'
import { RefusalPacer } from './http/refusal-pacer.js'
import { documentRoute } from './openapi/document-route.js'
import { type Api, apisOf, gatedRoutes, gateFor, type RoutingOptions } from './routing.js'
import { descriptionRoutes } from './torchserve/description-routes.js'

export interface PortsOptions extends RoutingOptions {
  /** Undefined if no port uses TLS. */
  readonly certificate: Certificate | undefined
  readonly memory: { readonly requests: RequestMemory }
  readonly metrics: RoutingOptions['metrics'] & {
    readonly accessLog: AccessLog | undefined
    countResponse(status: number): void
  }
}

export interface Urls extends GrpcUrls {
  readonly inference: string
  readonly management: string
  /** Undefined with `enable_metrics_api=false`. */
  readonly metrics: string | undefined
}

/** The HTTP and gRPC APIs on their ports. APIs with the same address share a listener. */
export class Ports {
  readonly #listeners: { readonly listener: Listener; readonly apis: readonly Api[] }[]
  readonly #grpc: GrpcPorts
  /** Of both protocols. */
  readonly #all: readonly Pick<Listener, 'useCertificate' | 'turnAway' | 'close'>[]
  readonly #access: Access | undefined
  readonly #stopFollowing: Cancel | undefined

  constructor(options: PortsOptions) {
    const { config, logger, certificate, metrics } = options
    this.#access = options.access
    const all = apisOf(options)
    this.#listeners = all.flatMap((api) => {
      const apis = all.filter((other) => other === api || isSameAddress(other.address, api.address))
      if (apis[0] !== api) return []
      const names = apis.map(({ name }) => name)
      const own = [
        ...descriptionRoutes(names, config.enable_metrics_api),
        documentRoute(names, () => routes),
      ]
      const routes: ReturnType<typeof gatedRoutes> = gatedRoutes(
        [...apis, { ...api, routes: own }],
        options,
      )
      const listener = new Listener({
        address: api.address,
        addressKey: `${api.name}_address`,
        tls: isSecure(api.address) ? certificate?.current : undefined,
        routes,
        // As in TorchServe, a client with no key does not learn which paths exist.
        fallbackGate: api.name === 'metrics' ? openGate : gateFor(api, options),
        cors: createCors(config),
        memory: options.memory.requests,
        maxRequestBytes: config.max_request_size,
        refusals: new RefusalPacer(),
        idleMs: config.client_idle_timeout * 1000,
        logger,
        logsAccess: config.access_log,
        accessLog: metrics.accessLog,
        countResponse: (status) => metrics.countResponse(status),
      })
      return [{ listener, apis }]
    })
    this.#grpc = new GrpcPorts(options)
    this.#all = [...this.#listeners, ...this.#grpc.listeners].map(({ listener }) => listener)
    this.#stopFollowing = certificate?.follow((next) => {
      for (const listener of this.#all) listener.useCertificate(next)
    })
  }

  async listen(): Promise<Urls> {
    const urls: Partial<Record<Api['name'], string>> = {}
    for (const { listener, apis } of this.#listeners) {
      const url = await listener.listen()
      for (const { name } of apis) urls[name] = url
    }
    return {
      inference: urls.inference ?? '',
      management: urls.management ?? '',
      metrics: urls.metrics,
      // Last, so that a default gRPC port never takes one that was set for HTTP.
      ...(await this.#grpc.listen()),
    }
  }

  /** From now on, each answer tells its client to close the connection. */
  turnAway(): void {
    for (const listener of this.#all) listener.turnAway()
  }

  async close(): Promise<void> {
    this.#stopFollowing?.()
    await Promise.all(this.#all.map((listener) => listener.close()))
    // The next server on these ports must find the key file free.
    await this.#access?.close()
  }
}
