import type { ManagementService } from '../../service/management-service.js'
import type { Exchange } from '../http/exchange.js'
import type { Route } from '../http/route.js'
import type { About } from '../openapi/operation.js'
import { aboutCall, registerParameters, scaleParameters } from './management-operations.js'
import { ModelCalls } from './model-calls.js'
import { withParameters } from './parameters.js'
import { sendReport } from './send-report.js'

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
    const caller = exchange.query.customized?.toLowerCase() === 'true' ? exchange : undefined
    exchange.sendJson(200, await calls.describe(modelOf(exchange), versionOf(exchange), caller))
  }

  const onOneModel = (path: string, about: (id: string) => About): Route[] => [
    { methods: ['GET'], paths: [path], about: about('describeModel'), handle: describe },
    { methods: ['PUT'], paths: [path], about: about('setAutoScale'), handle: scale },
    {
      methods: ['DELETE'],
      paths: [path],
      about: about('unregisterModel'),
      handle: (exchange) =>
        sendReport(exchange, calls.unregister(modelOf(exchange), versionOf(exchange))),
    },
  ]
  return [
    {
      methods: ['GET'],
      paths: ['/models'],
      about: aboutCall('listModels'),
      handle: (exchange) => exchange.sendJson(200, calls.list(exchange.query)),
    },
    { methods: ['POST'], paths: ['/models'], about: aboutCall('registerModel'), handle: register },
    ...onOneModel('/models/:model', aboutCall),
    ...onOneModel('/models/:model/:version', (id) => aboutCall(`version_${id}`)),
    {
      methods: ['PUT'],
      paths: ['/models/:model/:version/set-default'],
      about: aboutCall('setDefault'),
      handle: (exchange) =>
        sendReport(exchange, calls.setDefault(modelOf(exchange), versionOf(exchange) ?? '')),
    },
  ]
}

function modelOf(exchange: Exchange): string {
  return exchange.param('model') ?? ''
}

function versionOf(exchange: Exchange): string | undefined {
  return exchange.param('version')
}
