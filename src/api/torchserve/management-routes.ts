import { modelKeys } from '../../config/model-keys.js'
import { wholeNumber } from '../../config/values.js'
import { ServeError } from '../../core/errors.js'
import type { Logger } from '../../core/logger.js'
import type { ManagementService } from '../../service/management-service.js'
import type { Exchange } from '../http/exchange.js'
import type { Route } from '../http/listener.js'
import { describeModel } from './describe.js'
import { Parameters } from './parameters.js'

const liveSettings = ['batch_size', 'max_batch_delay', 'response_timeout']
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
const scaleNames = [
  ...liveSettings,
  'min_worker',
  'max_worker',
  'synchronous',
  'model_version',
  'timeout',
  'number_gpu',
]
const runtimes = ['python', 'python3', 'lsp']
const pageLimit = 100
const processing = { status: 'Processing worker updates...' }

export function managementRoutes(service: ManagementService, logger: Logger): Route[] {
  function warnOfUnknown({ id }: Exchange, names: readonly string[]): void {
    if (names.length > 0)
      logger.warn({ requestId: id }, `Ignored the unknown parameters ${names.join(', ')}.`)
  }

  async function register(exchange: Exchange, parameters: Parameters): Promise<void> {
    const url = parameters.text('url')
    if (url === undefined) throw new ServeError('BAD_REQUEST', 'Parameter url is required.')
    warnOfUnknown(exchange, parameters.checkNames(registerNames))
    const runtime = parameters.text('runtime')
    if (runtime && !runtimes.includes(runtime.toLowerCase())) {
      throw new ServeError('BAD_REQUEST', `Invalid RuntimeType value: ${runtime}`)
    }
    if (parameters.flag('s3_sse_kms', false)) {
      throw new ServeError(
        'BAD_REQUEST',
        'This version cannot sign downloads (s3_sse_kms). Use a presigned URL.',
      )
    }
    const workers = parameters.read('initial_workers', wholeNumber(Number.NEGATIVE_INFINITY))
    const { status, ready } = await service.register({
      url,
      name: parameters.text('model_name') || undefined,
      handler: parameters.text('handler') || undefined,
      registration: {
        minWorkers: workers === undefined ? undefined : Math.max(0, workers),
        batchSize: parameters.read('batch_size', modelKeys.batchSize),
        maxBatchDelay: parameters.read('max_batch_delay', modelKeys.maxBatchDelay),
        responseTimeout: parameters.read('response_timeout', modelKeys.responseTimeout),
        startupTimeout: parameters.read('startup_timeout', modelKeys.startupTimeout),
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

  async function scale(exchange: Exchange, parameters: Parameters): Promise<void> {
    warnOfUnknown(exchange, parameters.checkNames(scaleNames, fixedSettings))
    const min = parameters.read('min_worker', modelKeys.minWorkers)
    const max = parameters.read('max_worker', wholeNumber(Number.NEGATIVE_INFINITY))
    const workers = { minWorkers: min ?? 1, maxWorkers: max ?? min ?? 1 }
    if (workers.maxWorkers < workers.minWorkers) {
      throw new ServeError('BAD_REQUEST', 'max_worker cannot be less than min_worker.')
    }
    const settings = {
      batchSize: parameters.read('batch_size', modelKeys.batchSize),
      maxBatchDelayMs: parameters.read('max_batch_delay', modelKeys.maxBatchDelay),
      responseTimeoutSec: parameters.read('response_timeout', modelKeys.responseTimeout),
    }
    // A call that only changes settings must not scale to TorchServe's default of one worker.
    const keepsWorkers =
      (min ?? max) === undefined && Object.values(settings).some((it) => it !== undefined)
    const name = modelOf(exchange)
    const version = exchange.param('version') ?? (parameters.text('model_version') || undefined)
    const updated = service.update(
      name,
      version,
      keepsWorkers ? settings : { ...settings, workers },
    )
    if (!keepsWorkers && !parameters.flag('synchronous', false))
      return exchange.sendJson(202, processing)
    await updated
    const done = keepsWorkers ? 'Settings updated' : `Workers scaled to ${workers.minWorkers}`
    const versionNote = version === undefined ? '' : `, version: ${version}`
    exchange.sendJson(200, { status: `${done} for model: ${name}${versionNote}` })
  }

  function list(exchange: Exchange): void {
    const { query } = exchange
    const asked = wholeNumber(0).parse(query.limit) ?? pageLimit
    const offset = wholeNumber(0).parse(query.next_page_token) ?? 0
    const end = offset + Math.min(asked, pageLimit)
    const all = service.list()
    exchange.sendJson(200, {
      nextPageToken: end <= all.length ? String(end) : undefined,
      models: all.slice(offset, end).map(({ name, url }) => ({ modelName: name, modelUrl: url })),
    })
  }

  function describe(exchange: Exchange): void {
    const version = exchange.param('version')
    const customized = version !== 'all' && exchange.query.customized?.toLowerCase() === 'true'
    const statuses = service.describe(modelOf(exchange), version)
    exchange.sendJson(
      200,
      statuses.map((status) => describeModel(status, customized)),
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
  const routes: Omit<Route, 'key'>[] = [
    { methods: ['GET'], paths: ['/models'], handle: list },
    {
      methods: ['POST'],
      paths: ['/models'],
      handle(exchange) {
        service.requireModelApi()
        exchange.withBody((body) => register(exchange, new Parameters(exchange, body)))
      },
    },
    { methods: ['GET'], paths: oneModel, handle: describe },
    {
      methods: ['PUT'],
      paths: oneModel,
      handle: (exchange) =>
        exchange.withBody((body) => scale(exchange, new Parameters(exchange, body))),
    },
    { methods: ['DELETE'], paths: oneModel, handle: unregister },
    { methods: ['PUT'], paths: ['/models/:model/:version/set-default'], handle: setDefault },
  ]
  return routes.map((route) => ({ ...route, key: 'management' }))
}

function modelOf(exchange: Exchange): string {
  return exchange.param('model') ?? ''
}
