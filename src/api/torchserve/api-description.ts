// TorchServe's OpenAPI documents: one for each port, and two for each model.

import type { ServerConfig } from '../../base/config/server-config.js'
import { wrongMethod } from '../../base/core/errors.js'
import type { Target } from '../../base/core/inference.js'
import type { Exchange } from '../http/exchange.js'
import { anyMethod, type Route, route } from '../http/route.js'
import { documentOf, type PathOperation } from '../openapi/document.js'
import { json, prediction } from '../openapi/schemas.js'
import type { ApiContext, ApiName } from '../routing.js'
import { modelRoutes } from './model-routes.js'

/** Of TorchServe's API, which is what a client that reads it wants to know. */
const version = '0.12.0'
const info = {
  title: 'TorchServe APIs',
  description: "The routes that ortserve has in common with TorchServe's own document.",
  version,
}
const kserveV1 = '/v1/models/:model(^.+)::predict'
const kserveV2 = '/v2/models/:model/infer'

/** For the APIs that share a port. As in TorchServe, every port's document has `/metrics`. */
export function descriptionRoutes(
  apis: readonly ApiName[],
  routesOf: Readonly<Record<ApiName, readonly Route[]>>,
  config: ServerConfig,
): Route[] {
  const respond = (): Promise<object> => {
    const served = apis.flatMap((api) => [
      ...(api === 'metrics' ? [] : operationsOf(routesOf[api])),
      ...(api === 'inference' ? predictions : []),
    ])
    const metrics = config.enable_metrics_api ? operationsOf(routesOf.metrics) : []
    return documentOf(info, [
      ...(served.length > 0 ? operationsOf(own) : []),
      ...served,
      ...metrics,
    ])
  }
  const shared = {
    description: "Gives TorchServe's own, smaller document. It needs no key.",
    responses: { 200: json('OpenAPI 3.0.1.', 'object') },
    respond,
  }
  const own = [
    route('OPTIONS', '/', { ...shared, operationId: 'apiDescription' }),
    route(anyMethod, '/api-description', {
      ...shared,
      operationId: 'api-description',
      isDeprecated: true,
    }),
  ]
  return own
}

export function modelDescriptionRoute(context: ApiContext): Route {
  const operations = operationsOf(modelRoutes(context)).filter(({ path }) => path !== '/models')
  return route('OPTIONS', [...new Set(operations.map(({ path }) => path))], {
    respond(exchange) {
      const name = exchange.param('model')
      context.inference.acquire({ kind: 'model', name, version: exchange.params.version }).release()
      return documentOf({ title: `RESTful Management API for: ${name}`, version }, operations)
    },
  })
}

/** What `OPTIONS` does on every route that predicts. */
export async function describePredictions(context: ApiContext, exchange: Exchange, target: Target) {
  const { kind, name } = target
  context.inference.acquire(target).release()
  if (kind === 'workflow') return exchange.fail(wrongMethod)
  const description = `Predicts with ${name}.`
  const misspelt = `${description} Call /predictions/${name}: this path is spelt as in TorchServe's document, and is not served.`
  const document = await documentOf({ title: `RESTful API for: ${name}`, version: '1.0.0' }, [
    predicting(name, `/prediction/${name}`, misspelt),
    predicting(name, kserveV1, description),
    predicting(name, kserveV2, description),
  ])
  exchange.sendJson(200, document)
}

function operationsOf(routes: readonly Route[]): PathOperation[] {
  return routes
    .filter(({ operationId }) => operationId !== undefined)
    .map((it) => ({ ...it, method: it.methods[0] ?? 'GET', path: it.paths[0] ?? '' }))
}

/** TorchServe's document lists only some of the paths that predict, and knows nothing of jobs. */
const predictions = [
  predicting('predictions', kserveV1, "Predicts with the default version, at KServe's v1 path."),
  predicting('predictions', kserveV2, "Predicts with the default version, at KServe's v2 path."),
  predicting('predictions', '/predictions/:model', 'Predicts with the default version.'),
  predicting('version_predictions', '/predictions/:model/:version', 'Predicts with one version.'),
]

function predicting(operationId: string, path: string, description: string): PathOperation {
  const { body, responses } = prediction
  return { operationId, method: 'POST', path, description, body, responses }
}
