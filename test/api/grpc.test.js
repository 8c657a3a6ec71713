import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { connect } from 'node:http2'
import { join } from 'node:path'
import t from 'tap'
import { call, serve, set } from '../support/cli.js'
import {
  gatedHandler,
  openApi,
  openGate,
  slowLoadingHandler,
  until,
  untilQueued,
} from '../support/control.js'
import { modelFolder } from '../support/files.js'
import { affine } from '../support/graphs.js'
import { grpcClient, requestFor, services } from '../support/grpc-client.js'
import { openSocket } from '../support/sockets.js'

const handler = `
  async function* count(fails) {
    yield 'one'
    yield 'two'
    if (fails) throw new Error('no three')
  }
  function answer({ id, body, fields, headers }) {
    if (body.status) return Object.assign(new Error(body.message), { statusCode: body.status })
    if (body.stream) return count(body.fails)
    return { id, headers, sizes: Object.values(fields).map((it) => it.length) }
  }
  export default { handle: (requests) => requests.map(answer) }`

const pythonHandler = `
from ts.utils.util import PredictionException

def handle(data, context):
    if data is None:
        return None
    if context.get_request_header(0, "describe") == "True":
        return [{"from": "python"}]
    if data[0]["data"] == b"large":
        raise PredictionException("Too large", 413)
    context.set_response_status(418 if data[0]["data"] == b"tea" else 201)
    return [data[0]["data"]]
`

const sum = {
  yaml: 'sequenceBatching: true\nsequenceMaxIdleMSec: 600000\nmaxNumSequence: 9',
  handler: `
    const sums = new Map()
    function add({ bytes, headers: { ts_request_sequence_id: id } }) {
      if (String(bytes) === 'exit') process.exit(1)
      return String(sums.set(id, (sums.get(id) ?? 0) + Number(bytes)).get(id))
    }
    export default { handle: (requests) => requests.map(add) }`,
}

const files = {
  ...modelFolder('sum', sum),
  ...modelFolder('sum2', { ...sum, name: 'sum', version: '2.0' }),
  'a.onnx': affine(),
  ...modelFolder('echo', { handler }),
  ...modelFolder('echo2', { name: 'echo', version: '2.0', handler }),
  ...modelFolder('py', { handler: 'py.py', files: { 'py.py': pythonHandler } }),
  ...modelFolder('gated', { handler: gatedHandler, yaml: 'jobQueueSize: 3' }),
  ...modelFolder('slow', { handler: slowLoadingHandler }),
}
const settings = ['max_request_size=1000000', 'default_workers_per_model=1']
const args = [...openApi, ...set(...settings)]
const server = await serve(t, [...args, '--models', 'a.onnx', 'echo', 'gated', 'py'], { files })
const client = grpcClient(t, server)

const echo = (body, more) => requestFor('echo', JSON.stringify(body), more)
const jsonOf = ({ texts }) => JSON.parse(texts[0])
const outcomeOf = ({ code, details }) => [code, details]
const internal = 'org.pytorch.serve.http.InternalServerException'
const notFound = 'org.pytorch.serve.archive.model.ModelNotFoundException'
const withId = (id) => ({ metadata: { 'x-request-id': id } })
const recordOf = (id) => server.logged(({ requestId }) => requestId === id)

t.test('it pings and predicts, and logs each call', async (t) => {
  t.strictSame((await client.Ping()).texts, ['{\n  "status": "Healthy"\n}'])
  const response = await client.Predictions(
    requestFor('a', '{"inputs": [[1, 2, 3, 4]]}'),
    withId('p'),
  )
  t.strictSame(jsonOf(response), { outputs: { y: [[3, 5, 7, 9]] } })
  t.equal(response.trailers['x-request-id'], 'p')
  const url = `/${services.inference}/Predictions`
  t.hasStrict(await recordOf('p'), { method: 'gRPC', url, status: 0 })

  const input = { large: Buffer.alloc(900_000, 255), empty: Buffer.alloc(0) }
  const request = { model_name: 'echo', model_version: '1.0', sequence_id: 's', input }
  t.strictSame(jsonOf(await client.Predictions(request, withId('q'))), {
    id: 'q',
    headers: { ts_request_sequence_id: 's' },
    sizes: [900_000, 0],
  })
})

t.test("failures have TorchServe's codes and texts", async (t) => {
  const failing = (status) => echo({ status, message: 'No' })
  for (const [request, ...expected] of [
    [{}, 'INTERNAL', 'Parameter model_name is required.\nBadRequestException.()'],
    [requestFor('none', ''), 'INTERNAL', `Model not found: none\n${notFound}`],
    [echo({}, { model_version: '9' }), 'INTERNAL', /^Model version: 9 .*\n.*VersionNotFound/],
    [requestFor('a', '{"inputs": [[1]]}'), 'INVALID_ARGUMENT', /BadRequestException$/],
    [failing(404), 'NOT_FOUND', `No\n${internal}`],
    [failing(418), 'FAILED_PRECONDITION'],
    [failing(429), 'RESOURCE_EXHAUSTED'],
    [failing(502), 'INTERNAL'],
    [requestFor('py', 'large'), 'RESOURCE_EXHAUSTED', `Too large\n${internal}`],
    [requestFor('py', 'tea'), 'FAILED_PRECONDITION', `tea\n${internal}`],
    [requestFor('echo', Buffer.alloc(1_000_001)), 'RESOURCE_EXHAUSTED', /larger than max/],
  ]) {
    t.match(outcomeOf(await client.Predictions(request)), expected)
  }
  t.hasStrict(await client.Predictions(requestFor('py', 'made')), { code: 'OK', texts: ['made'] })
  t.equal((await client.Predictions([])).details, 'The call ended with no request.')
})

t.test('any text of an error reaches the client, cut to what trailers hold', async (t) => {
  const message = `100% \ud800\n${'é'.repeat(20_000)}`
  const { details } = await client.Predictions(echo({ status: 422, message }))
  t.match(details, /^100% \ufffd\né{100,1000}\.\.\.\norg\.pytorch/)
  const { trailers } = await client.Predictions(echo({ status: 1, message }))
  t.match(decodeURI(trailers['ortserve-detail']), /^100% \ufffd\né+\.\.\.$/)
})

t.test('a stream comes in messages, and a plain response as one', async (t) => {
  const whole = await client.StreamPredictions(echo({ stream: true }))
  t.strictSame([whole.code, whole.texts], ['OK', ['one', 'two']])
  const broken = await client.StreamPredictions(echo({ stream: true, fails: true }))
  t.strictSame([broken.code, broken.texts], ['UNAVAILABLE', ['one', 'two']])
  const plain = await client.StreamPredictions(requestFor('py', 'once'))
  t.strictSame([plain.code, plain.texts], ['OK', ['once']])
  t.strictSame((await client.Predictions(echo({ stream: true }))).texts, ['onetwo'])
})

t.test('StreamPredictions2 answers in order, and goes on after an error', async (t) => {
  const sequence = { sequence_id: 's' }
  const many = Array.from({ length: 40 }, (_, n) => String(n))
  const { code, messages, texts } = await client.StreamPredictions2([
    echo({}),
    requestFor('none', '', sequence),
    echo({ stream: true }, sequence),
    ...many.map((text) => requestFor('py', text, sequence)),
  ])
  t.strictSame([code, texts], ['OK', ['', '', 'one', 'two', ...many]])
  t.hasStrict(messages[0].status, { code: 13, message: 'Parameter sequenceId is required.' })
  t.strictSame(messages[1].status.details, [
    {
      type_url: 'type.googleapis.com/google.rpc.ErrorInfo',
      value: Buffer.from([10, notFound.length, ...Buffer.from(notFound)]),
    },
  ])
  t.equal((await client.StreamPredictions2([])).code, 'OK')
})

t.test('a sequence whose state is lost is rejected, over gRPC and HTTP', async (t) => {
  const register = (url) => server.manage('POST', `/models?url=${url}&initial_workers=1`)
  const scale = (count) => server.manage('PUT', `/models/sum?min_worker=${count}&synchronous=true`)
  const add = (id, body) => server.predict('sum', body, { headers: { ts_request_sequence_id: id } })
  const causes = {
    exit: async () => {
      await add('other', 'exit')
      await scale(1)
    },
    'scale down': () => scale(0).then(() => scale(1)),
    reload: () => server.manage('DELETE', '/models/sum').then(() => register('sum')),
    'new default': () =>
      register('sum2').then(() => server.manage('PUT', '/models/sum/2.0/set-default')),
  }
  const message = 'The state of this sequence is lost.'
  await register('sum')
  for (const [id, lose] of Object.entries(causes)) {
    t.strictSame([(await add(id, '5')).text, (await add(id, '5')).text], ['5', '10'], id)
    await lose()
    t.hasStrict((await add(id, '5')).body, { code: 409, message })
    const step = requestFor('sum', '5', { sequence_id: id })
    t.match(outcomeOf(await client.Predictions(step)), ['ABORTED', message])
    t.hasStrict((await client.StreamPredictions2([step])).messages[0].status, { code: 10, message })
    const metadata = { ts_request_sequence_id: id, ts_request_sequence_start: 'true' }
    t.strictSame((await client.Predictions(requestFor('sum', '5'), { metadata })).texts, ['5'])
    t.equal((await add(id, '1')).text, '6')
  }
  const named = { headers: { ts_request_sequence_id: 'reload' } }
  t.equal((await server.predict('sum/2.0', '2', named)).text, '2', 'versions keep their own')
  const fromEarlierServer = `ts-seq-${crypto.randomUUID()}`
  t.equal((await add(fromEarlierServer, '5')).status, 409)
  for (const version of ['1.0', '2.0']) await server.manage('DELETE', `/models/sum/${version}`)

  const sequences = readFileSync(join(server.cwd, '.ortserve/sequences'))
  const later = await serve(t, [...args, 'sum'], {
    files: { ...files, '.ortserve/sequences': sequences },
  })
  t.match((await later.predict('sum', '5', named)).body, {
    message,
    detail: /server has restarted/,
  })
})

t.test('models are managed as over HTTP', async (t) => {
  const say = async (method, request) => (await client[method](request)).texts[0]
  const model = { model_name: 'b' }
  const timing = { batch_size: 2, max_batch_delay: 3, response_timeout: 4, startup_timeout: 50 }
  t.equal(
    await say('RegisterModel', { ...model, ...timing, url: 'a.onnx', synchronous: true }),
    'Model "b" Version: 1.0 registered with 1 initial workers',
  )
  const described = jsonOf(await client.DescribeModel(model))
  t.strictSame(described, (await server.manage('GET', '/models/b')).body)
  t.hasStrict(described[0], {
    batchSize: 2,
    maxBatchDelay: 3,
    responseTimeout: 4,
    startupTimeout: 50,
  })
  t.hasStrict(jsonOf(await client.DescribeModel({ model_name: 'py', customized: true }))[0], {
    customizedMetadata: { from: 'python' },
  })

  const scaling = { ...model, synchronous: true }
  t.equal(await say('ScaleWorker', scaling), 'Workers scaled to 1 for model: b')
  t.equal(
    await say('ScaleWorker', { ...scaling, model_version: '1.0', min_worker: 0 }),
    'Workers scaled to 0 for model: b, version: 1.0',
  )
  t.equal(await say('UnregisterModel', model), 'Model "b" unregistered')

  t.equal(
    await say('RegisterModel', { url: 'echo2', batch_size: 0 }),
    'Processing worker updates...',
  )
  t.match(await say('SetDefault', { model_name: 'echo', model_version: '2.0' }), /to "2.0"$/)
  t.equal(
    jsonOf(await client.DescribeModel({ model_name: 'echo', model_version: 'all' })).length,
    2,
  )
  t.strictSame(jsonOf(await client.ListModels()), (await server.manage('GET', '/models')).body)
  t.strictSame(jsonOf(await client.ListModels({ limit: 1, next_page_token: 1 })), {
    nextPageToken: '2',
    models: [{ modelName: 'echo', modelUrl: 'echo2' }],
  })

  for (const [method, request, ...expected] of [
    ['DescribeModel', model, 'NOT_FOUND', `Model not found: b\n${notFound}`],
    ['DescribeModel', { ...model, customized: true }, 'INTERNAL', 'Model not found: b'],
    ['RegisterModel', {}, 'INVALID_ARGUMENT', 'Parameter url is required.'],
    ['RegisterModel', { url: 'a.onnx', runtime: 'x' }, 'INVALID_ARGUMENT', 'RuntimeType'],
    ['RegisterModel', { url: 'none.mar' }, 'NOT_FOUND', 'Model not found at: none.mar'],
    ['RegisterModel', { url: 'a.onnx' }, 'ABORTED', 'already registered'],
    ['ScaleWorker', { model_name: 'a', min_worker: 2, max_worker: 1 }, 'INVALID_ARGUMENT'],
    ['SetDefault', { model_name: 'a', model_version: '9' }, 'NOT_FOUND'],
    ['UnregisterModel', {}, 'INVALID_ARGUMENT'],
    ['UnregisterModel', { model_name: 'echo' }, 'FAILED_PRECONDITION', 'default version'],
  ]) {
    t.match(outcomeOf(await client[method](request)), expected, method)
  }
})

t.test('what a web page can send is not taken for a call', async (t) => {
  const url = `http://${server.grpcManagement}`
  const path = `/${services.management}/UnregisterModel`
  const body = Buffer.from([0, 0, 0, 0, 3, 10, 1, ...Buffer.from('a')])
  await t.rejects(call(url + path, { method: 'POST', body }))
  const session = connect(url)
  t.teardown(() => session.destroy())
  for (const headers of [
    { ':method': 'POST', 'content-type': 'text/plain' },
    { ':method': 'OPTIONS' },
  ]) {
    const request = session.request({ ':path': path, ...headers }).end(body)
    t.equal((await once(request, 'response'))[0][':status'], 415)
  }
  t.equal((await server.describe('a')).modelName, 'a')
})

t.test(
  'a deadline or a cancel frees its place in the queue, and a stop loses no call',
  async (t) => {
    const gated = (text, init) => client.Predictions(requestFor('gated', text), init)
    const first = gated('first')
    await server.logged(/^started first/)

    const left = gated('left', withId('left'))
    await untilQueued(server, 'gated', 1)
    left.stream.cancel()
    t.equal((await recordOf('left')).status, 1)
    const late = await gated('late', { deadline: Date.now() + 200 })
    t.equal(late.code, 'DEADLINE_EXCEEDED')
    await untilQueued(server, 'gated', 0)

    const inStream = client.StreamPredictions2()
    inStream.stream.write(requestFor('gated', 'streamed', { sequence_id: 's' }))
    const accepted = [first, gated('second'), gated('third')]
    await untilQueued(server, 'gated', 3)
    t.match(outcomeOf(await gated('fourth')), [
      'INTERNAL',
      /has no worker.*\nInternalServerException/,
    ])
    const loading = client.RegisterModel({ url: 'slow', synchronous: true })
    await until(() => server.describe('slow'))
    const silent = await openSocket(t, `http://${server.grpcInference}`)

    const ended = server.stop()
    await until(async () => (await call(`${server.inference}/ping`)).status === 500)
    const newcomer = grpcClient(t, server)
    t.hasStrict(jsonOf(await newcomer.Ping()), { status: 'Unhealthy' })
    t.match(outcomeOf(await newcomer.Predictions(echo({}))), ['UNAVAILABLE', 'is stopping'])

    openGate(server, 'gated')
    t.strictSame(
      (await Promise.all(accepted)).map(({ code, texts }) => [code, ...texts]),
      ['first', 'second', 'third'].map((text) => ['OK', text]),
    )
    t.hasStrict(await inStream, { code: 'UNAVAILABLE', texts: ['streamed'] })
    t.equal((await loading).code, 'UNAVAILABLE')
    openGate(server, 'slow')
    await silent.closed
    t.match(await ended, { code: 0, stderr: /^$/ })
    t.notOk(server.logs.some(({ msg }) => /^started (left|late)/.test(msg)))
  },
)
