// TorchServe's routes for the server as a whole: its health, its metrics and its keys.

import type { InferenceService } from '../../serving/inference-service.js'
import { invalidKey } from '../access/request-checks.js'
import { anyMethod, type Route, route } from '../http/route.js'
import { anyContent, enumOf, field, json, object } from '../openapi/schemas.js'
import type { ApiContext } from '../routing.js'

export function describeHealth(inference: InferenceService) {
  const health = inference.health()
  return health.isHealthy ? { status: 'Healthy' } : { status: 'Unhealthy', detail: health.cause }
}

export function pingRoute({ inference }: ApiContext): Route {
  const schema = object({
    status: enumOf(['Healthy', 'Unhealthy']),
    'detail?': field('string', 'Why the server is unhealthy.'),
  })
  return route(anyMethod, '/ping', {
    operationId: 'ping',
    description: 'Says whether the server can take requests. It needs no key.',
    responses: {
      200: json('The models are warm.', schema),
      500: json('It is starting or stopping, or a model has failed.', schema),
    },
    handle(exchange) {
      const health = describeHealth(inference)
      exchange.sendJson(health.status === 'Healthy' ? 200 : 500, health)
    },
  })
}

export function metricsRoute({ metrics }: ApiContext): Route {
  return route(anyMethod, '/metrics', {
    operationId: 'metrics',
    description: 'Gives the metrics. It is served at metrics_address only, and needs no key.',
    query: { 'name[]': field('string', 'Keeps only this metric. It may be repeated.') },
    responses: {
      200: { ...json("In Prometheus's text format.", 'string'), mediaType: 'text/plain' },
    },
    async handle(exchange) {
      const data = await metrics.render([exchange.queryFields['name[]'] ?? []].flat())
      exchange.send(200, { contentType: metrics.contentType, data })
    },
  })
}

/** As in TorchServe, the new key is only written to the key file, never returned. */
export function tokenRoutes({ access }: ApiContext): Route[] {
  const renew = access?.renew
  if (renew === undefined) return []
  return [
    route(anyMethod, '/token', {
      key: 'API',
      description: 'Makes a new key, and writes it to the key file.',
      query: { type: { ...enumOf(['inference', 'management']), isRequired: true } },
      responses: { 200: anyContent('An empty line.') },
      handle(exchange) {
        const { type } = exchange.query
        if (type !== 'inference' && type !== 'management')
          return exchange.fail(invalidKey('API', 'Ask for type=inference or type=management.'))
        renew(type)
        exchange.send(200, { contentType: 'application/json', data: '\n' })
      },
    }),
  ]
}
