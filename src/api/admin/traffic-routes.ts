import { readDocument } from '../../base/formats/document.js'
import type { TrafficService } from '../../control/traffic-service.js'
import { feedbackBody, trafficBody } from '../../serving/traffic/request-bodies.js'
import { type Route, route } from '../http/route.js'
import { aboutTraffic } from './about.js'

export function trafficRoutes(traffic: TrafficService): Route[] {
  const path = '/models/:model/traffic'
  return [
    route('GET', path, aboutTraffic.read, (exchange) =>
      exchange.sendJson(200, traffic.describe(exchange.param('model') ?? '')),
    ),
    route('PUT', path, aboutTraffic.change, (exchange) =>
      exchange.withBody(async (body) => {
        const model = exchange.param('model') ?? ''
        await traffic.update(model, await readDocument(body, 'body', trafficBody))
        exchange.sendJson(200, traffic.describe(model))
      }),
    ),
  ]
}

export function feedbackRoute(traffic: TrafficService): Route {
  return route('POST', '/feedback', aboutTraffic.feedback, (exchange) =>
    exchange.withBody(async (body) => {
      const reason = await traffic.addFeedback(await readDocument(body, 'body', feedbackBody))
      exchange.sendJson(200, { recorded: reason === undefined, reason })
    }),
  )
}
