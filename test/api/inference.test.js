import { once } from 'node:events'
import { request } from 'node:http'
import { connect } from 'node:net'
import { text } from 'node:stream/consumers'
import t from 'tap'
import { call, serve } from '../support/cli.js'
import { gatedHandler, metricValue, openApi, openGate, untilQueued } from '../support/control.js'
import { modelFolder } from '../support/files.js'

const echoFields =
  'export default { handle: (requests, { modelName }) => requests.map(({ fields, bytes }) => ({ modelName, fields, size: bytes.length })) }'
const files = {
  ...modelFolder('echo', { handler: echoFields }),
  ...modelFolder('gated', { handler: gatedHandler, yaml: 'jobQueueSize: 5' }),
  ...modelFolder('hasty', { handler: gatedHandler, yaml: 'clientTimeoutInMills: 200' }),
}
const server = await serve(
  t,
  [...openApi, '--models', 'echo', 'gated', 'hasty', '--set', 'max_request_size=100000'],
  { files },
)
const post = (path, body, init) => call(server.inference + path, { method: 'POST', body, ...init })
const startedOn = (model) =>
  server.logs.filter((it) => it.model === model && /^started/.test(it.msg)).map(({ msg }) => msg)

t.test('the routes that predict, and which of them pass the query on', async (t) => {
  const routes = {
    '/predictions/echo/?q=1': {},
    '/predictions/echo/1.0/any/more?q=1': {},
    '/invocations?model_name=echo': { model_name: 'echo' },
    '/models/echo/invoke?q=1&q=2': { q: ['1', '2'] },
    '/echo/predict?q=1': { q: '1' },
    '/echo/1.0/predict': {},
  }
  for (const [path, fields] of Object.entries(routes))
    t.strictSame((await post(path, 'abc')).body, { modelName: 'echo', fields, size: 3 }, path)
  const [response] = await once(
    request(`${server.inference}/predictions/echo`, {
      method: 'GET',
      headers: { 'content-length': 2 },
    }).end('ab'),
    'response',
  )
  t.match(JSON.parse(await text(response)), { size: 2 }, 'a GET may have a body')
})

t.test('/invocations finds its model', async (t) => {
  const form = new FormData()
  form.set('model_name', 'echo')
  for (const body of [form, new URLSearchParams(form)])
    t.match((await post('/invocations', body)).body, { modelName: 'echo' })
  t.strictSame((await post('/invocations', 'x')).body, {
    code: 400,
    type: 'BadRequestException',
    message: 'Parameter model_name is required.',
  })
  const lone = await serve(t, ['echo'], { files })
  t.match((await call(`${lone.inference}/invocations`, { method: 'POST' })).body, {
    modelName: 'echo',
  })
})

t.test("errors have TorchServe's status, type and message", async (t) => {
  const notAllowed = [
    405,
    'MethodNotAllowedException',
    'Requested method is not allowed, please refer to API document.',
  ]
  const cases = [
    [post('/predictions/nope'), 404, 'ModelNotFoundException', 'Model not found: nope'],
    [
      post('/predictions/echo/2'),
      404,
      'ModelVersionNotFoundException',
      'Model version: 2 does not exist for model: echo',
    ],
    [
      post('/nowhere'),
      404,
      'ResourceNotFoundException',
      'Requested resource is not found, please refer to API document.',
    ],
    [post('/predictions/%zz'), 400, 'BadRequestException', 'Invalid HTTP message.'],
    [post('/'), ...notAllowed],
    [server.manage('POST', '/models/echo'), ...notAllowed],
  ]
  for (const [response, code, type, message] of cases) {
    const { status, body, headers } = await response
    t.hasStrict({ status, ...body }, { status: code, code, type, message })
    t.match(headers.get('x-request-id'), /^[\da-f-]{36}$/)
  }
  const socket = connect(new URL(server.inference).port, '127.0.0.1').end('not http\r\n\r\n')
  t.match(await text(socket), /^HTTP\/1.1 400.*"message": "Invalid HTTP message."/s)
})

t.test('a body over max_request_size is rejected, with or without a length', async (t) => {
  t.equal((await post('/predictions/echo', Buffer.alloc(100000))).body.size, 100000)
  const large = Buffer.alloc(3_000_000)
  for (const body of [large, new Blob([large]).stream()]) {
    t.match((await post('/predictions/echo', body, { duplex: 'half' })).body, {
      code: 413,
      message: /max_request_size \(100000 bytes\)/,
    })
  }
})

t.test("a client's request id is kept, in the response and in the log", async (t) => {
  const id = 'mine "quoted" {}'
  const { headers } = await post('/predictions/echo?secret=1', '', {
    headers: { 'x-request-id': id },
  })
  t.equal(headers.get('x-request-id'), id)
  t.hasStrict(await server.logged(({ requestId }) => requestId === id), {
    method: 'POST',
    url: '/predictions/echo',
    status: 200,
  })
})

t.test('a full queue rejects at once, and a client who left is never started', async (t) => {
  const running = server.predict('gated', 'running')
  await server.logged(/started running/)
  const leaving = new AbortController()
  const left = server.predict('gated', 'left', { signal: leaving.signal }).catch(() => {})
  const waiting = ['1', '2', '3', '4'].map((body) =>
    server.predict('gated', body, { headers: { 'x-request-id': 'same' } }),
  )
  await untilQueued(server, 'gated', 5)
  t.match((await server.predict('gated', 'extra')).body, {
    code: 503,
    type: 'ServiceUnavailableException',
    detail: /queue is full \(5\)/,
  })

  const scrape = await server.scrape()
  const value = (name, labels) => metricValue(scrape, name, { model_name: 'gated', ...labels })
  t.strictSame(
    [
      value('ortserve_queue_depth'),
      value('ortserve_requests_pending'),
      value('ortserve_workers', { state: 'busy' }),
    ],
    [5, 6, 1],
  )

  leaving.abort()
  await Promise.all([left, untilQueued(server, 'gated', 4)])
  openGate(server, 'gated')
  t.strictSame(
    (await Promise.all([running, ...waiting])).map(({ text }) => text),
    ['running', '1', '2', '3', '4'],
  )
  await server.predict('gated', 'last')
  await server.logged(/started last/)
  t.strictSame(
    startedOn('gated').sort(),
    ['1', '2', '3', '4', 'last', 'running'].map((body) => `started ${body}`),
  )
  t.equal(
    metricValue(await server.scrape(), 'ortserve_requests_total', {
      model_name: 'gated',
      outcome: 'cancelled',
    }),
    1,
  )
})

t.test('a request past its deadline gets 504, and does not start', async (t) => {
  const first = server.predict('hasty', 'hasty-1')
  await server.logged(/started hasty-1/)
  for (const { body } of await Promise.all([first, server.predict('hasty', 'hasty-2')])) {
    t.match(body, { code: 504, message: /clientTimeoutInMills \(200 ms\)/ })
  }
  openGate(server, 'hasty')
  await server.manage('DELETE', '/models/hasty')
  await server.logged(/Unregistered/)
  t.strictSame(startedOn('hasty'), ['started hasty-1'])
})
