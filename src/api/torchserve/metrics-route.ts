import { methods, type Route, route } from '../http/route.js'
import { field, type Operation } from '../openapi/operation.js'

export interface MetricsSource {
  readonly contentType: string
  render(names: readonly string[]): Promise<string>
}

export function metricsRoute(metrics: MetricsSource): Route {
  return route(methods, '/metrics', metricsOperation, async (exchange) => {
    const data = await metrics.render([exchange.queryFields['name[]'] ?? []].flat())
    exchange.send(200, { contentType: metrics.contentType, data })
  })
}

export const metricsOperation: Operation = {
  id: 'metrics',
  method: 'GET',
  path: '/metrics',
  description: 'Gives the metrics. It is served at metrics_address only, and needs no key.',
  query: { 'name[]': field('string', 'Keeps only this metric. It may be repeated.') },
  responses: {
    200: {
      description: "In Prometheus's text format.",
      mediaType: 'text/plain',
      schema: { type: 'string' },
    },
  },
}
