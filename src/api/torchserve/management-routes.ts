import type { ManagementService } from '../../control/management-service.js'
import type { Exchange } from '../http/exchange.js'
import { type Route, route } from '../http/route.js'
import { type About, aFlag, aText, json, objectOf } from '../openapi/operation.js'
import { aboutCall, registerParameters, scaleParameters } from './management-operations.js'
import { ModelCalls } from './model-calls.js'
import { withParameters } from './parameters.js'
import { sendReport } from './shared-calls.js'

const registerNames = Object.keys(registerParameters)
const scaleNames = [...Object.keys(scaleParameters), 'model_version']
const fixedSettings = [
  'url',
  'model_name',
  'handler',
  'runtime',
  'initial_workers',
  'startup_timeout',
]

const aboutReady = {
  description: 'Says whether the default version has a warm worker.',
  responses: { 200: json('For KServe.', objectOf({ name: aText, ready: aFlag })) },
}

export function managementRoutes(service: ManagementService): Route[] {
  const calls = new ModelCalls(service)

  function register(exchange: Exchange): void {
    service.requireModelApi()
    withParameters(exchange, { known: registerNames }, (parameters) =>
      sendReport(exchange, calls.register(parameters)),
    )
  }

  function scale(exchange: Exchange): void {
    withParameters(exchange, { known: scaleNames, fixed: fixedSettings }, (parameters) => {
      const version = versionOf(exchange) ?? (parameters.text('model_version') || undefined)
      return sendReport(exchange, calls.scale(modelOf(exchange), version, parameters))
    })
  }

  async function describe(exchange: Exchange): Promise<void> {
    const client = exchange.query.customized?.toLowerCase() === 'true' ? exchange : undefined
    exchange.sendJson(200, await calls.describe(modelOf(exchange), versionOf(exchange), client))
  }

  /** What KServe's wrapper asks of TorchServe's management port. */
  function sayIfReady(exchange: Exchange): void {
    // TorchServe drops a verb such as `:predict`.
    const [name = ''] = modelOf(exchange).split(':')
    const workers = service.describe(name, undefined).flatMap((status) => status.workers)
    const ready = workers.some(({ state }) => state === 'idle' || state === 'busy')
    exchange.sendJson(200, { name, ready })
  }

  const onOneModel = (path: string, about: (id: string) => About): Route[] => [
    route('GET', path, about('describeModel'), describe),
    route('PUT', path, about('setAutoScale'), scale),
    route('DELETE', path, about('unregisterModel'), (exchange) =>
      sendReport(exchange, calls.unregister(modelOf(exchange), versionOf(exchange))),
    ),
  ]
  return [
    route('GET', '/models', aboutCall('listModels'), (it) =>
      it.sendJson(200, calls.list(it.query)),
    ),
    route('POST', '/models', aboutCall('registerModel'), register),
    ...onOneModel('/models/:model', aboutCall),
    ...onOneModel('/models/:model/:version', (id) => aboutCall(`version_${id}`)),
    route('PUT', '/models/:model/:version/set-default', aboutCall('setDefault'), (exchange) =>
      sendReport(exchange, calls.setDefault(modelOf(exchange), versionOf(exchange) ?? '')),
    ),
    route('GET', '/v1/models/:model', aboutReady, sayIfReady),
  ]
}

function modelOf(exchange: Exchange): string {
  return exchange.param('model') ?? ''
}

function versionOf(exchange: Exchange): string | undefined {
  return exchange.param('version')
}
