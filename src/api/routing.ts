// Which routes each API has, and who may call them.

import { type Address, isLoopback, isSameAddress } from '../base/config/address.js'
import type { ServerConfig } from '../base/config/server-config.js'
import type { Target } from '../base/core/inference.js'
import type { Logger } from '../base/core/logger.js'
import type { Stats } from '../base/core/stats.js'
import type { Deployments } from '../control/deploy/deployments.js'
import type { ManagementService } from '../control/management-service.js'
import type { TrafficService } from '../control/traffic-service.js'
import type { InferenceService } from '../serving/inference-service.js'
import type { Jobs } from '../serving/jobs/jobs.js'
import type { Access, KeyName } from './access/access.js'
import { sequenceScope } from './access/sequence-scope.js'
import { deploymentRoutes } from './admin/deployment-routes.js'
import { jobListRoutes } from './admin/job-list-routes.js'
import { statsRoute } from './admin/stats-route.js'
import { feedbackRoute, trafficRoutes } from './admin/traffic-routes.js'
import { jobRoutes } from './calls/job-routes.js'
import { createPredictor } from './calls/predictor.js'
import { consoleFileRoutes } from './console/file-routes.js'
import { predictionRoutes } from './console/prediction-routes.js'
import { browserGate, type Gate, keyGate, openGate, refusingIdempotencyKeys } from './http/gate.js'
import type { GatedRoute } from './http/listener.js'
import type { Route } from './http/route.js'
import { OpenInferenceCalls, type OpenInferenceOptions } from './open-inference/calls.js'
import { repositoryRoutes } from './open-inference/repository-routes.js'
import { openInferenceRoutes } from './open-inference/routes.js'
import { kserveV1Route } from './open-inference/v1-route.js'
import { completionRoutes } from './openai/completions.js'
import { embeddingsRoute } from './openai/embeddings.js'
import { modelRoutes } from './openai/models.js'
import { rerankRoute } from './openai/rerank.js'
import type { ListedRoute } from './openapi/port-document.js'
import { invocationRoutes } from './sagemaker/invocations.js'
import { multiModelRoutes } from './sagemaker/multi-model.js'
import { describingOnOptions, modelDescriptionRoute } from './torchserve/description-routes.js'
import { inferenceRoutes } from './torchserve/inference-routes.js'
import { managementRoutes } from './torchserve/management-routes.js'
import { type MetricsSource, metricsRoute } from './torchserve/metrics-route.js'
import { tokenRoute } from './torchserve/token-route.js'
import { workflowRoutes } from './torchserve/workflow-routes.js'

export interface RoutingOptions extends OpenInferenceOptions {
  readonly config: ServerConfig
  readonly logger: Logger
  /** Undefined while tokens are off. */
  readonly access: Access | undefined
  readonly inference: InferenceService
  readonly management: ManagementService
  readonly traffic: TrafficService
  readonly deployments: Deployments
  readonly jobs: Jobs
  readonly metrics: MetricsSource &
    OpenInferenceOptions['metrics'] & { stats(): Stats; countUndelivered(target: Target): void }
}

export interface Api {
  readonly name: 'inference' | 'management' | 'metrics'
  readonly address: Address
  readonly routes: readonly Route[]
}

/** With the metrics, the only paths that need no key. */
const openPaths = [
  '/',
  '/api-description',
  '/openapi.json',
  '/ping',
  '/v2/health/live',
  '/v2/health/ready',
  ...consoleFileRoutes.flatMap(({ paths }) => paths),
]
/** SageMaker checks clients itself, and passes no token on. */
const sageMakerPaths = ['/invocations', '/execution-parameters']
const multiModelPaths = ['/models', '/models/:model', '/models/:model/invoke']

export function apisOf(options: RoutingOptions): Api[] {
  const { config, access, inference, management, metrics } = options
  const calls = new OpenInferenceCalls(options)
  const inferring = inferenceApi(options, calls)
  const routes: Record<Api['name'], Route[]> = {
    inference: inferring,
    management: [
      ...managementRoutes(management),
      ...trafficRoutes(options.traffic),
      ...deploymentRoutes(options.deployments),
      ...jobListRoutes(options.jobs),
      statsRoute(metrics),
      ...consoleFileRoutes,
      ...predictionRoutes(inferring),
      modelDescriptionRoute(inference),
      ...workflowRoutes(management),
      ...repositoryRoutes(calls),
      ...(access?.renew ? [tokenRoute(access.renew)] : []),
    ],
    metrics: [metricsRoute(metrics)],
  }
  return (['inference', 'management', 'metrics'] as const)
    .filter((name) => name !== 'metrics' || config.enable_metrics_api)
    .map((name) => ({ name, address: config[`${name}_address`], routes: routes[name] }))
}

function inferenceApi(options: RoutingOptions, calls: OpenInferenceCalls): Route[] {
  const { config, logger, access, catalog, inference, management, jobs, metrics } = options
  const countUndelivered = (target: Target): void => metrics.countUndelivered(target)
  const scopeSequence = sequenceScope(access, config.ts_header_key_sequence_id)
  const predict = describingOnOptions(
    inference,
    createPredictor({ access, scopeSequence, inference, jobs, logger, countUndelivered }),
  )
  const { inference_address: address, max_request_size: maxRequestBytes } = config
  const isPublic =
    access === undefined &&
    !isLoopback(address) &&
    !isSameAddress(address, config.management_address)
  const posesAsTorchServe = config.ts_open_inference_protocol
  return [
    ...inferenceRoutes(inference, catalog, predict),
    ...jobRoutes(jobs),
    feedbackRoute(options.traffic),
    ...openInferenceRoutes({ calls, inference, predict, maxRequestBytes, posesAsTorchServe }),
    ...repositoryRoutes(calls, { isPublic }),
    kserveV1Route(catalog, predict),
    ...modelRoutes(catalog),
    ...completionRoutes(catalog, predict),
    embeddingsRoute(catalog, predict),
    rerankRoute(catalog, predict),
    ...invocationRoutes({ catalog, predict, settings: config.invocations, maxRequestBytes }),
    ...(isMultiModel(config) ? multiModelRoutes(management, options.repository) : []),
  ]
}

function isMultiModel({ sagemaker, sagemaker_multi_model }: ServerConfig): boolean {
  return sagemaker && sagemaker_multi_model
}

/** For the APIs that share a port. Where two have the same route, the earlier one answers. */
export function gatedRoutes(
  apis: readonly Api[],
  options: RoutingOptions,
): (GatedRoute & ListedRoute)[] {
  const taken = new Set<string>()
  const isNew = (call: string): boolean => taken.size < taken.add(call).size
  return apis.flatMap((api) =>
    api.routes.flatMap(({ methods: all, paths, key = keyOf(api), ...rest }) =>
      paths.flatMap((path) => {
        const methods = all.filter((method) => isNew(`${method} ${path}`))
        const isOpen = openPaths.includes(path)
        const needsNoKey =
          isOpen || api.name === 'metrics' || isOpenToSageMaker(api, path, options.config)
        const access = needsNoKey ? undefined : options.access
        const admit = isOpen ? openGate : gateFor(api, { ...options, access }, key)
        const gate = isOpen || canBeJob(rest) ? admit : refusingIdempotencyKeys(admit)
        const mayBeCutShort = key !== 'inference'
        const needed = access === undefined ? undefined : key
        return methods.length === 0
          ? []
          : { ...rest, methods, path, gate, key: needed, mayBeCutShort }
      }),
    ),
  )
}

function canBeJob({ about }: Pick<Route, 'about'>): boolean {
  return typeof about === 'object' && about.headers?.['Idempotency-Key'] !== undefined
}

function isOpenToSageMaker({ name }: Api, path: string, config: ServerConfig): boolean {
  if (name !== 'inference' || !config.sagemaker) return false
  return sageMakerPaths.includes(path) || (isMultiModel(config) && multiModelPaths.includes(path))
}

function keyOf({ name }: Api): KeyName {
  return name === 'inference' ? 'inference' : 'management'
}

export function gateFor(api: Api, { access, config }: RoutingOptions, key = keyOf(api)): Gate {
  if (access !== undefined) return keyGate(access, key)
  const manages = api.name === 'inference' && key !== 'inference'
  return browserGate(api.address, config, manages ? 'management' : api.name)
}
