import type { Route } from '../http/route.js'

export interface MetricsSource {
  readonly contentType: string
  render(names: readonly string[]): Promise<string>
}

export function metricsRoute(metrics: MetricsSource): Route {
  return {
    methods: ['GET', 'HEAD'],
    paths: ['/metrics'],
    async handle(exchange) {
      const data = await metrics.render(exchange.queryValues('name[]'))
      exchange.send(200, { contentType: metrics.contentType, data })
    },
  }
}
