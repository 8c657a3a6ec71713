import type { ManagementService } from '../../service/management-service.js'
import type { Route } from '../http/route.js'
import { aFlag, aText, json, objectOf } from '../openapi/operation.js'

/** What KServe's wrapper asks of TorchServe's management port. */
export function modelReadyRoute(service: ManagementService): Route {
  return {
    methods: ['GET'],
    paths: ['/v1/models/:model'],
    about: {
      description: 'Says whether the default version has a warm worker.',
      responses: { 200: json('For KServe.', objectOf({ name: aText, ready: aFlag })) },
    },
    handle(exchange) {
      // TorchServe drops a verb such as `:predict`.
      const [name = ''] = (exchange.param('model') ?? '').split(':')
      const workers = service.describe(name, undefined).flatMap((status) => status.workers)
      const ready = workers.some(({ state }) => state === 'idle' || state === 'busy')
      exchange.sendJson(200, { name, ready })
    },
  }
}
