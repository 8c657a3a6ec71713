import { modelKeys, mostWorkers } from '../../config/model-keys.js'
import { wholeNumber } from '../../config/values.js'
import { ServeError } from '../../core/errors.js'
import type { ManagementService } from '../../service/management-service.js'
import type { Exchange } from '../http/exchange.js'
import type { Route } from '../http/route.js'
import { describeModel } from './describe.js'
import { pageOf } from './paging.js'
import { type Parameters, withParameters } from './parameters.js'
import {
  liveSettings,
  processing,
  readTimeouts,
  readUrl,
  scale,
  scaleNames,
} from './shared-calls.js'

const fixedSettings = [
  'url',
  'model_name',
  'handler',
  'runtime',
  'initial_workers',
  'startup_timeout',
]
const registerNames = [...fixedSettings, ...liveSettings, 'synchronous', 's3_sse_kms']
/** TorchServe takes `timeout` and `number_gpu`, and ignores them too. */
const modelScaleNames = [...scaleNames, 'model_version', 'timeout', 'number_gpu']
const runtimes = ['python', 'python3', 'lsp']

export function managementRoutes(service: ManagementService): Route[] {
  async function register(exchange: Exchange, parameters: Parameters): Promise<void> {
    const url = readUrl(parameters)
    const runtime = parameters.text('runtime')
    if (runtime && !runtimes.includes(runtime.toLowerCase())) {
      throw new ServeError('BAD_REQUEST', `Invalid RuntimeType value: ${runtime}`)
    }
    const workers = parameters.read(
      'initial_workers',
      wholeNumber(Number.NEGATIVE_INFINITY, mostWorkers),
    )
    const { status, ready } = await service.register({
      url,
      name: parameters.text('model_name') || undefined,
      handler: parameters.text('handler') || undefined,
      registration: {
        minWorkers: workers === undefined ? undefined : Math.max(0, workers),
        batchSize: parameters.read('batch_size', modelKeys.batchSize),
        maxBatchDelay: parameters.read('max_batch_delay', modelKeys.maxBatchDelay),
        ...readTimeouts(parameters),
      },
    })
    const { name, version, minWorkers } = status()
    if (minWorkers > 0 && !parameters.flag('synchronous', true))
      return exchange.sendJson(202, processing)
    await ready
    const advice = minWorkers === 0 ? '. Use scale workers API to add workers for the model.' : ''
    exchange.sendJson(200, {
      status: `Model "${name}" Version: ${version} registered with ${minWorkers} initial workers${advice}`,
    })
  }

  function scaleModel(exchange: Exchange, parameters: Parameters): Promise<void> {
    const name = modelOf(exchange)
    const version = exchange.param('version') ?? (parameters.text('model_version') || undefined)
    const subject = `model: ${name}${version === undefined ? '' : `, version: ${version}`}`
    return scale(exchange, parameters, subject, (change) => service.update(name, version, change))
  }

  function list(exchange: Exchange): void {
    const { nextPageToken, items } = pageOf(exchange, service.list())
    const models = items.map(({ name, url }) => ({ modelName: name, modelUrl: url }))
    exchange.sendJson(200, { nextPageToken, models })
  }

  async function describe(exchange: Exchange): Promise<void> {
    const version = exchange.param('version')
    const customized = version !== 'all' && exchange.query.customized?.toLowerCase() === 'true'
    const metadata = customized
      ? await service.askHandler(modelOf(exchange), version, exchange.id, (it) =>
          exchange.onClose(it),
        )
      : undefined
    const statuses = service.describe(modelOf(exchange), version)
    exchange.sendJson(
      200,
      statuses.map((status) => describeModel(status, metadata)),
    )
  }

  async function setDefault(exchange: Exchange): Promise<void> {
    const [name, version = ''] = [modelOf(exchange), exchange.param('version')]
    await service.setDefault(name, version)
    exchange.sendJson(200, {
      status: `Default version successfully updated for model "${name}" to "${version}"`,
    })
  }

  async function unregister(exchange: Exchange): Promise<void> {
    await service.unregister(modelOf(exchange), exchange.param('version'))
    exchange.sendJson(200, { status: `Model "${modelOf(exchange)}" unregistered` })
  }

  const oneModel = ['/models/:model', '/models/:model/:version']
  return [
    { methods: ['GET'], paths: ['/models'], handle: list },
    {
      methods: ['POST'],
      paths: ['/models'],
      handle(exchange) {
        service.requireModelApi()
        withParameters(exchange, { known: registerNames }, (it) => register(exchange, it))
      },
    },
    { methods: ['GET'], paths: oneModel, handle: describe },
    {
      methods: ['PUT'],
      paths: oneModel,
      handle: (exchange) =>
        withParameters(exchange, { known: modelScaleNames, fixed: fixedSettings }, (it) =>
          scaleModel(exchange, it),
        ),
    },
    { methods: ['DELETE'], paths: oneModel, handle: unregister },
    { methods: ['PUT'], paths: ['/models/:model/:version/set-default'], handle: setDefault },
  ]
}

function modelOf(exchange: Exchange): string {
  return exchange.param('model') ?? ''
}
