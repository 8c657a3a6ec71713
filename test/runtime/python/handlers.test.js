// TorchServe's handler contract, on an interpreter that has neither TorchServe nor PyTorch.
import fc from 'fast-check'
import t from 'tap'
import { call } from '../../support/cli.js'
import { metricValue, openGate, until } from '../../support/control.js'
import { dedent } from '../../support/files.js'
import { asJob, jobResult, jobStatus } from '../../support/workflows.js'
import { rawCall, servePython, showInputs } from './support.js'

const server = await servePython(t, { max_response_size: 100_000, ipex_enable: true })
const urlOf = (model) => `${server.inference}/predictions/${model}`
const json = async (response) => JSON.parse((await response).text)
const typed = (type) => ({ headers: { 'content-type': type } })

// It runs each request's body, and answers with what that leaves in `out`.
await server.add(
  'run',
  {
    python: `
      import logging, os, sys, time
      from ts.context import Context
      from ts.handler_utils.utils import send_intermediate_predict_response as send
      from ts.metrics.dimension import Dimension
      from ts.metrics.metric_type_enum import MetricTypes
      from ts.utils.util import PredictionException

      def handle(data, context):
          results = []
          for i, row in enumerate(data or []):
              scope = {**globals(), 'context': context, 'i': i, 'data': data, 'out': 'fine'}
              exec(row.get('body', 'out = {"size": len(data)}'), scope)
              results.append(scope['out'])
          return scope.get('whole', results) if data else None`,
    yaml: 'handler:\n  threshold: 0.5',
  },
  '&batch_size=1',
)
const run = (code, init) => server.predict('run', dedent(code), init)
const inOneBatch = async (...calls) => {
  await server.manage('PUT', `/models/run?batch_size=${calls.length}&max_batch_delay=100000`)
  const responses = await Promise.all(calls.map((start) => start()))
  await server.manage('PUT', '/models/run?batch_size=1')
  return responses
}

t.test('a body reaches the handler as TorchServe gives it', async (t) => {
  await server.add('show', showInputs)
  const show = (body, init) => json(server.predict('show', body, init))
  t.strictSame(await show({ a: [1] }), { body: { a: [1] } })
  t.strictSame(await show('\ufeff{"a": 1}', typed('application/json; charset=utf-8')), {
    body: { a: 1 },
  })
  t.strictSame(await show('{oops', typed('application/json')), { body: 'bytearray {oops' })
  t.strictSame(await show('héllo'), { body: 'héllo' })
  t.strictSame(await show(Buffer.from([0xff]), typed('text/plain')), { body: 'bytearray ÿ' })
  t.strictSame(await show(Buffer.from('{"a": 1}')), { body: 'bytearray {"a": 1}' })
  t.strictSame(await show('[1]', typed('Application/JSON')), { body: 'bytearray [1]' })
  t.strictSame(await show('raw', typed('multipart/form-data')), { body: 'bytearray raw' })
  t.strictSame(await show('{"a": 1}', typed('application/x-www-form-urlencoded')), {
    body: 'bytearray {"a": 1}',
  })
  t.strictSame(await show(), { body: 'bytearray ' })
  t.strictSame(await show(new URLSearchParams('a=1&b=x+%26&a=2')), {
    a: ['bytearray 1', 'bytearray 2'],
    b: 'bytearray x &',
  })
  t.strictSame(await json(call(`${server.inference}/show/predict?q=0&q=1`)), {
    q: ['bytearray 0', 'bytearray 1'],
    body: 'bytearray ',
  })

  const form = new FormData()
  form.set('plain', '{"a": 1}')
  form.set('parsed', new Blob(['{"a": 1}'], { type: 'application/json' }))
  t.strictSame(await show(form), { plain: 'bytearray {"a": 1}', parsed: { a: 1 } })
  for (const [body, type, message] of [
    ['--b\r\n\r\nx', 'multipart/form-data; boundary=b', /cut short/],
    ['a=&'.repeat(10_001), 'application/x-www-form-urlencoded', /more than 10000 fields/],
  ]) {
    t.match(await show(body, typed(type)), { code: 400, message })
  }

  const upload = async (bytes) => {
    const form = new FormData()
    form.set('data', new Blob([bytes]))
    return (await show(form)).data === `bytearray ${Buffer.from(bytes).toString('latin1')}`
  }
  const awkward = fc.array(fc.constantFrom(0, 10, 13, 45, 255)).map((it) => Uint8Array.from(it))
  await t.resolves(fc.assert(fc.asyncProperty(awkward, upload), { seed: 1, numRuns: 40 }))
})

t.test('a result is written as TorchServe writes it, with no content type', async (t) => {
  const response = await run(`out = {'é': [1.0, float('nan'), None]}`)
  t.equal(response.text, '{\n  "\\u00e9": [\n    1.0,\n    NaN,\n    null\n  ]\n}')
  t.equal(response.headers.get('content-type'), null)
  t.equal(response.headers.get('x-content-type-options'), 'nosniff')
  t.equal(
    (await run('out = [0] * 3000')).text,
    JSON.stringify(Array(3000).fill(0)),
    'a long one has no indent',
  )
  t.equal((await run(`out = 'é'`)).text, 'é')
  t.strictSame([...(await run('out = bytearray([0, 255])')).bytes], [0, 255])
})

t.test('the context holds what handlers read', async (t) => {
  t.equal((await run(`out = os.environ['TS_IPEX_ENABLE']`)).text, 'true')
  const code = `out = [context.model_name, context.manifest['model'], context.model_yaml_config,
    context.system_properties, os.getcwd(), context.get_request_id(0), sys.argv[1:],
    context.get_request_header(0, 'x-mixed'), context.get_all_request_header(0)]`
  const headers = { 'X-Mixed': 'v', 'x-request-id': 'mine', Explain: 'True', describe: 'True' }
  const [name, model, config, properties, cwd, id, args, mixed, all] = await json(
    rawCall(`${urlOf('run')}/1.0/a/b`, { headers, body: code }),
  )
  t.strictSame(
    [name, config, id, args, mixed],
    ['run', { handler: { threshold: 0.5 } }, 'mine', [], 'v'],
  )
  t.match(model, { modelName: 'run', handler: 'handler.py' })
  t.hasStrict(properties, { model_dir: cwd, gpu_id: null, batch_size: 1, server_name: 'MMS' })
  t.equal(cwd, `${server.cwd}/run`)
  t.hasStrict(all, {
    'X-Mixed': 'v',
    explain: 'False',
    url_path: 'a/b',
    body: { 'content-type': '' },
  })
  t.strictSame(
    [all.Explain, all.describe],
    [undefined, undefined],
    'a client cannot choose the mode',
  )
})

t.test(
  "each request has its own status and headers, and a client's text stays one header",
  async (t) => {
    const teapot = `
    context.set_response_status(418, 'Tea\\r\\nX-Forged: 1', i)
    context.set_response_content_type(i, 'text/tea')
    context.set_response_header(i, 'X-Note', 'é\\r\\nX-Forged: 1')
    context.set_response_header(i, 'Content-Length', '1')`
    const [first, second, third] = await inOneBatch(
      () => rawCall(urlOf('run'), { body: dedent(teapot) }),
      () => run('out = len(data)'),
      () => run('out = {1}'),
    )
    t.hasStrict(first, { status: 418, phrase: 'Tea  X-Forged: 1', text: 'fine' })
    t.hasStrict(first.headers, { 'content-type': 'text/tea', 'x-note': 'é  X-Forged: 1' })
    t.equal(first.headers['x-forged'], undefined)
    t.hasStrict(second, { status: 200, text: '3' })
    t.match(third.body, {
      code: 503,
      message: 'Unsupported model output data type.',
      detail: /set/,
    })
    t.hasStrict(await run('context.set_response_status(204)'), { status: 204, text: '' })

    const { id } = (await run(teapot, asJob)).body
    t.hasStrict(await jobResult(server, id), { status: 418, text: 'fine' }, 'a job keeps the head')
    t.equal((await jobStatus(server, id)).status, 'failed')

    const outcomes = async () =>
      (await server.manage('GET', '/stats')).body.models.find(({ name }) => name === 'run').outcomes
    const before = await outcomes()
    for (const status of [206, 418, 502]) await run(`context.set_response_status(${status})`)
    const { ok, invalid, failed } = before
    t.strictSame(await outcomes(), {
      ...before,
      ok: ok + 1,
      invalid: invalid + 1,
      failed: failed + 1,
    })
  },
)

t.test('clients that chose the same id have two for the handler', async (t) => {
  const call = () => run('out = context.get_request_id(i)', { headers: { 'x-request-id': 'x' } })
  t.strictSame((await inOneBatch(call, call)).map(({ text }) => text).sort(), ['x', 'x#1'])
})

t.test(
  "each failure has TorchServe's response and its cause, and the worker goes on",
  async (t) => {
    const [{ pid }] = (await server.describe('run')).workers
    for (const [code, status, message, detail] of [
      [`raise PredictionException('no face', 422)`, 422, 'no face'],
      [`raise PredictionException('big', 413)`, 507, 'big'],
      [`raise PredictionException('odd', 'x')`, 500, 'odd'],
      ['1 / 0', 503, 'Prediction failed', /^ZeroDivisionError/],
      [`raise RuntimeError('CUDA out of memory')`, 507, 'Out of resources', /CUDA/],
      [
        `raise RuntimeError("DefaultCPUAllocator: can't allocate memory")`,
        507,
        'Out of resources',
        /CPU/,
      ],
      [`raise RuntimeError('CUDA is not the cause')`, 503, 'Prediction failed', /not the cause/],
      ['import cv2', 503, 'Prediction failed', /python -m pip install opencv-python-headless$/],
      ['whole = (1,)', 503, 'Invalid model predict output', /a tuple/],
      ['whole = [1, 2]', 503, 'number of batch response mismatched', /2 for 1/],
      [`out = 'x' * 100_001`, 500, /over max_response_size/],
      ['context.set_response_status(99)', 503, 'Prediction failed', /99/],
      [`context.set_response_header(0, 'a b', '')`, 503, 'Prediction failed', /no header name/],
    ]) {
      const { body } = await run(code)
      t.match(
        body,
        { code: status, type: 'InternalServerException', message, ...(detail && { detail }) },
        code,
      )
    }
    t.match((await server.describe('run')).workers, [{ pid }])
    t.match(await server.logged(/^ZeroDivisionError/), {
      level: 'error',
      stack: /Traceback/,
      requestId: /./,
    })
  },
)

t.test('chunks arrive while the handler still runs', async (t) => {
  const code = `
    send(['one '], context.request_ids, 'ok', 200, context)
    while not os.path.exists('open'): time.sleep(0.005)
    send([[2]], context.request_ids, 'ok', 200, context)`
  const response = await rawCall(urlOf('run'), { body: dedent(code) }, () =>
    openGate(server, 'run'),
  )
  t.hasStrict(response, {
    text: 'one [\n  2\n]fine',
    isWhole: true,
    headers: { ts_stream_next: 'true' },
  })

  const broken = `send(['one'], context.request_ids, 'ok', 200, context); 1 / 0`
  t.hasStrict(await rawCall(urlOf('run'), { body: broken }), { text: 'one', isWhole: false })
  t.match((await run(`send(None, context.request_ids, 'no', 403, context)`)).body, {
    code: 403,
    message: 'no',
  })
  await run('context.late = (context.send_chunks, context.request_ids)')
  t.equal((await run(`context.late[0](['late'], context.late[1], 'ok', 200)`)).text, 'fine')
})

t.test('explanations and descriptions get calls of their own', async (t) => {
  const mode = `out = [context.get_request_header(0, 'explain'), len(data)]`
  const explain = () => call(`${server.inference}/explanations/run`, { method: 'POST', body: mode })
  const responses = await inOneBatch(explain, () => run(mode), explain)
  t.strictSame(await Promise.all(responses.map(json)), [
    ['True', 2],
    ['False', 1],
    ['True', 2],
  ])
  t.strictSame((await server.describe('run?customized=true')).customizedMetadata, { size: 1 })

  await server.manage('POST', '/models?url=run&model_name=idle')
  t.match((await server.manage('GET', '/models/idle?customized=true')).body, {
    code: 503,
    message: /no worker to serve describe request/,
  })
})

t.test('logs and metrics reach the server', async (t) => {
  await run(`
    logging.getLogger('mine').warning('careful %s', 'now')
    for _ in range(2): context.metrics.add_counter('Seen', 2, dimensions=[Dimension('Kind', 'a')])
    context.metrics.add_counter('Seen', -1, dimensions=[Dimension('Kind', 'a')])
    context.metrics.add_size('Held', 7)
    context.metrics.add_metric_to_cache('Cached', 'ms', ['Shard'], MetricTypes.GAUGE)
    context.metrics.get_metric('Cached', MetricTypes.GAUGE).add_or_update(3, ['s1'])`)
  t.match(await server.logged(/^careful now$/), {
    level: 'warn',
    worker: 9000,
    model: 'run',
    requestId: /./,
  })
  await server.logged(/metric Seen: a counter cannot take -1/)
  const scrape = await server.scrape()
  t.equal(metricValue(scrape, 'Seen', { Kind: 'a', ModelName: 'run', Level: 'Model' }), 4)
  t.equal(metricValue(scrape, 'Held'), 7)
  t.equal(metricValue(scrape, 'Cached', { Shard: 's1' }), 3)
})

t.test("a handler's own processes work, whether forked or spawned", async (t) => {
  await server.add(
    'pools',
    `
    import logging, multiprocessing
    from ts.utils.util import PredictionException

    def double(x):
        logging.info('in a child')
        return 2 * x

    def handle(data, context):
        if data:
            with multiprocessing.get_context(data[0]['body']).Pool(1) as pool:
                return [pool.map(double, [1, 2])]`,
  )
  for (const method of ['fork', 'spawn'])
    t.strictSame(await json(server.predict('pools', method)), [2, 4])
  t.equal((await server.describe('pools')).workers.length, 1)
})

t.test('with continuousBatching, each call is a step of the requests that go on', async (t) => {
  const python = `
    steps = {}
    def handle(data, context):
        ids = list((context.request_ids or {}).values())
        for id in ids: steps[id] = steps.get(id, 0) + 1
        context.stopping_criteria = [
            lambda _, id=id, row=row: steps[id] == int(row['body']) for id, row in zip(ids, data or [])
        ]
        return [f'{steps[id]}/{len(ids)} ' for id in ids]`
  await server.add('steps', {
    python,
    yaml: 'continuousBatching: true\nbatchSize: 2\nmaxBatchDelay: 100000',
  })
  const responses = await Promise.all(['1', '3'].map((count) => server.predict('steps', count)))
  t.strictSame(
    responses.map(({ text }) => text),
    ['1/2 ', '1/2 2/1 3/1 '],
  )
})

t.test('with asyncCommunication, the requests of a batch overlap', async (t) => {
  const python = `
    import asyncio
    waiting = []
    class Handler:
        def initialize(self, context): pass
        async def handle(self, data, context):
            waiting.append(1)
            while len(waiting) < 2: await asyncio.sleep(0)
            return [data[0]['body'] + context.get_request_id(0)]`
  await server.add('overlap', {
    python,
    yaml: 'asyncCommunication: true\nbatchSize: 2\nmaxBatchDelay: 100000',
  })
  const ask = (id) => server.predict('overlap', id, { headers: { 'x-request-id': id } })
  t.strictSame(
    (await Promise.all([ask('a'), ask('b')])).map(({ text }) => text),
    ['aa', 'bb'],
  )
  await server.add('serial', { python, yaml: 'asyncCommunication: true' })
  t.match(await server.logged(/one request at a time/), { level: 'warn', model: 'serial' })
})

t.test('a sequence stays on its worker until the handler ends it', async (t) => {
  const python = `
    import os
    totals = {}
    def handle(data, context):
        if not data: return
        id = context.get_sequence_id(0)
        totals[id] = totals.get(id, 0) + int(data[0]['body'])
        context.set_response_header(0, context.header_key_sequence_id, id)
        if totals[id] > 99: context.set_response_header(0, context.header_key_sequence_end, id)
        return [[totals[id], context.get_request_header(0, context.header_key_sequence_start)]]`
  const yaml = 'sequenceBatching: true\nsequenceMaxIdleMSec: 600000\nminWorkers: 2\nmaxWorkers: 2'
  await server.add('sum', { python, yaml })
  const add = (id, value) =>
    server.predict('sum', `${value}`, { headers: { ts_request_sequence_id: id } })
  const first = await server.predict('sum', '1')
  const made = first.headers.get('ts_request_sequence_id')
  t.match([made, JSON.parse(first.text)], [/^ts-seq-/, [1, 'true']])
  for (const total of [2, 3, 4]) {
    t.strictSame(await Promise.all([add(made, 1), add('mine', 10)].map(json)), [
      [total, null],
      [10 * total - 10, null],
    ])
  }
  t.match((await add('third', 1)).body, { code: 503, detail: /2 open sequences/ })
  await add('mine', 100)
  t.equal((await add('third', 1)).status, 200)
  t.hasStrict(await server.describe('sum'), {
    stateful: true,
    maxNumSequence: 2,
    maxSequenceJobQueueSize: 1,
  })

  await server.manage('PUT', '/models/sum?min_worker=1&synchronous=true')
  await until(async () => (await server.describe('sum')).workers.length === 1)
  t.equal((await server.manage('DELETE', '/models/sum')).status, 200)
})
