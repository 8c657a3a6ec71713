import t from 'tap'
import { serve } from '../support/cli.js'
import { metricValue, openApi, until } from '../support/control.js'
import { modelFolder, writeFiles } from '../support/files.js'
import { affine } from '../support/graphs.js'

const steps = `{
  preprocess: (request) => ({ x: { type: 'float32', data: request.body.values, dims: [1, 4] } }),
  postprocess: (outputs) => ({ sum: outputs.y.data.reduce((a, b) => a + b) }),
}`
const batchOf = (size) => `batchSize: ${size}\nmaxBatchDelay: 600000`
const withFile = (name, file, files) => modelFolder(name, { onnx: affine(), handler: file, files })
const handling = (name, body, yaml) =>
  modelFolder(name, { handler: `export default { ${body} }`, yaml })

const files = {
  // Whatever lies above an archive must not change what its .js files mean.
  'package.json': { type: 'commonjs' },
  ...withFile('esm', 'h.js', { 'h.js': `export default ${steps}` }),
  ...withFile('mjs', 'h.mjs', {
    'h.mjs': `\ufeffexport const { preprocess, postprocess } = ${steps}`,
  }),
  ...withFile('cjs', 'h.cjs', {
    'h.cjs': `require('node:fs').statSync(__dirname + '/model.onnx'); module.exports = ${steps}`,
  }),
  ...withFile('ts', 'h.ts', {
    'h.ts': `import type { Handler } from 'ortserve'
      import { Kind, width } from './lib/shape.js'
      import own from 'own-package'
      import { parse } from 'yaml'
      const handler: Handler<{ values: number[] }> = {
        preprocess: ({ body }) => ({ x: { type: Kind.Float, data: body.values, dims: [parse(own.rows), width] } }),
        postprocess: ({ y }) => ({ sum: (y.data as Float32Array).reduce((a, b) => a + b) }),
      }
      export default handler`,
    'lib/shape.ts': `import { readFileSync } from 'node:fs'
      export enum Kind { Float = 'float32' }
      export const width: number = Number(readFileSync(new URL('width.txt', import.meta.url), 'utf8'))`,
    'lib/width.txt': '4',
    'node_modules/own-package/index.js': 'exports.rows = "1"',
  }),
  ...handling(
    'inspect',
    `handle: (requests) => requests.map(({ id, body, fields, headers }) => {
    const show = (value) => (Buffer.isBuffer(value) ? { hex: value.toString('hex') } : value)
    return { id, body: show(body), fields: Object.fromEntries(Object.entries(fields).map(([k, v]) => [k, show(v)])), mine: headers['x-mine'] }
  })`,
  ),
  ...handling(
    'results',
    `handle: (requests) => requests.map(({ body }) => ({
    text: 'h\u00e9', bytes: Buffer.from([0, 255]), nothing: undefined, typed: { values: BigInt64Array.of(2n ** 60n) }, large: 'x'.repeat(2001),
    response: new Response('x'), get loop() { const loop = []; loop.push(loop); return loop },
  })[body])`,
  ),
  ...handling(
    'outcomes',
    `handle: (requests) => requests.map(({ body }) =>
    body.status === 200 ? 'fine' : Object.assign(new Error('no face'), { statusCode: body.status }))`,
    batchOf(4),
  ),
  ...handling('miscounts', 'handle: () => ["one"]', batchOf(4)),
  ...handling('notList', 'handle: () => "one"'),
  ...modelFolder('throws', {
    onnx: affine(),
    yaml: batchOf(4),
    handler: `const reused = new Float32Array(4)
      export default {
        async preprocess({ body, state }) {
          state.fail = body.fail; if (body.fail === 'pre') throw Object.assign(new Error('too early'), { statusCode: 422 })
          return { x: { type: 'float32', data: reused.fill(body.value ?? 0), dims: [1, 4] } }
        },
        async postprocess({ y }, { state }) {
          if (state.fail === 'post') throw new Error('too late')
          return [...new Float32Array(y.data.buffer)]
        },
      }`,
  }),
  ...modelFolder('context', {
    version: '3',
    onnx: affine(),
    yaml: 'handler:\n  greeting: hello',
    handler: `export default {
      ticks: 0,
      initialize() { setInterval(() => this.ticks++, 1) },
      async handle(requests, { modelName, modelVersion, modelDir, config, session, logger, metrics }) {
        const { y } = await session.run({ x: { type: 'float32', data: [1, 1, 1, 1], dims: [1, 4] } })
        logger.warn({ rows: 1, level: ['mine'], err: { message: 'x', stack: 1 } }, 'ran %s', 'it')
        console.log('printed\\n%d', 2)
        metrics.counter('faces_total', 2, { kind: 'a"b' })
        metrics.gauge('bad name', 1)
        metrics.histogram('sizes', 1)
        metrics.gauge('sizes_count', 1)
        return requests.map(() => ({ modelName, modelVersion, modelDir, config, y: y.data, ticks: this.ticks }))
      },
      dispose: ({ logger }) => logger.info('disposed'),
    }`,
  }),
  ...handling(
    'stream',
    `handle: (requests, { logger }) => requests.map(async function* ({ body }) {
    try {
      yield 'one '
      yield 'two '
      if (body === 'fail') throw new Error('mid-stream')
      while (body === 'endless') yield await new Promise((resolve) => setTimeout(resolve, 20, '.'))
    } finally { logger.info('closed ' + body) }
  })`,
  ),
}
const models = Object.keys(files)
  .filter((name) => name.endsWith('MANIFEST.json'))
  .map((name) => name.split('/')[0])
const server = await serve(
  t,
  [...openApi, '--set', 'max_response_size=2000', '--models', ...models],
  { files },
)

t.test('handlers load from .js, .mjs, .cjs and .ts files', async (t) => {
  for (const model of ['esm', 'mjs', 'cjs', 'ts']) {
    t.strictSame((await server.predict(model, { values: [1, 2, 3, 4] })).body, { sum: 24 }, model)
  }
  t.match((await server.predict('esm', { values: [1, 2] })).body, {
    code: 400,
    message: /has 2 values; expected 4/,
  })
  t.match(
    await server.describe('esm'),
    { batchSize: 1, maxBatchDelay: 100 },
    "TorchServe's defaults",
  )
})

t.test('a body is decoded by its content type', async (t) => {
  const cases = [
    ['application/json; charset=utf-8', '{"a":1}', { a: 1 }],
    ['application/json', 'null', null],
    ['application/json', '{"a', { hex: '7b2261' }],
    ['TEXT/CSV', 'a,\u00e9', 'a,\u00e9'],
    ['text/plain', Buffer.of(255, 0), { hex: 'ff00' }],
    ['text/plain; charset=ISO-8859-1', Buffer.of(0x63, 0xe9), 'c\u00e9'],
    ['application/octet-stream', '[1]', { hex: '5b315d' }],
    ['application/x-www-form-urlencoded', '[1]', [1]],
    [undefined, Buffer.from('12'), { hex: '3132' }],
    [undefined, undefined, { hex: '' }],
  ]
  for (const [type, body, expected] of cases) {
    const response = await server.predict('inspect', body, {
      headers: type && { 'content-type': type },
    })
    t.strictSame([response.body.body, response.body.fields], [expected, {}], `${type} ${body}`)
  }
  const { body } = await server.predict('inspect', '', {
    headers: { 'X-Mine': 'yes', 'X-Request-Id': 'abc' },
  })
  t.match(body, { id: 'abc', mine: 'yes' })
})

t.test('form fields are text, and files are decoded by their own type', async (t) => {
  const fields = new URLSearchParams([
    ['a', 'first'],
    ['a', 'l\u00e4st +'],
    ['__proto__', 'p'],
  ])
  t.equal(
    JSON.stringify((await server.predict('inspect', fields)).body.fields),
    '{"a":["first","l\u00e4st +"],"__proto__":"p"}',
  )
  const form = new FormData()
  form.set('note', '[1]')
  form.set('image', new Blob([Buffer.of(1, 2)], { type: 'image/png' }), 'a.png')
  form.set('options', new Blob(['{"top":3}'], { type: 'application/json' }), 'o.json')
  t.strictSame((await server.predict('inspect', form)).body.fields, {
    note: '[1]',
    image: { hex: '0102' },
    options: { top: 3 },
  })
  for (const type of ['multipart/form-data', 'multipart/form-data; boundary=b']) {
    const broken = await server.predict(
      'inspect',
      '--b\r\ncontent-disposition: form-data; name="a"\r\n\r\ncut',
      { headers: { 'content-type': type } },
    )
    t.match(broken.body, { code: 400, message: /not valid multipart/ }, type)
  }
})

t.test('a string is sent as text, bytes as bytes, the rest as JSON', async (t) => {
  const sent = async (kind) => {
    const { headers, bytes } = await server.predict('results', kind)
    return [headers.get('content-type'), bytes]
  }
  t.strictSame(await sent('text'), ['text/plain; charset=utf-8', Buffer.from('h\u00e9')])
  t.strictSame(await sent('bytes'), ['application/octet-stream', Buffer.of(0, 255)])
  t.strictSame(await sent('nothing'), ['application/json', Buffer.from('null')])
  t.strictSame(await sent('typed'), [
    'application/json',
    Buffer.from('{"values":[1152921504606846976]}'),
  ])
  t.match((await server.predict('results', 'loop')).body, {
    code: 503,
    message: 'Unsupported model output data type.',
  })
  t.match((await server.predict('results', 'response')).body, {
    code: 503,
    detail: /not the Response/,
  })
  t.match((await server.predict('results', 'large')).body, {
    code: 500,
    message: /2001 bytes, over max_response_size/,
  })
})

t.test("an error in a request's place fails that request alone", async (t) => {
  const responses = await Promise.all(
    [200, 422, 302, undefined].map((status) => server.predict('outcomes', { status })),
  )
  const unexplained = {
    code: 503,
    type: 'InternalServerException',
    message: 'Prediction failed',
    detail: 'no face',
  }
  t.strictSame(
    responses.map(({ body }) => body),
    [
      'fine',
      { code: 422, type: 'InternalServerException', message: 'no face' },
      unexplained,
      unexplained,
    ],
  )
})

t.test(
  'an error thrown in a step fails that request alone, and memory is not shared',
  async (t) => {
    const bodies = [{ value: 1 }, { fail: 'pre' }, { fail: 'post' }, { value: 2 }]
    const responses = await Promise.all(bodies.map((body) => server.predict('throws', body)))
    t.match(responses.slice(1, 3), [{ status: 422 }, { status: 503, body: { detail: 'too late' } }])
    t.strictSame(
      [responses[0].body, responses[3].body],
      [
        [3, 3, 3, 3],
        [5, 5, 5, 5],
      ],
    )
    const requestId = responses[2].headers.get('x-request-id')
    t.match(await server.logged((it) => it.requestId === requestId && it.stack), {
      stack: /throws.handler\.mjs:8/,
    })
  },
)

t.test("the wrong number of results is an error, never someone else's response", async (t) => {
  for (const { body } of await Promise.all(
    [1, 2, 3, 4].map(() => server.predict('miscounts', '')),
  )) {
    t.match(body, {
      code: 503,
      message: 'number of batch response mismatched',
      detail: /returned 1 for 4/,
    })
  }
  t.match((await server.predict('notList', '')).body, {
    code: 503,
    message: 'Invalid model predict output',
  })
})

t.test('the context', async (t) => {
  const { body } = await server.predict('context', '', { headers: { 'x-request-id': 'r1' } })
  t.match(body, {
    modelName: 'context',
    modelVersion: '3',
    modelDir: `${server.cwd}/context`,
    config: { handler: { greeting: 'hello' } },
    y: [3, 3, 3, 3],
  })
  t.match(await server.logged(/ran it/), {
    level: 'warn',
    model: 'context',
    rows: 1,
    _level: ['mine'],
    requestId: 'r1',
  })
  t.match(await server.logged(/printed/), { msg: 'printed\n2', requestId: 'r1' })
  t.equal(
    metricValue(await server.scrape(), 'faces_total', { kind: 'a\\"b', ModelName: 'context' }),
    2,
  )
  t.ok(await server.logged(/metric sizes_count: its name clashes with sizes/))
  t.ok(await server.logged(/Dropped the handler's metric bad name/))
  t.ok(
    await until(async () => (await server.predict('context', '')).body.ticks > body.ticks + 3),
    'timers run',
  )

  await server.manage('DELETE', '/models/context')
  t.ok(await server.logged(/^disposed/))
  t.notMatch(await server.scrape(), /faces_total/)
  t.notOk(server.logs.some(({ unstructured }) => unstructured))
})

t.test('an async iterable is streamed', async (t) => {
  const whole = await server.predict('stream', 'whole')
  t.strictSame([whole.text, whole.headers.get('transfer-encoding')], ['one two ', 'chunked'])
  await t.rejects(
    server.predict('stream', 'fail'),
    'a failure breaks the stream instead of ending it',
  )

  const response = await fetch(`${server.inference}/predictions/stream`, {
    method: 'POST',
    body: 'endless',
  })
  await response.body.cancel()
  t.ok(await server.logged(/closed endless/), 'it stops when the client leaves')
  t.equal((await server.predict('stream', 'again')).status, 200)
})

t.test('a handler that cannot load says why, and leaves nothing', async (t) => {
  const cases = {
    syntax: [
      { handler: 'h.ts', files: { 'h.ts': '\nexport default { handle( }' } },
      400,
      /h\.ts:2: /,
    ],
    empty: [{ handler: 'export default {}' }, 500, /must export an object with preprocess/],
    modelless: [{ handler: `export default ${steps}` }, 500, /no ONNX file to run/],
    failing: [
      { handler: 'export default { initialize() { throw new Error("no licence") }, handle() {} }' },
      500,
      /no licence/,
    ],
    importing: [
      { handler: 'import "not-installed"; export default { handle() {} }' },
      400,
      /mjs:1: .*not-installed/,
    ],
    python: [{ handler: 'h.py', files: { 'h.py': '' } }, 500, /h needs a function handle/],
    misspelt: [
      { onnx: affine(), handler: 'image_clasifier' },
      400,
      /Did you mean image_classifier/,
    ],
    padding: [
      {
        onnx: affine(),
        handler: `export default { ...${steps}, declare: () => ({ padding: { z: { axis: 1 } } }) }`,
      },
      500,
      /pads "z"/,
    ],
  }
  for (const [name, [model, status, cause]] of Object.entries(cases)) {
    writeFiles(server.cwd, modelFolder(name, model))
    const response = await server.manage('POST', `/models?url=${name}&initial_workers=1`)
    t.match(
      [response.status, `${response.body.message} ${response.body.detail}`],
      [status, cause],
      name,
    )
    t.equal((await server.manage('GET', `/models/${name}`)).status, 404)
  }
})
