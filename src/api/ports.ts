import type { Access, KeyName } from '../access/access.js'
import type { Certificate } from '../access/certificate.js'
import { type Address, isSameAddress, isSecure } from '../config/address.js'
import type { ServerConfig } from '../config/server-config.js'
import type { Cancel } from '../core/clock.js'
import type { Target } from '../core/inference.js'
import type { Logger } from '../core/logger.js'
import type { AccessLog } from '../core/observer.js'
import type { Jobs } from '../jobs/jobs.js'
import type { InferenceService } from '../service/inference-service.js'
import type { ManagementService } from '../service/management-service.js'
import type { WorkflowService } from '../service/workflow-service.js'
import { jobRoutes } from './calls/job-routes.js'
import { createPredictor } from './calls/predictor.js'
import { GrpcPorts, type GrpcUrls } from './grpc/grpc-ports.js'
import { BodyReader } from './http/body.js'
import { createCors } from './http/cors.js'
import { browserGate, type Gate, keyGate, openGate } from './http/gate.js'
import { type GatedRoute, Listener } from './http/listener.js'
import { RefusalPacer } from './http/refusal-pacer.js'
import type { Route } from './http/route.js'
import {
  describingOnOptions,
  descriptionRoutes,
  modelDescriptionRoute,
} from './torchserve/description-routes.js'
import { inferenceRoutes } from './torchserve/inference-routes.js'
import { modelReadyRoute, openInferenceRoutes } from './torchserve/kserve-routes.js'
import { managementRoutes } from './torchserve/management-routes.js'
import { type MetricsSource, metricsRoute } from './torchserve/metrics-route.js'
import { tokenRoute } from './torchserve/token-route.js'
import { workflowRoutes } from './torchserve/workflow-routes.js'

export interface PortsOptions {
  readonly config: ServerConfig
  readonly logger: Logger
  /** Undefined while tokens are off. */
  readonly access: Access | undefined
  /** Undefined if no port uses TLS. */
  readonly certificate: Certificate | undefined
  readonly inference: InferenceService
  readonly management: ManagementService
  readonly workflows: WorkflowService
  readonly jobs: Jobs
  readonly metrics: MetricsSource & {
    readonly accessLog: AccessLog | undefined
    countResponse(status: number): void
    countUndelivered(target: Target): void
  }
}

export interface Urls extends GrpcUrls {
  readonly inference: string
  readonly management: string
  /** Undefined with `enable_metrics_api=false`. */
  readonly metrics: string | undefined
}

interface Api {
  readonly name: 'inference' | 'management' | 'metrics'
  readonly address: Address
  readonly routes: readonly Route[]
}

/** The only paths that need no key. */
const openPaths = [
  '/',
  '/api-description',
  '/ping',
  '/v2/health/live',
  '/v2/health/ready',
  '/metrics',
]

/** The HTTP and gRPC APIs on their ports. APIs with the same address share a listener. */
export class Ports {
  readonly #listeners: { readonly listener: Listener; readonly apis: readonly Api[] }[]
  readonly #grpc: GrpcPorts
  readonly #stopFollowing: Cancel | undefined

  constructor(options: PortsOptions) {
    const { config, logger, certificate, metrics } = options
    const all = apisOf(options)
    this.#listeners = all.flatMap((api) => {
      const apis = all.filter((other) => other === api || isSameAddress(other.address, api.address))
      if (apis[0] !== api) return []
      const routes = descriptionRoutes(
        apis.map(({ name }) => name),
        config.enable_metrics_api,
      )
      const listener = new Listener({
        address: api.address,
        addressKey: `${api.name}_address`,
        tls: isSecure(api.address) ? certificate?.current : undefined,
        routes: [...apis, { ...api, routes }].flatMap((each) => gatedRoutes(each, options)),
        // As in TorchServe, a caller with no key does not learn which paths exist.
        fallbackGate: api.name === 'metrics' ? openGate : gateFor(api, undefined, options),
        cors: createCors(config),
        bodies: new BodyReader(config.max_request_size, config.job_queue_bytes),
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
    this.#stopFollowing = certificate?.follow((next) => {
      for (const { listener } of this.#listeners) listener.useCertificate(next)
      this.#grpc.useCertificate(next)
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

  /** From now on, each answer tells its caller to close the connection. */
  turnAway(): void {
    for (const { listener } of this.#listeners) listener.turnAway()
    this.#grpc.turnAway()
  }

  async close(): Promise<void> {
    this.#stopFollowing?.()
    const closing = this.#listeners.map(({ listener }) => listener.close())
    await Promise.all([...closing, this.#grpc.close()])
  }
}

function apisOf(options: PortsOptions): Api[] {
  const { config, logger, access, inference, management, workflows, jobs, metrics } = options
  const countUndelivered = (target: Target): void => metrics.countUndelivered(target)
  const predict = createPredictor({ inference, jobs, logger, countUndelivered })
  const routes: Record<Api['name'], Route[]> = {
    inference: [
      ...inferenceRoutes(inference, describingOnOptions(inference, predict)),
      ...jobRoutes(jobs),
      ...(config.ts_open_inference_protocol ? openInferenceRoutes(inference) : []),
    ],
    management: [
      ...managementRoutes(management),
      modelReadyRoute(management),
      modelDescriptionRoute(inference),
      ...workflowRoutes(workflows),
      ...(access?.renew ? [tokenRoute(access.renew)] : []),
    ],
    metrics: [metricsRoute(metrics)],
  }
  return (['inference', 'management', 'metrics'] as const)
    .filter((name) => name !== 'metrics' || config.enable_metrics_api)
    .map((name) => ({ name, address: config[`${name}_address`], routes: routes[name] }))
}

function gatedRoutes(api: Api, options: PortsOptions): GatedRoute[] {
  return api.routes.flatMap(({ methods, paths, key, handle }) =>
    paths.map((path) => {
      const gate = openPaths.includes(path) ? openGate : gateFor(api, key, options)
      return { methods, path, handle, gate, mayBeCutShort: api.name === 'management' }
    }),
  )
}

function gateFor(api: Api, ownKey: KeyName | undefined, { access, config }: PortsOptions): Gate {
  const key = ownKey ?? (api.name === 'inference' ? 'inference' : 'management')
  if (access !== undefined) return keyGate(access, key)
  return key === 'inference' ? openGate : browserGate(api.address, config)
}
