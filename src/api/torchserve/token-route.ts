import type { PortKeyName } from '../access/access.js'
import { invalidKey } from '../http/gate.js'
import { methods, type Route } from '../http/route.js'
import { anything } from '../openapi/operation.js'

/** As in TorchServe, the new key is only written to the key file, never returned. */
export function tokenRoute(renew: (name: PortKeyName) => void): Route {
  return {
    methods,
    paths: ['/token'],
    key: 'API',
    about: {
      description: 'Makes a new key, and writes it to the key file.',
      query: { type: { type: 'string', enum: ['inference', 'management'], isRequired: true } },
      responses: { 200: anything('An empty line.') },
    },
    handle(exchange) {
      const { type } = exchange.query
      if (type !== 'inference' && type !== 'management') {
        exchange.fail(invalidKey('API', 'Ask for type=inference or type=management.'))
        return
      }
      renew(type)
      exchange.send(200, { contentType: 'application/json', data: '\n' })
    },
  }
}
