import { workerStates } from '../../base/core/servable.js'
import {
  type About,
  arrayOf,
  type Content,
  field,
  json,
  type Operation,
  objectOf,
  type QueryParameters,
} from '../openapi/operation.js'

const liveSettings = {
  batch_size: field('integer', 'The most requests in one batch.'),
  max_batch_delay: field('integer', 'Milliseconds that a request waits for its batch to fill.'),
  response_timeout: field('integer', 'Seconds that a worker may take over a batch.'),
}
const ignored = field('integer', 'Accepted, and ignored.')

function synchronous(fallback: boolean): QueryParameters {
  return { synchronous: { ...field('boolean', 'Waits for the workers.'), default: fallback } }
}

/** The routes take their lists of known names from these two. */
export const registerParameters = {
  url: { ...field('string', 'A name in the model store, or a URL.'), isRequired: true },
  model_name: field('string', "Replaces the manifest's name."),
  handler: field('string', "Replaces the manifest's handler."),
  runtime: {
    ...field('string', "It is only checked: the handler's file decides what runs it."),
    enum: ['PYTHON', 'PYTHON3', 'LSP'],
  },
  ...liveSettings,
  startup_timeout: field('integer', 'Seconds that a worker may take to load.'),
  initial_workers: field('integer', 'Workers to start. If no config gives a number either, none.'),
  ...synchronous(true),
  s3_sse_kms: { ...field('boolean', 'Signs the download for S3.'), default: false },
} satisfies QueryParameters

export const scaleParameters: QueryParameters = {
  min_worker: { ...field('integer', 'The fewest workers.'), default: 1 },
  max_worker: field('integer', 'The most workers. The default is min_worker.'),
  number_gpu: ignored,
  ...synchronous(false),
  timeout: ignored,
  ...liveSettings,
}

const names = {
  modelName: field('string', 'The name under which it is registered.'),
  modelUrl: field('string', 'Where it was loaded from.'),
}

const nextPageToken = field('string', 'Present if the page is full.')
const page = objectOf({ nextPageToken, models: arrayOf(objectOf(names)) }, ['nextPageToken'])

const worker = objectOf({
  id: field('string', 'A number that no other worker has.'),
  startTime: field('string', 'In UTC.'),
  status: { type: 'string', enum: ['READY', 'UNLOADING'] },
  state: { type: 'string', enum: workerStates },
  gpu: field('boolean', 'Whether it runs on a GPU.'),
})

const model = objectOf(
  {
    ...names,
    modelVersion: field('string', 'From its manifest.'),
    minWorkers: field('integer', 'The fewest workers.'),
    maxWorkers: field('integer', 'The most workers.'),
    batchSize: field('integer', 'The most requests in one batch.'),
    maxBatchDelay: field('number', 'Milliseconds that a request waits for its batch to fill.'),
    workers: arrayOf(worker),
    jobQueueStatus: objectOf({
      remainingCapacity: field('integer', 'How many more requests may wait.'),
      pendingRequests: field('integer', 'How many are waiting.'),
    }),
    customizedMetadata: field('object', 'What the handler says of itself.'),
  },
  ['customizedMetadata'],
)

export function report(description: string): Content {
  return { description, schema: objectOf({ status: field('string', 'What was done.') }) }
}

const accepted = report('The workers are being started or stopped.')
const wrongParameter = 'A parameter is wrong, or the key is.'
const notFound = 'There is no such model or version.'
const switchedOff = 'The model API is off.'
const noWorkers = { 500: 'The workers could not start.', 507: 'A worker ran out of memory.' }

function onVersion(idPrefix: string, path: string, which: string): Operation[] {
  return [
    {
      id: `${idPrefix}describeModel`,
      method: 'GET',
      path,
      description: `Describes ${which}. The version "all" gives each of them.`,
      query: { customized: { ...field('boolean', 'Asks the handler too.'), default: false } },
      responses: {
        200: json('One entry for each version.', arrayOf(model)),
        404: notFound,
        503: 'No worker can ask the handler.',
      },
    },
    {
      id: `${idPrefix}setAutoScale`,
      method: 'PUT',
      path,
      description: `Scales ${which}, or changes its settings, with no failed request.`,
      query: scaleParameters,
      responses: {
        200: report('The change is made.'),
        202: accepted,
        400: wrongParameter,
        404: notFound,
        ...noWorkers,
      },
    },
    {
      id: `${idPrefix}unregisterModel`,
      method: 'DELETE',
      path,
      description: `Unloads ${which}, once the requests that it accepted are answered.`,
      query: { synchronous: field('boolean', 'Ignored: the call always waits.'), timeout: ignored },
      responses: {
        200: report('It is unloaded.'),
        403: 'It is the default version, and there are others.',
        404: notFound,
        405: switchedOff,
        408: 'It is still answering requests after unregister_model_timeout.',
        409: 'A workflow uses it.',
      },
    },
  ]
}

export const oneModelOperations: readonly Operation[] = [
  ...onVersion('', '/models/:model', 'the default version'),
  ...onVersion('version_', '/models/:model/:version', 'one version'),
  {
    id: 'setDefault',
    method: 'PUT',
    path: '/models/:model/:version/set-default',
    description: 'Makes a version the default, once it is warm.',
    responses: { 200: report('It is the default.'), 404: notFound },
  },
]

export const managementOperations: readonly Operation[] = [
  {
    id: 'listModels',
    method: 'GET',
    path: '/models',
    description: 'Lists the models by name.',
    query: {
      limit: { ...field('integer', 'The size of a page, at most 100.'), default: 100 },
      next_page_token: field('string', 'From the page before.'),
    },
    responses: { 200: json('One page.', page) },
  },
  {
    id: 'registerModel',
    method: 'POST',
    path: '/models',
    description: 'Loads a model. The parameters may also come as a JSON or form body.',
    query: registerParameters,
    responses: {
      200: report('It is registered.'),
      202: accepted,
      400: 'A parameter, the download, the archive or the key is wrong.',
      404: 'Nothing is at that URL, or the URL is not allowed.',
      405: switchedOff,
      409: 'That name and version are taken.',
      ...noWorkers,
    },
  },
  ...oneModelOperations,
]

/** What TorchServe's document says of a call, and that it may not be saved. */
export function aboutCall(id: string): About {
  const operation = managementOperations.find((it) => it.id === id) as Operation
  const isChange = operation.method !== 'GET'
  const unsaved = { 507: 'The change cannot be saved, or a worker ran out of memory.' }
  const version = { model_version: field('string', 'Another version than the default.') }
  const query = id === 'setAutoScale' ? { ...operation.query, ...version } : operation.query
  return { ...operation, query, responses: { ...operation.responses, ...(isChange && unsaved) } }
}
