import type { Route } from '../http/route.js'
import { serverMetadata } from '../open-inference/calls.js'
import { anObject, json } from './operation.js'
import type { ListedRoute } from './port-document.js'

export function documentRoute(
  apis: readonly string[],
  routes: () => readonly ListedRoute[],
): Route {
  return {
    methods: ['GET'],
    paths: ['/openapi.json'],
    about: {
      description: 'Gives this document.',
      responses: { 200: json('OpenAPI 3.0.1.', anObject) },
    },
    async handle(exchange) {
      const { portDocument } = await import('./port-document.js')
      const info = { title: `ortserve: ${apis.join(' and ')}`, version: serverMetadata.version }
      exchange.sendJson(200, await portDocument(info, routes()))
    },
  }
}
