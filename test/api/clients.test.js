// One client's keys, job ids and data never reach another.
import { readFileSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { RequestMemory } from '../../dist/src/base/core/request-memory.js'
import { Jobs } from '../../dist/src/serving/jobs/jobs.js'
import { embeddedJobStore } from '../../dist/src/storage/embedded/stores.js'
import { rawCall } from '../runtime/python/support.js'
import { call, serve } from '../support/cli.js'
import { FakeClock } from '../support/clock.js'
import { until } from '../support/control.js'
import { modelFolder, tempFolder, writeFiles } from '../support/files.js'
import { grpcClient, requestFor } from '../support/grpc-client.js'
import { asJob, handlerTools, notes, workflowFolder } from '../support/workflows.js'

const [a, b, admin] = ['a', 'b', 'admin'].map((name) => `${name}-0123456789abcdef`)
const as = (key, headers) => ({ headers: { authorization: `Bearer ${key}`, ...headers } })
const keyed = (token, key) => as(token, { 'idempotency-key': key })

const inPairs = 'batchSize: 2\nmaxBatchDelay: 600000\nminWorkers: 1\nmaxWorkers: 1'
const secretUrl = 'postgres://app:p/w@db/app'
const script = `${handlerTools} export default { handle(requests) {
  const [how] = requests.map(({ bytes }) => String(bytes)).filter((it) => !it.startsWith('card'))
  const text = requests.map(({ bytes }) => String(bytes)).join()
  const error = new Error(text)
  if (how === 'status') throw refusal(422, text)
  if (how === 'bare') throw text
  if (how === 'returned') return requests.map(() => error)
  if (how === 'rejected') return requests.map(() => Promise.reject(error))
  if (how === 'stream') return requests.map(async function* () { throw error })
  if (how === 'stray') return new Promise(() => setImmediate(() => { throw error }))
  if (how === 'own') return requests.map(({ bytes }) => new Error(String(bytes)))
  if (how === 'secret') throw new Error('No answer from ${secretUrl}')
  return requests.map(({ bytes }) => BigInt(String(bytes)))
} }`
const python = `
  from ts.handler_utils.utils import send_intermediate_predict_response
  from ts.utils.util import PredictionException

  def handle(data, context):
      if data is None: return None
      words = [row.get('body') or row['data'].decode() for row in data]
      if 'status' in words: raise PredictionException(str(words), 422)
      if 'memory' in words: raise MemoryError(str(words))
      if 'secret' in words: raise OSError('No answer from ${secretUrl}')
      if 'chunk' in words: send_intermediate_predict_response(words, context.request_ids, str(words), 409, context)
      if 'phrase' in words:
          context.set_all_response_status(500, str(words))
          return ['', '']
      return [int(word) for word in words]`

const files = {
  ...modelFolder('js', { handler: script, yaml: inPairs }),
  ...modelFolder('child', { handler: script, yaml: `${inPairs}\nisolation: process` }),
  ...modelFolder('py', { python, yaml: inPairs }),
  ...workflowFolder('w', 'models: {retry-attempts: 0, js: {model: js}}\ndag: {js: []}'),
  ...modelFolder('history', {
    yaml: 'sequenceBatching: true\nsequenceMaxIdleMSec: 600000\nmaxNumSequence: 9\nminWorkers: 1',
    python: `
      seen = {}
      def handle(data, context):
          if data is None: return None
          id = context.get_sequence_id(0)
          seen[id] = seen.get(id, '') + (data[0].get('body') or data[0]['data'].decode())
          context.set_response_header(0, context.header_key_sequence_id, id)
          return [seen[id]]`,
  }),
  ...modelFolder('count', {
    handler: `${handlerTools} export default { async handle([{ body }]) {
      const runs = note(String(body))
      if (body === 'held') await gate('never')
      if (body === 'outage' && existsSync('outage')) throw new Error('down')
      return [/^\\d{3}$/.test(body) ? refusal(Number(body), 'run ' + runs) : body + ' ' + runs]
    } }`,
  }),
}
const server = await serve(
  t,
  ['--model-store', '.', '--models', 'all', '--set', 'load_workflows=w'],
  {
    files,
    env: { TS_INFERENCE_KEYS: `${a},${b}`, TS_MANAGEMENT_KEYS: admin, LOG_LOCATION: '.logs' },
  },
)
const post = (path, body, init) => call(server.inference + path, { method: 'POST', body, ...init })

t.test("what fails a whole batch goes to the log, and into no client's response", async (t) => {
  let cards = 4111
  for (const [model, how, status] of [
    ['js', '1', 503],
    ['js', 'status', 422],
    ['js', 'bare', 503],
    ['js', 'returned', 503],
    ['js', 'rejected', 503],
    ['js', 'stream', 503],
    ['js', 'stray', 500],
    ['child', 'stray', 500],
    ['py', '1', 503],
    ['py', 'status', 422],
    ['py', 'memory', 507],
    ['py', 'chunk', 409],
    ['py', 'phrase', 500],
  ]) {
    const card = `card-${cards++}`
    const send = (token, body) =>
      rawCall(`${server.inference}/predictions/${model}`, {
        body,
        ...as(token, { 'content-type': 'text/plain' }),
      })
    const [response] = await Promise.all([send(a, how), send(b, card)])
    t.strictSame([response.status, JSON.stringify(response).includes(card)], [status, false], how)
    await server.logged(({ msg }) => msg?.includes(card))
  }
  const own = await Promise.all(['own', 'card'].map((body) => server.predict('js', body, as(a))))
  t.strictSame(
    own.map(({ body }) => body.detail),
    ['own', 'card'],
  )
})

t.test('nor into a job, a workflow, a list or a gRPC status', async (t) => {
  const grpc = grpcClient(t, server)
  const metadata = as(a).headers
  for (const send of [
    () => server.predict('js', '1', keyed(a, 'in a batch')),
    () => server.run('w', '1', as(a)),
    () => post('/v1/models/js:predict', { instances: ['1'] }, as(a)),
    () => grpc.Predictions(requestFor('js', '1'), { metadata }),
    () => grpc.StreamPredictions(requestFor('js', '1'), { metadata }),
  ]) {
    const [{ text, details, trailers }] = await Promise.all([
      send(),
      server.predict('js', 'card-1', as(b)),
    ])
    const said = JSON.stringify([text, details, trailers])
    t.strictSame([/whole batch failed/.test(said), /card/.test(said)], [true, false], `${send}`)
  }
})

t.test("a key is not spent on a 4xx that may be another client's", async (t) => {
  for (const [other, status] of [
    ['status', 422],
    ['2', 200],
  ]) {
    const [response] = await Promise.all([
      server.predict('py', '1', keyed(a, 'innocent')),
      server.predict('py', other, as(b)),
    ])
    t.equal(response.status, status)
  }
})

t.test("a client who is alone gets the cause, but no URL's password", async (t) => {
  for (const [model, type] of Object.entries({ js: '', py: 'OSError: ' })) {
    await server.manage('PUT', `/models/${model}?batch_size=1&synchronous=true`, as(admin))
    const { body } = await server.predict(model, 'secret', as(a))
    t.equal(body.detail, `${type}No answer from postgres://db/app`)
  }
})

t.test('an idempotency key belongs to the token that sent it', async (t) => {
  const responses = []
  for (const [token, key, body] of [
    [a, 'order-1', 'same'],
    [b, 'order-1', 'same'],
    [a, 'order-1', 'same'],
    [b, 'order-1', 'same'],
    [a, 'order-2', 'mine'],
    [b, 'order-2', 'yours'],
  ])
    responses.push((await server.predict('count', body, keyed(token, key))).text)
  t.strictSame(responses, ['same 1', 'same 2', 'same 1', 'same 2', 'mine 1', 'yours 1'])
  t.equal((await server.predict('count', 'yours', keyed(a, 'order-2'))).status, 422)
})

t.test('so does a sequence, on every protocol', async (t) => {
  const grpc = grpcClient(t, server)
  const inSequence = (token, id, more) => as(token, { ts_request_sequence_id: id, ...more })
  const send = (token, id, body, more) =>
    server.predict('history', body, inSequence(token, id, more))
  const given = (await send(a, 'chat', 'a')).headers.get('ts_request_sequence_id')
  t.equal((await send(b, 'chat', 'b')).text, 'b')
  t.equal((await send(b, given, '?')).text, '?')
  t.equal((await send(a, given, '1')).text, 'a1')
  t.equal((await send(b, 'chat', '2', { 'idempotency-key': 'job' })).text, 'b2')
  const inMessage = { ...requestFor('history', '3'), sequence_id: 'chat' }
  await grpc.Predictions(inMessage, { metadata: as(b).headers })
  await grpc.Predictions(requestFor('history', '4'), { metadata: inSequence(a, 'chat').headers })
  t.equal((await send(a, 'chat', '.')).text, 'a14.')
  t.equal((await send(b, 'chat', '.')).text, 'b23.')
})

t.test('a keyed call runs again after a failure that can pass', async (t) => {
  const send = (body) => server.predict('count', body, keyed(a, body))
  writeFiles(server.cwd, { outage: '' })
  const failed = await send('outage')
  t.equal(failed.status, 503)
  rmSync(join(server.cwd, 'outage'))
  const retries = await Promise.all([send('outage'), send('outage')])
  t.strictSame(
    [...retries, await send('outage')].map(({ text }) => text),
    Array(3).fill('outage 2'),
  )
  const result = `${server.inference}/jobs/${failed.headers.get('x-job-id')}/result`
  t.equal((await call(result, as(a))).status, 503, 'the first job keeps its own response')
  for (const [status, message] of Object.entries({ 422: 'run 1', 429: 'run 2', 500: 'run 2' })) {
    await send(status)
    t.equal((await send(status)).body.message, message, status)
  }
})

t.test('a call that cannot honour a key rejects it by name, and runs nothing', async (t) => {
  const before = notes(server)
  const rejection = { status: 400, text: /Idempotency-Key/ }
  const lines = as(a, { 'idempotency-key': 'k', 'content-type': 'application/jsonlines' })
  t.match(await post('/invocations?model_name=count', '"x"\n"y"\n', lines), rejection)
  const model = 'count'
  for (const [path, body] of Object.entries({
    '/v1/models/count:predict': { instances: ['x', 'y'] },
    '/v1/embeddings': { model, input: ['x', 'y'] },
    '/v1/rerank': { model, query: 'x', documents: ['y'] },
    '/v1/completions': { model, prompt: 'x' },
    '/v1/chat/completions': { model, messages: [] },
    '/feedback': {},
  }))
    t.match(await post(path, body, keyed(a, 'k')), rejection, path)
  for (const path of ['/models?url=count', '/workflows?url=w', '/deployments'])
    t.match(await server.manage('POST', path, keyed(admin, 'k')), rejection, path)
  t.equal((await server.manage('GET', '/models', keyed(admin, 'k'))).status, 200)
  const metadata = keyed(a, 'k').headers
  t.match(await grpcClient(t, server).Predictions(requestFor(model, 'x'), { metadata }), {
    code: 'INVALID_ARGUMENT',
    details: /Idempotency-Key/,
  })
  t.strictSame(notes(server), before)
})

t.test('no log, metric or list has a whole job id', async (t) => {
  const submit = () =>
    server.predict('count', 'held', as(a, { ...asJob.headers, 'idempotency-key': 'held' }))
  const { id } = (await submit()).body
  const job = `${server.inference}/jobs/${id}`
  await call(job, as(a))
  await call(job, { method: 'DELETE', ...as(a) })
  t.equal((await call(`${job}/result`, as(a))).status, 409)
  t.equal((await server.predict('count', 'held', keyed(a, 'held'))).status, 409)
  await call(`${job}/result`)
  await call(`${job}x/nowhere`, as(a))
  await server.manage('PUT', `/jobs/${id}/cancel`, as(admin))
  await server.logged(({ url }) => url === `/jobs/${id.slice(0, 8)}/cancel`)
  const accessLog = await until(() => {
    const text = readFileSync(join(server.cwd, '.logs/access_log.log'), 'utf8')
    return text.includes('/cancel') && text
  })
  const list = (await server.manage('GET', '/jobs', as(admin))).text
  for (const text of [JSON.stringify(server.logs), accessLog, list, await server.scrape()])
    t.notOk(text.includes(id.slice(0, 9)))
  t.match(await server.logged(({ status }) => status === 202), { jobId: id.slice(0, 8) })
})

t.test('a key that was stored with no owner is still found, by its own request', async (t) => {
  const stores = embeddedJobStore(join(tempFolder(t), 'jobs'), async () => {})
  const servable = { trackBacklog: () => () => {}, capacity: 0 }
  const lease = { servable, acquire: () => lease, release() {} }
  const limits = { retentionMs: 5000, maxResultBytes: 1e9, maxWaiting: 9 }
  const options = { stores, clock: new FakeClock(), logger: console, acquire: () => lease }
  const jobs = new Jobs({
    ...options,
    ...limits,
    memory: new RequestMemory(1e9, 1e9, options.clock),
    find: options.acquire,
  })
  t.teardown(() => jobs.close())
  const target = { kind: 'model', name: 'm' }
  // The digests that version 0.1.0 stored for the key "k" and the body "x".
  const idempotency = {
    key: 'glTDKakoUPbVOd03b0gW7idkUX2l4CNVFK9DMWRIDXo',
    request: 'FqScRjF8PgNopRQWcjJ2lZih6UxknzopBVqUc3Ltv80',
  }
  await (await stores.open()).create(
    { id: 'old', target, status: 'queued', bytes: 0, idempotency },
    {},
  )
  const idOf = async (body, client) =>
    (await jobs.submit(target, { headers: {}, body: Buffer.from(body) }, 'k', target, client)).id
  t.strictSame([await idOf('x'), await idOf('x', 'a')], ['old', 'old'])
  t.not(await idOf('y', 'b'), 'old')
})
