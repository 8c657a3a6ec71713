// TorchServe's OpenAPI documents: one for each port, and two for each model.
import { wrongMethod } from '../../base/core/errors.js'
import type { InferenceService } from '../../serving/inference-service.js'
import type { Predictor } from '../calls/predictor.js'
import { methods, type Route, route } from '../http/route.js'
import { documentOf } from '../openapi/document.js'
import type { Operation } from '../openapi/operation.js'
import { inferenceOperations, predictionsOf } from './inference-operations.js'
import { managementOperations, oneModelOperations } from './management-operations.js'
import { metricsOperation } from './metrics-route.js'

/** Of TorchServe's API, which is what a client that reads it wants to know. */
const version = '0.12.0'
const info = {
  title: 'TorchServe APIs',
  description: "The routes that ortserve has in common with TorchServe's own document.",
  version,
}

const thisDocument = {
  description: 'Gives this document. It needs no key.',
  responses: { 200: { description: 'OpenAPI 3.0.1.', schema: { type: 'object' } } },
} as const

const ownOperations: readonly Operation[] = [
  { id: 'apiDescription', method: 'OPTIONS', path: '/', ...thisDocument },
  {
    id: 'api-description',
    method: 'GET',
    path: '/api-description',
    isDeprecated: true,
    ...thisDocument,
  },
]

const operationsOf = {
  inference: inferenceOperations,
  management: managementOperations,
  metrics: [],
}

/** For the APIs that share a port. As in TorchServe, every port's document has `/metrics`. */
export function descriptionRoutes(
  apis: readonly (keyof typeof operationsOf)[],
  hasMetrics: boolean,
): Route[] {
  const served = apis.flatMap((api) => operationsOf[api])
  const operations = [
    ...(served.length > 0 ? [...ownOperations, ...served] : []),
    ...(hasMetrics ? [metricsOperation] : []),
  ]
  const handle: Route['handle'] = (exchange) => exchange.sendJson(200, documentOf(info, operations))
  const about = { ...thisDocument, description: "Gives TorchServe's own, smaller document." }
  return [
    route('OPTIONS', '/', 'unlisted', handle),
    route(methods, '/api-description', about, handle),
  ]
}

export function modelDescriptionRoute(service: InferenceService): Route {
  const paths = [...new Set(oneModelOperations.map(({ path }) => path))]
  return route('OPTIONS', paths, 'unlisted', (exchange) => {
    const name = exchange.param('model') ?? ''
    service.acquire({ kind: 'model', name, version: exchange.param('version') }).release()
    const title = `RESTful Management API for: ${name}`
    exchange.sendJson(200, documentOf({ title, version }, oneModelOperations))
  })
}

/** On every route that predicts, `OPTIONS` describes the model instead. */
export function describingOnOptions(service: InferenceService, predict: Predictor): Predictor {
  return (exchange, target, body, route) => {
    if (exchange.raw.method !== 'OPTIONS') return predict(exchange, target, body, route)
    service.acquire(target).release()
    if (target.kind === 'workflow') return exchange.fail(wrongMethod)
    const title = `RESTful API for: ${target.name}`
    exchange.sendJson(200, documentOf({ title, version: '1.0.0' }, predictionsOf(target.name)))
  }
}
