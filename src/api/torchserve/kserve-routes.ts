// What TorchServe serves for KServe besides predictions.
import type { InferenceService } from '../../service/inference-service.js'
import type { ManagementService } from '../../service/management-service.js'
import { methods, type Route } from '../http/route.js'

/** As TorchServe gives it, misspelling included. */
const serverMetadata = { name: 'Torchserve', version: '0.12.0', extenstion: ['kserve', 'kubeflow'] }

export function openInferenceRoutes(service: InferenceService): Route[] {
  return [
    { methods, paths: ['/v2'], handle: (exchange) => exchange.sendJson(200, serverMetadata) },
    {
      methods,
      paths: ['/v2/health/live'],
      handle: (exchange) => exchange.sendJson(200, { live: true }),
    },
    {
      methods,
      paths: ['/v2/health/ready'],
      handle(exchange) {
        const { isHealthy } = service.health()
        exchange.sendJson(isHealthy ? 200 : 503, { ready: isHealthy })
      },
    },
    {
      methods,
      paths: ['/v2/models/:model/versions/*'],
      handle: (exchange) =>
        exchange.sendJson(501, { error: 'Model versioning is not yet supported.' }),
    },
  ]
}

export function modelReadyRoute(service: ManagementService): Route {
  return {
    methods: ['GET'],
    paths: ['/v1/models/:model'],
    handle(exchange) {
      // TorchServe drops a verb such as `:predict`.
      const [name = ''] = (exchange.param('model') ?? '').split(':')
      const workers = service.describe(name, undefined).flatMap((status) => status.workers)
      const ready = workers.some(({ state }) => state === 'idle' || state === 'busy')
      exchange.sendJson(200, { name, ready })
    },
  }
}
