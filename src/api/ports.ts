import { type Address, isSameAddress } from '../config/address.js'
import type { ServerConfig } from '../config/server-config.js'
import type { Target } from '../core/inference.js'
import type { Logger } from '../core/logger.js'
import type { Jobs } from '../jobs/jobs.js'
import type { Access } from '../service/access.js'
import type { InferenceService } from '../service/inference-service.js'
import type { ManagementService } from '../service/management-service.js'
import type { WorkflowService } from '../service/workflow-service.js'
import { jobRoutes } from './calls/job-routes.js'
import { createPredictor } from './calls/predictor.js'
import { Listener, type Route } from './http/listener.js'
import { inferenceRoutes } from './torchserve/inference-routes.js'
import { managementRoutes } from './torchserve/management-routes.js'
import { type MetricsSource, metricsRoute } from './torchserve/metrics-route.js'
import { tokenRoute } from './torchserve/token-route.js'
import { workflowRoutes } from './torchserve/workflow-routes.js'

export interface PortsOptions {
  readonly config: ServerConfig
  readonly logger: Logger
  readonly access: Access | undefined
  readonly inference: InferenceService
  readonly management: ManagementService
  readonly workflows: WorkflowService
  readonly jobs: Jobs
  readonly metrics: MetricsSource & {
    countResponse(status: number): void
    countUndelivered(target: Target): void
  }
}

export interface Urls {
  readonly inference: string
  readonly management: string
  /** Undefined with `enable_metrics_api=false`. */
  readonly metrics: string | undefined
}

interface Api {
  readonly name: keyof Urls
  readonly address: Address
  readonly routes: readonly Route[]
}

/** The three APIs on their ports. APIs with the same address share a listener. */
export class Ports {
  readonly #listeners: { readonly listener: Listener; readonly apis: readonly Api[] }[]

  constructor(options: PortsOptions) {
    const { config, logger, access, inference, management, workflows, jobs, metrics } = options
    const countUndelivered = (target: Target): void => metrics.countUndelivered(target)
    const predict = createPredictor({ inference, jobs, logger, countUndelivered })
    const all: Api[] = [
      {
        name: 'inference',
        address: config.inference_address,
        routes: [...inferenceRoutes(inference, predict), ...jobRoutes(jobs)],
      },
      {
        name: 'management',
        address: config.management_address,
        routes: [
          ...managementRoutes(management),
          ...workflowRoutes(workflows),
          ...(access ? [tokenRoute(access)] : []),
        ],
      },
    ]
    if (config.enable_metrics_api) {
      all.push({
        name: 'metrics',
        address: config.metrics_address,
        routes: [metricsRoute(metrics)],
      })
    }
    this.#listeners = all.flatMap((api) => {
      const apis = all.filter((other) => other === api || isSameAddress(other.address, api.address))
      if (apis[0] !== api) return []
      const listener = new Listener({
        address: api.address,
        addressKey: `${api.name}_address`,
        routes: apis.flatMap(({ routes }) => routes),
        fallbackKey: api.name === 'metrics' ? 'none' : api.name,
        access,
        logger,
        logsAccess: config.access_log,
        maxRequestBytes: config.max_request_size,
        countResponse: (status) => metrics.countResponse(status),
      })
      return [{ listener, apis }]
    })
  }

  async listen(): Promise<Urls> {
    const urls: Partial<Record<keyof Urls, string>> = {}
    for (const { listener, apis } of this.#listeners) {
      const url = await listener.listen()
      for (const { name } of apis) urls[name] = url
    }
    return {
      inference: urls.inference ?? '',
      management: urls.management ?? '',
      metrics: urls.metrics,
    }
  }

  async close(): Promise<void> {
    await Promise.all(this.#listeners.map(({ listener }) => listener.close()))
  }
}
