// Which routes and gRPC services each port has, and who may call them. A new protocol is added here.

import { type Address, isLoopback, isSameAddress } from '../base/config/address.js'
import type { ServerConfig } from '../base/config/server-config.js'
import type { Logger } from '../base/core/logger.js'
import type { RequestMemory } from '../base/core/request-memory.js'
import type { Metrics } from '../base/telemetry/metrics.js'
import type { Deployments } from '../control/deploy/deployments.js'
import type { ManagementService } from '../control/management-service.js'
import type { RepositoryService } from '../control/repository-service.js'
import type { TrafficService } from '../control/traffic-service.js'
import type { Catalog } from '../serving/catalog.js'
import type { InferenceService } from '../serving/inference-service.js'
import type { Jobs } from '../serving/jobs/jobs.js'
import type { Certificate } from './access/certificate.js'
import type { Access, KeyName, PortKeyName } from './access/keys.js'
import {
  allowAll,
  browserCheck,
  keyCheck,
  type RequestCheck,
  rejectingIdempotencyKeys,
} from './access/request-checks.js'
import { deploymentRoutes } from './admin/deployment-routes.js'
import { feedbackRoute, trafficRoutes } from './admin/traffic-routes.js'
import { consoleFileRoutes, consolePredictionRoutes, statsRoute } from './console/routes.js'
import type { GrpcPort } from './grpc/listener.js'
import type { Service } from './grpc/service.js'
import type { HttpPort } from './http/listener.js'
import type { MountedRoute, Route } from './http/route.js'
import { hubPredictions, huggingFaceRoutes } from './hugging-face/routes.js'
import { jobListRoutes, jobRoutes } from './jobs.js'
import { openInferenceServices, probePaths } from './open-inference/grpc-services.js'
import { kserveV1Route } from './open-inference/kserve-v1.js'
import { openInferenceRoutes, repositoryRoutes } from './open-inference/routes.js'
import { completionRoutes } from './openai/completions.js'
import { embeddingsRoute } from './openai/embeddings.js'
import { modelListRoutes } from './openai/models.js'
import { rerankRoute } from './openai/rerank.js'
import { transcriptionsRoute } from './openai/transcriptions.js'
import { openApiRoute } from './openapi/document.js'
import { predictionRoutes } from './predictions.js'
import { invocationRoutes } from './sagemaker/invocations.js'
import { multiModelRoutes } from './sagemaker/multi-model.js'
import { descriptionRoutes, modelDescriptionRoute } from './torchserve/api-description.js'
import { inferenceService, pingPath } from './torchserve/grpc-inference.js'
import { managementService } from './torchserve/grpc-management.js'
import { modelRoutes } from './torchserve/model-routes.js'
import { metricsRoute, pingRoute, tokenRoutes } from './torchserve/server-routes.js'
import { workflowRoutes } from './torchserve/workflow-routes.js'

/** The parts of the server that the protocols call. */
export interface ApiContext {
  readonly config: ServerConfig
  readonly logger: Logger
  readonly metrics: Metrics
  readonly memory: { readonly requests: RequestMemory }
  /** Undefined while tokens are off. */
  readonly access: Access | undefined
  /** Undefined if no port uses TLS. */
  readonly certificate: Certificate | undefined
  readonly catalog: Catalog
  readonly inference: InferenceService
  readonly jobs: Jobs
  readonly management: ManagementService
  readonly repository: RepositoryService
  readonly traffic: TrafficService
  readonly deployments: Deployments
}

export type ApiName = 'inference' | 'management' | 'metrics'

/** With the metrics and `OPTIONS /`, the only paths that need no key. */
const openPaths = [
  '/api-description',
  '/health',
  '/openapi.json',
  '/ping',
  '/v2/health/live',
  '/v2/health/ready',
  ...consoleFileRoutes.flatMap(({ paths }) => paths),
  pingPath,
  ...probePaths,
]
/** SageMaker checks clients itself, and passes no token on. */
const sageMakerPaths = ['/invocations', '/execution-parameters']
const multiModelPaths = ['/models', '/models/:model', '/models/:model/invoke']

function httpRoutes(context: ApiContext): Record<ApiName, Route[]> {
  const { config, access } = context
  const isShared = isSameAddress(config.inference_address, config.management_address)
  const isPublic = access === undefined && !isShared && !isLoopback(config.inference_address)
  const predictions = predictionRoutes(context, hubPredictions(context))
  return {
    inference: [
      pingRoute(context),
      ...predictions,
      ...jobRoutes(context),
      feedbackRoute(context),
      ...openInferenceRoutes(context),
      ...repositoryRoutes(context, isPublic),
      kserveV1Route(context),
      ...huggingFaceRoutes(context),
      ...modelListRoutes(context),
      ...completionRoutes(context),
      embeddingsRoute(context),
      rerankRoute(context),
      transcriptionsRoute(context),
      ...invocationRoutes(context),
      ...(isMultiModel(config) ? multiModelRoutes(context) : []),
    ],
    management: [
      ...modelRoutes(context),
      ...trafficRoutes(context),
      ...deploymentRoutes(context),
      ...jobListRoutes(context),
      statsRoute(context),
      ...consoleFileRoutes,
      ...consolePredictionRoutes(predictions),
      modelDescriptionRoute(context),
      ...workflowRoutes(context),
      ...repositoryRoutes(context, false),
      ...tokenRoutes(context),
    ],
    metrics: [metricsRoute(context)],
  }
}

/** APIs with the same address share a port. Where two have the same route, the earlier one has it. */
export function httpPorts(context: ApiContext): HttpPort[] {
  const { config } = context
  const routesOf = httpRoutes(context)
  const addressOf = (api: ApiName): Address => config[`${api}_address`]
  const all: ApiName[] = ['inference', 'management']
  if (config.enable_metrics_api) all.push('metrics')
  return all.flatMap((first) => {
    const address = addressOf(first)
    const apis = all.filter((api) => api === first || isSameAddress(addressOf(api), address))
    if (apis[0] !== first) return []
    const routes: MountedRoute[] = []
    const add = (api: ApiName, added: readonly Route[]): void => {
      for (const route of added.flatMap((it) => mount(it, api, context))) {
        const taken = routes.filter(({ path }) => path === route.path).flatMap((it) => it.methods)
        const methods = route.methods.filter((method) => !taken.includes(method))
        if (methods.length > 0) routes.push({ ...route, methods })
      }
    }
    for (const api of apis) add(api, routesOf[api])
    add(first, [...descriptionRoutes(apis, routesOf, config), openApiRoute(apis, routes)])
    // As in TorchServe, a client with no key does not learn which paths exist.
    const fallbackCheck = first === 'metrics' ? allowAll : clientCheck(first, first, context)
    return { apis, address, addressKey: `${first}_address`, routes, fallbackCheck }
  })
}

function mount(route: Route, api: ApiName, context: ApiContext): MountedRoute[] {
  const { key = api === 'inference' ? api : 'management' } = route
  return route.paths.map((path) => {
    const isOpen = openPaths.includes(path) || (path === '/' && route.methods[0] === 'OPTIONS')
    const needsNoKey = isOpen || api === 'metrics' || isOpenToSageMaker(api, path, context.config)
    const access = needsNoKey ? undefined : context.access
    const admit = isOpen ? allowAll : clientCheck(api, key, { ...context, access })
    const check = isOpen || route.canBeJob ? admit : rejectingIdempotencyKeys(admit)
    return { ...route, path, check, key: access && key, mayBeCutShort: key !== 'inference' }
  })
}

function clientCheck(api: ApiName, key: KeyName, { access, config }: ApiContext): RequestCheck {
  if (access !== undefined) return keyCheck(access, key)
  const manages = api === 'inference' && key !== 'inference'
  return browserCheck(config[`${api}_address`], config, manages ? 'management' : api)
}

function isMultiModel({ sagemaker, sagemaker_multi_model }: ServerConfig): boolean {
  return sagemaker && sagemaker_multi_model
}

function isOpenToSageMaker(api: ApiName, path: string, config: ServerConfig): boolean {
  if (api !== 'inference' || !config.sagemaker) return false
  return sageMakerPaths.includes(path) || (isMultiModel(config) && multiModelPaths.includes(path))
}

/** The two gRPC APIs share a port if they have the same address. */
export function grpcPorts(context: ApiContext): GrpcPort[] {
  const { config, access } = context
  if (!config.enable_grpc_api) return []
  const addressOf = (api: PortKeyName) => ({
    host: config[`grpc_${api}_address`].replace(/^\[(.*)\]$/, '$1'),
    port: config[`grpc_${api}_port`],
  })
  const [here, there] = [addressOf('inference'), addressOf('management')]
  const isShared = here.host === there.host && here.port === there.port && here.port !== 0
  const isPublic = access === undefined && !isShared && !isLoopback(here)
  const services = {
    inference: [inferenceService(context), ...openInferenceServices(context, isPublic)],
    management: [managementService(context)],
  }
  const portOf = (...apis: GrpcPort['apis']): GrpcPort => ({
    apis,
    ...addressOf(apis[0]),
    methods: apis.flatMap((api) => services[api].flatMap((it) => mountService(it, api, access))),
  })
  return isShared
    ? [portOf('inference', 'management')]
    : [portOf('inference'), portOf('management')]
}

/** Unlike HTTP, it needs no check while tokens are off: a web page cannot make a gRPC call. */
function mountService({ name, messages, methods }: Service, api: PortKeyName, access?: Access) {
  return Object.entries(methods).map(([methodName, method]) => {
    const path = `/${name}/${methodName}`
    const { key = api } = method
    const admit = access === undefined ? allowAll : keyCheck(access, key)
    const check = openPaths.includes(path) ? allowAll : rejectingIdempotencyKeys(admit)
    return { ...method, path, messages, check, mayBeCutShort: key === 'management' }
  })
}
