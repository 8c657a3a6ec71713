// TorchServe's management API for models, over HTTP.

import { isRecord } from '../../base/core/collections.js'
import { badRequest, messageOf } from '../../base/core/errors.js'
import { checkNesting, mediaTypeOf, urlEncodedType } from '../../base/formats/body.js'
import { parseUrlEncoded } from '../../base/formats/forms.js'
import { suggest } from '../../base/formats/messages.js'
import { decodeText } from '../../base/formats/text-file.js'
import { reserveJson } from '../http/body-decoding.js'
import type { Exchange } from '../http/exchange.js'
import { type Route, route } from '../http/route.js'
import { type Content, field, json, type Operation, object } from '../openapi/schemas.js'
import type { ApiContext } from '../routing.js'
import { modelNames, modelSchema } from './describe.js'
import { ModelManagement, Parameters, type Report } from './management.js'

export function report(description: string): Content {
  return json(description, object({ status: field('string', 'What was done.') }))
}

const ignored = field('integer', 'Accepted, and ignored.')
const liveSettings = {
  batch_size: field('integer', 'The max number of requests in one batch.'),
  max_batch_delay: field('integer', 'Milliseconds that a request waits for its batch to fill.'),
  response_timeout: field('integer', 'Seconds that a worker may take over a batch.'),
}
const notFound = { 404: 'There is no such model or version.' }
const modelApiOff = { 405: 'The model API is off.' }
const notSaved = { 507: 'The change cannot be saved, or a worker ran out of memory.' }
const startingWorkers = {
  202: report('The workers are being started or stopped.'),
  500: 'The workers could not start.',
  ...notSaved,
}

// The routes of workflows and of SageMaker share these four. A `query` lists the names that are known.

export const listing = {
  description: 'Lists the models by name.',
  query: {
    limit: field('integer', 'The size of a page, at most 100.', { default: 100 }),
    next_page_token: field('string', 'From the page before.'),
  },
  responses: {
    200: json(
      'One page.',
      object({
        'nextPageToken?': field('string', 'Present if the page is full.'),
        models: [object(modelNames)],
      }),
    ),
  },
}

export const registering = {
  description: 'Loads a model. The parameters may also come as a JSON or form body.',
  query: {
    url: { ...field('string', 'A name in the model store, or a URL.'), isRequired: true },
    model_name: field('string', "Replaces the manifest's name."),
    handler: field('string', "Replaces the manifest's handler."),
    runtime: field('string', "It is only checked: the handler's file decides what runs it.", {
      enum: ['PYTHON', 'PYTHON3', 'LSP'],
    }),
    ...liveSettings,
    startup_timeout: field('integer', 'Seconds that a worker may take to load.'),
    initial_workers: field(
      'integer',
      'Workers to start. If no config gives a number either, none.',
    ),
    synchronous: field('boolean', 'Waits for the workers.', { default: true }),
    s3_sse_kms: field('boolean', 'Signs the download for S3.', { default: false }),
  },
  responses: {
    200: report('It is registered.'),
    400: 'A parameter, the download, the archive or the key is wrong.',
    404: 'Nothing is at that URL, or the URL is not allowed.',
    409: 'That name and version are taken.',
    ...modelApiOff,
    ...startingWorkers,
  },
} satisfies Operation

export const scaling = {
  query: {
    min_worker: field('integer', 'The fewest workers.', { default: 1 }),
    max_worker: field('integer', 'The max number of workers. The default is min_worker.'),
    synchronous: field('boolean', 'Waits for the workers.', { default: false }),
    ...liveSettings,
  },
  responses: {
    200: report('The change is made.'),
    400: 'A parameter is wrong, or the key is.',
    ...notFound,
    ...startingWorkers,
  },
}

export const unregistering = {
  responses: {
    200: report('It is unloaded.'),
    403: 'It is the default version, and there are others.',
    408: 'It is still serving requests after unregister_model_timeout.',
    409: 'A workflow uses it.',
    ...notFound,
    ...modelApiOff,
    ...notSaved,
  },
}

const fixedSettings = [
  'url',
  'model_name',
  'handler',
  'runtime',
  'initial_workers',
  'startup_timeout',
]

export function modelRoutes(context: ApiContext): Route[] {
  const { management } = context
  const models = new ModelManagement(management)
  const scaleQuery = {
    ...scaling.query,
    model_version: field('string', 'The version, if the path names none.'),
    number_gpu: ignored,
    timeout: ignored,
  }

  const onOneVersion = (path: string, idPrefix: string, which: string): Route[] => [
    route('GET', path, {
      operationId: `${idPrefix}describeModel`,
      description: `Describes ${which}. The version "all" gives each of them.`,
      query: { customized: field('boolean', 'Asks the handler too.', { default: false }) },
      responses: {
        200: json('One entry for each version.', [modelSchema]),
        503: 'No worker can ask the handler.',
        ...notFound,
      },
      respond(exchange) {
        const client = exchange.query.customized?.toLowerCase() === 'true' ? exchange : undefined
        return models.describe(exchange.param('model'), exchange.params.version, client)
      },
    }),
    route('PUT', path, {
      ...scaling,
      operationId: `${idPrefix}setAutoScale`,
      description: `Scales ${which}, or changes its settings, with no failed request.`,
      query: scaleQuery,
      async handle(exchange) {
        const parameters = await readParameters(context, exchange, scaleQuery, fixedSettings)
        const version = exchange.params.version ?? (parameters.text('model_version') || undefined)
        sendReport(exchange, await models.scale(exchange.param('model'), version, parameters))
      },
    }),
    route('DELETE', path, {
      ...unregistering,
      operationId: `${idPrefix}unregisterModel`,
      description: `Unloads ${which}, once the requests that it accepted have ended.`,
      query: { synchronous: field('boolean', 'Ignored: the call always waits.'), timeout: ignored },
      handle: async (it) =>
        sendReport(it, await models.unregister(it.param('model'), it.params.version)),
    }),
  ]

  return [
    route('GET', '/models', {
      ...listing,
      operationId: 'listModels',
      respond: ({ query }) => models.list(query),
    }),
    route('POST', '/models', {
      ...registering,
      operationId: 'registerModel',
      async handle(exchange) {
        management.requireModelApi()
        const parameters = await readParameters(context, exchange, registering.query)
        sendReport(exchange, await models.register(parameters))
      },
    }),
    ...onOneVersion('/models/:model', '', 'the default version'),
    ...onOneVersion('/models/:model/:version', 'version_', 'one version'),
    route('PUT', '/models/:model/:version/set-default', {
      operationId: 'setDefault',
      description: 'Makes a version the default, once it is warm.',
      responses: { 200: report('It is the default.'), ...notFound, ...notSaved },
      handle: async (it) =>
        sendReport(it, await models.setDefault(it.param('model'), it.param('version'))),
    }),
    // KServe's wrapper asks this of TorchServe's management port.
    route('GET', '/v1/models/:model', {
      description: 'Says whether the default version has a warm worker.',
      responses: { 200: json('For KServe.', object({ name: 'string', ready: 'boolean' })) },
      respond(exchange) {
        // TorchServe drops a verb such as `:predict`.
        const [name = ''] = exchange.param('model').split(':')
        const workers = management.describe(name, undefined).flatMap((status) => status.workers)
        return { name, ready: workers.some(({ state }) => state === 'idle' || state === 'busy') }
      },
    }),
  ]
}

export function sendReport(exchange: Exchange, { text, isDone }: Report): void {
  exchange.sendJson(isDone ? 200 : 202, { status: text })
}

/** Reads the query, and over it a JSON or form body. A misspelt or `fixed` name is rejected. */
export async function readParameters(
  { logger }: ApiContext,
  exchange: Exchange,
  known: object,
  fixed: readonly string[] = [],
): Promise<Parameters> {
  const given = { ...exchange.query, ...parametersIn(await exchange.body(), exchange) }
  const unknown = Object.keys(given).filter((name) => !Object.hasOwn(known, name))
  for (const name of unknown) {
    if (fixed.includes(name))
      throw badRequest(`Parameter ${name} cannot be changed. Register the model again.`)
    const meant = suggest(name, Object.keys(known))
    if (meant !== undefined) throw badRequest(`Unknown parameter ${name}. Did you mean ${meant}?`)
  }
  if (unknown.length > 0)
    logger.warn({ requestId: exchange.id }, `Ignored the unknown parameters ${unknown.join(', ')}.`)
  return new Parameters(given)
}

function parametersIn(body: Buffer, exchange: Exchange): Record<string, unknown> {
  const text = body.length === 0 ? '' : decodeText(body).trim()
  if (text === '') return {}
  const mediaType = mediaTypeOf(exchange.raw.headers['content-type'])
  if (mediaType !== 'application/json' && !text.startsWith('{')) {
    const parts = mediaType === urlEncodedType ? parseUrlEncoded(body) : []
    return Object.fromEntries(parts.map(({ name, bytes }) => [name, bytes.toString()]))
  }
  reserveJson(body, exchange)
  checkNesting(text)
  let parsed: unknown
  try {
    // TorchServe's parser takes single quotes too.
    parsed = JSON.parse(
      text.replace(/"(?:[^"\\]|\\.)*"?|'([^']*)'/g, (all, inner) =>
        inner === undefined ? all : JSON.stringify(inner),
      ),
    )
  } catch (error) {
    throw badRequest('The body is not valid JSON.', messageOf(error))
  }
  if (isRecord(parsed)) return parsed
  throw badRequest('The body must be a JSON object of parameters.')
}
