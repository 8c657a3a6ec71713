import { type Route, route } from '../http/route.js'
import { serverMetadata } from '../open-inference/calls.js'
import { anObject, json } from './operation.js'
import type { ListedRoute } from './port-document.js'

const about = {
  description: 'Gives this document.',
  responses: { 200: json('OpenAPI 3.0.1.', anObject) },
}

export function documentRoute(
  apis: readonly string[],
  routes: () => readonly ListedRoute[],
): Route {
  return route('GET', '/openapi.json', about, async (exchange) => {
    const { portDocument } = await import('./port-document.js')
    const info = { title: `ortserve: ${apis.join(' and ')}`, version: serverMetadata.version }
    exchange.sendJson(200, await portDocument(info, routes()))
  })
}
