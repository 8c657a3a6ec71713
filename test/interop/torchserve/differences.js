// Every way in which our answers may part from TorchServe's. Each `id` is a row of the tables in
// docs/migrating.md, which gives the reason.
//
// `anywhere` allows a gap in any call: `at` is its place in the answer, and `theirs` and `ours` are a
// value, a pattern or a test. `calls` turns TorchServe's answer to "DEPLOYMENT: CALL" into ours.
import { STATUS_CODES } from 'node:http'
import { serverMetadata } from '../../../dist/src/api/open-inference/operations.js'

const isPresent = (value) => value !== undefined
const added = (at, ours = isPresent) => ({ at, theirs: undefined, ours })

const changed = (fields) => (answer) => ({ ...answer, ...fields })
const withJson = (fields) => (answer) => ({ ...answer, json: { ...answer.json, ...fields } })
const withHeaders = (fields) => (answer) => ({
  ...answer,
  headers: { ...answer.headers, ...fields },
})
const forEach = (calls, change) => Object.fromEntries(calls.map((call) => [call, change]))

function serverAnswer(status, json) {
  const own = { 'x-request-id': '<uuid>', connection: 'keep-alive' }
  return ({ headers }) => ({
    status,
    phrase: STATUS_CODES[status],
    headers: { ...own, ...headers, 'content-type': 'application/json' },
    json,
  })
}

const failure = (code, type, message) => serverAnswer(code, { code, type, message })
const badRequest = (message) => failure(400, 'BadRequestException', message)

function handlerAnswer(body) {
  return ({ headers: { 'content-type': _, ...headers } }) => ({
    status: 200,
    phrase: '',
    headers,
    ...body,
  })
}

const grpcAnswer =
  (...messages) =>
  () => ({ code: 'OK', messages })
const grpcFailure = (code, details) => () => ({ code, details, messages: [] })

const needsList = (key) =>
  badRequest(`The service_envelope needs a JSON body with a list of "${key}".`)
const badMinimum = (value) =>
  badRequest(
    `Parameter min_worker must be a whole number, 0 or more, and at most 1024, not "${value}".`,
  )
const squareFor = (id) => {
  const outputs = [{ name: 'x', datatype: 'INT64', data: [1, 2, 3, 4], shape: [4] }]
  return handlerAnswer({ json: { id, model_name: 'pairs', model_version: '1.0', outputs } })
}
const http = [
  {
    id: 'Cache headers',
    anywhere: [
      { at: /^headers\.(pragma|cache-control|expires)$/, theirs: isPresent, ours: undefined },
    ],
    calls: { 'results: header Cache-Control=private': withHeaders({ 'cache-control': 'private' }) },
  },
  {
    id: 'More headers',
    anywhere: [
      added('headers.date', '<HTTP time>'),
      added('headers.keep-alive', /^timeout=\d+$/),
      added('headers.server-timing'),
      added('headers.x-model-version'),
      added('headers.x-error-code', (value, { answer }) => value && answer.status >= 400),
      added('headers.retry-after', (value, { answer }) => value > 0 && answer.status === 503),
      added(
        'headers.access-control-expose-headers',
        (_, { answer }) => 'access-control-allow-origin' in answer.headers,
      ),
    ],
  },
  {
    id: 'A response with no content type',
    anywhere: [
      added(
        'headers.x-content-type-options',
        (value, { answer }) => value === 'nosniff' && !('content-type' in answer.headers),
      ),
    ],
  },
  {
    id: "A client's `x-request-id`",
    calls: { "requests: a caller's request id": withHeaders({ 'x-request-id': 'mine' }) },
  },
  {
    id: 'A reason phrase that no handler set',
    anywhere: [
      {
        at: 'phrase',
        theirs: /^(|Server Error \(\d+\))$/,
        ours: (value, { answer }) => value === (STATUS_CODES[answer.status] ?? 'unknown'),
      },
    ],
  },
  {
    id: 'An error',
    anywhere: [
      { at: 'headers.connection', theirs: 'close', ours: 'keep-alive' },
      added('json.detail', (_, { answer }) => answer.status >= 400),
    ],
  },
  {
    id: 'A request over `max_request_size`',
    calls: {
      'settings: a request over the size limit': () =>
        failure(
          413,
          'RequestTooLargeException',
          'The request is larger than max_request_size (2000 bytes).',
        )({
          headers: {
            'access-control-allow-origin': 'https://app.example',
            'access-control-allow-methods': 'GET, POST',
            'access-control-allow-headers': 'X-Own',
          },
        }),
    },
  },
  {
    id: 'The Open Inference routes',
    calls: {
      'requests: /v2/health/live while the protocol is off': serverAnswer(200, { live: true }),
      'envelope-kservev2: /v2': withJson({ extensions: serverMetadata.extensions }),
      'envelope-kservev2: /v2/models/single/ready': serverAnswer(200, {
        name: 'single',
        ready: true,
      }),
      'envelope-kservev2: a version': (answer) => {
        const json = {
          ...squareFor('<uuid>')(answer).json,
          model_name: 'single',
          model_version: '3.0',
        }
        return handlerAnswer({ json })(answer)
      },
    },
  },
  {
    id: 'An unknown model on a KServe route',
    calls: forEach(
      ['requests: /v1/models/absent:predict', 'requests: /v2/models/absent/infer'],
      withJson({ error: 'Model not found: absent' }),
    ),
  },
  {
    id: 'Past `clientTimeoutInMills`',
    calls: {
      'queues: past the client timeout': failure(
        504,
        'GatewayTimeoutException',
        'No response within clientTimeoutInMills (200 ms).',
      ),
    },
  },
]

const tokens = [
  {
    id: 'A health probe with no key',
    calls: {
      'tokens: ping with no key': serverAnswer(200, { status: 'Healthy' }),
      'tokens: Ping with no key': grpcAnswer({ health: { json: { status: 'Healthy' } } }),
    },
  },
  {
    id: '`bearer` in lower case',
    calls: {
      'tokens: predict with the scheme in lower case': handlerAnswer({ text: 'cat at 1.0' }),
    },
  },
  {
    id: '`/token` within another path',
    calls: {
      'tokens: a model named tokenizer': failure(
        404,
        'ModelNotFoundException',
        'Model not found: tokenizer',
      ),
    },
  },
  {
    id: 'Workflows with the model API off',
    calls: {
      'snapshot: a workflow with the model API off': failure(
        405,
        'MethodNotAllowedException',
        'Requested method is not allowed, please refer to API document.',
      ),
    },
  },
]

const withModel = (fields) => (answer) => ({ ...answer, json: [{ ...answer.json[0], ...fields }] })

const management = [
  {
    id: 'Describe',
    anywhere: [
      added(/json\.0\.(handler|isolation)$/),
      added(/json\.0\.workers\.\d\.(executionProvider|threads|state)$/),
      added(/^json\.0\.(nodes|pendingRuns)$/),
    ],
  },
  {
    id: 'A wrong value, bad JSON or a misspelt parameter',
    calls: {
      'management: a minimum that is no number': badMinimum('some'),
      'management: a negative minimum': badMinimum('-1'),
      'management: bad JSON': badRequest('The body is not valid JSON.'),
    },
  },
  {
    id: 'A JSON register call with no `max_batch_delay`',
    calls: { 'management: describe one with no delay': withModel({ maxBatchDelay: 100 }) },
  },
  {
    id: 'The `runtime` parameter',
    calls: { 'management: describe every setting': withModel({ runtime: 'python' }) },
  },
  {
    id: 'A manifest with no `model`',
    calls: {
      'management: a manifest that is modelless': withJson({
        message: 'Missing Model entry in manifest file.',
      }),
    },
  },
  {
    id: 'A model config with no timeouts, or `maxBatchDelay: 0`',
    calls: {
      'settings: settings from a delay of 0': withJson({ maxBatchDelay: 0, responseTimeout: 77 }),
    },
  },
  {
    id: '`loadedAtStartup` of a model in `model_snapshot`',
    calls: { 'snapshot: the restored settings': withJson({ loadedAtStartup: true }) },
  },
]

const python = [
  {
    id: 'Several `BYTES` elements, in the `kservev2` envelope',
    calls: {
      'envelope-kservev2: each datatype': (answer) => {
        Object.assign(answer.json.outputs[2], { data: ['first', 'second'], shape: [2] })
        return answer
      },
    },
  },
  {
    id: 'A repeated form field',
    anywhere: [
      {
        at: /^json\.(data|q)$/,
        theirs: "bytearray b'2'",
        ours: "list [bytearray(b'1'), bytearray(b'2')]",
      },
    ],
  },
  {
    id: 'A body from `curl -d` that is no form',
    calls: { 'requests: JSON sent as a form': withJson({ body: `bytearray b'{"a": 1}'` }) },
  },
  {
    id: 'Reading a request header',
    calls: { 'requests: a header in another case': withJson({ 'x-mixed': '1' }) },
  },
  {
    id: '`describe`, `explain` and `url_path` headers',
    calls: {
      "requests: a caller's describe header": changed({ json: { body: "bytearray b''" } }),
      ...forEach(
        [
          'requests: the headers that /v1/models/echo:predict adds',
          'requests: the headers that /v1/models/echo:explain adds',
          'requests: the headers that /v2/models/echo/infer adds',
          'requests: the headers that /v2/models/echo/explain adds',
        ],
        withJson({ url_path: '' }),
      ),
    },
  },
  {
    id: 'A `PredictionException` or an error phrase for a batch of several',
    calls: {
      ...forEach(
        ['results: refuse 400, beside int', 'results: int, beside refuse 400'],
        withJson({ message: 'Prediction failed' }),
      ),
      ...forEach(
        ['results: status-for-all 418, beside int', 'results: int, beside status-for-all 418'],
        changed({ phrase: STATUS_CODES[418] }),
      ),
    },
  },
  {
    id: 'An exception that mentions CUDA',
    calls: {
      'results: cuda-mention': failure(503, 'InternalServerException', 'Prediction failed'),
    },
  },
  {
    id: 'A result that is not JSON, or is over `max_response_size`',
    calls: {
      'results: int, beside set': handlerAnswer({ json: 7 }),
      'settings: a result over the size limit': withJson({
        message: 'The response has 5000 bytes, over max_response_size (4000).',
      }),
    },
  },
  {
    id: 'A body that does not fit the envelope',
    calls: {
      'envelope-json: no instances': needsList('instances'),
      'envelope-json: an empty list': needsList('instances'),
      'envelope-kserve: no instances': needsList('instances'),
      'envelope-kserve: not JSON': badRequest(
        'The body is not valid JSON: Expecting value: line 1 column 1 (char 0)',
      ),
      'envelope-kservev2: no inputs': needsList('inputs'),
      'envelope-kservev2: a wrong shape': badRequest(
        'Each input needs a name, a datatype, and data that fill its shape: 4 values do not fill [3]',
      ),
    },
  },
  {
    id: 'JSON with no content type, in the `json` envelope',
    calls: { 'envelope-json: JSON with no type': handlerAnswer({ json: { predictions: ['1'] } }) },
  },
  {
    id: 'A batch in a KServe envelope',
    calls: {
      'envelope-kserve: request 1 of a batch': handlerAnswer({ json: { predictions: ['1', '2'] } }),
      'envelope-kserve: request 2 of a batch': handlerAnswer({ json: { predictions: ['3'] } }),
      'envelope-kservev2: request 1 of a batch': squareFor('a'),
      'envelope-kservev2: request 2 of a batch': squareFor('b'),
    },
  },
]

const workflows = [
  {
    id: "A node's 4xx",
    calls: {
      "workflows: a node's refuse": failure(422, 'InternalServerException', 'not this one'),
      "workflows: a node's status": failure(422, 'InternalServerException', '{\n  "odd": true\n}'),
    },
  },
  {
    id: 'A spec that cannot be read',
    calls: {
      'workflows: a spec: unparsable': (answer) =>
        serverAnswer(400, { ...answer.json, code: 400 })(answer),
    },
  },
]

const listed = ['acts', 'cat', 'echo'].map((name) => ({
  modelName: name,
  modelUrl: `${name === 'cat' ? 'first' : name}.mar`,
}))

const grpc = [
  {
    id: '`ListModels` with no `limit`',
    calls: { 'grpc: list with no limit': grpcAnswer({ msg: { json: { models: listed } } }) },
  },
  {
    id: 'Registering twice; unregistering the default version',
    calls: {
      'grpc: register twice': grpcFailure(
        'ABORTED',
        'Model version 1.0 is already registered for model cat\norg.pytorch.serve.http.ConflictStatusException',
      ),
      'grpc: unregister the default of two': grpcFailure(
        'FAILED_PRECONDITION',
        'Cannot remove default version for model cat\norg.pytorch.serve.http.InvalidModelVersionException',
      ),
    },
  },
  {
    id: 'A handler runs out of memory',
    calls: { 'grpc: memory-error': changed({ code: 'RESOURCE_EXHAUSTED' }) },
  },
  {
    id: 'A handler sets an error status on its response',
    calls: {
      'grpc: status 404 Lost': grpcFailure(
        'NOT_FOUND',
        `${JSON.stringify({ seen: [404, 'Lost'] }, null, 2)}\norg.pytorch.serve.http.InternalServerException`,
      ),
    },
  },
  {
    id: '`StreamPredictions` on a handler that does not stream',
    calls: {
      'grpc: a stream from a handler that sends none': changed({ code: 'OK', details: undefined }),
    },
  },
  {
    id: '`Predictions` with a `sequence_id`',
    calls: {
      'sequences: a sequence by unary gRPC': grpcAnswer({
        prediction: { json: { total: 5, start: null } },
      }),
    },
  },
  {
    id: '`StreamPredictions2`',
    calls: {
      'sequences: a two-way stream to an unknown model': changed({
        code: 'OK',
        details: undefined,
      }),
    },
  },
  {
    id: '`GRPCInferenceService`',
    calls: {
      'envelope-kservev2: ServerMetadata': grpcAnswer(serverMetadata),
      'grpc: the open protocol while it is off': grpcAnswer({ live: true }),
    },
  },
]

const metrics = [
  {
    id: '`/metrics` with no `metrics_mode`, or with `log`',
    anywhere: [
      added(
        'metrics.ts_inference_requests_total',
        (_, { call }) => call === 'settings: metrics with no metrics_mode',
      ),
    ],
  },
  {
    id: 'Series',
    anywhere: [added(/^metrics\.ortserve_\w+$/), added(/^metrics\.(HandlerTime|Requests5XX)$/)],
  },
]

export const differences = [http, tokens, management, python, workflows, grpc, metrics].flat()
