import { existsSync, truncateSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { encodeModel } from '../../../dist/src/artifacts/onnx/encode.js'
import { loadServerConfig } from '../../../dist/src/base/config/server-config.js'
import { anyPorts, runCli, serve } from '../../support/cli.js'
import { modelFolder, tempFolder } from '../../support/files.js'
import { affine } from '../../support/graphs.js'
import { doubler } from '../../support/sources.js'
import { typed, withCalls } from './support.js'

const container = async (t, cwd, env, args = []) =>
  withCalls(
    await serve(t, args, {
      cwd,
      env: { SAGEMAKER_BASE_DIR: cwd, SAGEMAKER_BIND_TO_PORT: '0', ...env },
    }),
  )
const [csv, lines] = ['text/csv', 'application/jsonlines']

t.test(
  '`serve` alone finds the archive that model.tar.gz held, and opens only its own routes',
  async (t) => {
    const cwd = tempFolder(t, { 'affine.onnx': affine(), 'model/.keep': '' })
    await runCli(
      [
        'archive',
        '--model-name',
        'affine',
        '--version',
        '1',
        '--serialized-file',
        'affine.onnx',
        '--handler',
        'tensor',
        '--export-path',
        'model',
      ],
      { cwd },
    )
    const server = await container(t, cwd)
    const invoke = (body, ...types) => server.post('/invocations', body, typed(...types))
    t.match(server.inference, /^http:\/\/0\.0\.0\.0:/)
    t.strictSame(
      [(await server.get('/ping')).status, (await server.post('/ping')).status],
      [200, 200],
    )
    t.strictSame((await server.post('/invocations', { inputs: [[1, 2, 3, 4]] })).body, {
      outputs: { y: [[3, 5, 7, 9]] },
    })
    for (const path of [
      '/predictions/affine',
      '/models/affine/invoke',
      '/models',
      '/v2/models/affine/infer',
    ])
      t.match((await server.post(path, '{}')).body, { type: 'InvalidKeyException' }, path)
    t.match((await server.manage('GET', '/models')).body, { type: 'InvalidKeyException' })

    const { body: advice } = await server.get('/execution-parameters')
    t.ok(advice.MaxConcurrentTransforms >= 32, 'enough for a full batch')
    t.ok(
      advice.MaxPayloadInMB >= 1 && advice.MaxConcurrentTransforms * advice.MaxPayloadInMB <= 100,
    )
    t.equal(advice.BatchStrategy, 'MULTI_RECORD')

    const numbers = Array.from({ length: 2000 }, (_, n) => n)
    const response = await invoke(numbers.map((n) => `${n},0,0,1`).join('\n'), csv)
    t.equal(response.headers.get('content-type'), csv)
    t.equal(response.text, numbers.map((n) => `${2 * n + 1},1,1,3\n`).join(''))
    const saved = '\ufeff"1", 2,3,4\r\n\r\n0,0,0,0\r\n'
    for (const body of [saved, Buffer.from(saved, 'utf16le')])
      t.equal((await invoke(body, csv)).text, '3,5,7,9\n1,1,1,1\n')
    t.strictSame((await invoke('1,2,3,4', csv, 'application/json')).body, [
      { predictions: [[3, 5, 7, 9]] },
    ])
    const forms = [
      '[1,2,3,4]',
      '{"features":[1,2,3,4]}',
      '{"x":[1,2,3,4]}',
      '{"inputs":[[1,2,3,4]]}',
      '{"instances":[[1,2,3,4]]}',
    ]
    t.equal((await invoke(forms.join('\n'), lines, csv)).text, '3,5,7,9\n'.repeat(5))
    t.equal((await invoke('[0,0,0,0]', lines)).text, '{"predictions":[[1,1,1,1]]}\n')

    for (const [body, type, message] of [
      ['a,b,c,d\n1,2,3,4', csv, /^Record 1: Value 0 of input "x" is 'a'/],
      ['1,2,3,4\n1,2,3', csv, /^Record 2: A row has 3 columns, but the model takes 4/],
      ['1,5;2;3;4', csv, /If semicolons separate the columns, use commas/],
      ['"1"\t"2"\t3\t4', csv, /If tabs separate the columns/],
      ['1,2,3,"4', csv, /not valid CSV/],
      ['[1,2,3,4]\n{', lines, /^Record 2: The body is not valid JSON/],
      ['\n', lines, /no records/],
    ])
      t.match((await invoke(body, type)).body, { code: 400, message })
  },
)

t.test("records reach a user's handler one by one, and columns reach their inputs", async (t) => {
  const handler = 'export default { handle: (all) => all.map(({ body }) => body.say ?? { body }) }'
  const columns = [
    ['name', 'string'],
    ['age', 'int64'],
    ['isNew', 'bool'],
  ]
  const onnx = encodeModel({
    inputs: columns.map(([name, type]) => [name, type, ['N', 1]]),
    outputs: columns.map(([name, type]) => [`${name}_out`, type, ['N', 1]]),
    nodes: columns.map(([name]) => ['Identity', [name], [`${name}_out`]]),
  })
  const words = encodeModel({
    inputs: [['x', 'string', ['N', 1]]],
    outputs: [['y', 'string', ['N', 1]]],
    nodes: [['Identity', ['x'], ['y']]],
  })
  const cwd = tempFolder(t, {
    ...modelFolder('own', { handler }),
    'table.onnx': onnx,
    'words.onnx': words,
  })
  const server = await container(t, cwd, { SAGEMAKER_DEFAULT_INVOCATIONS_ACCEPT: csv }, [
    'own',
    'table.onnx',
    'words.onnx',
    '--disable-token-auth',
  ])
  const invoke = async (model, body, ...types) =>
    (await server.post(`/invocations?model_name=${model}`, body, typed(...types))).bytes.toString()
  t.equal(
    await invoke('own', '{"a": 1}\n{"say": "two\\nlines"}', lines, 'text/csv;q=1'),
    '1\n"two\nlines"\n',
  )
  t.equal(
    await invoke('own', 'a,b\nc', csv, 'application/x-ndjson'),
    '{"body":"a,b"}\n{"body":"c"}\n',
  )
  t.equal(
    await invoke('table', '"Doe, J",9007199254740993,True', csv),
    '"Doe, J",9007199254740993,true\n',
  )
  const whole = async (body) => (await server.post('/predictions/words', body, typed(csv))).body
  t.strictSame(await whole('a\r\n""\r\n\r\n"b\n\nc"\r\n'), {
    predictions: [['a'], [''], ['b\n\nc']],
  })
  t.equal(
    await invoke('words', 'a\n""\nb', csv, 'application/json'),
    JSON.stringify(['a', '', 'b'].map((it) => ({ predictions: [[it]] }))),
  )
  t.match((await server.post('/predictions/table', 'a,1,true\n,,\nb,2,true', typed(csv))).body, {
    code: 400,
    message: /Value 1 of input "age" is ''/,
  })
  for (const [charset, hex, name] of [
    ['windows-1252', '8093e994', '€“é”'],
    ['shift_jis', '93fa967b', '日本'],
  ]) {
    const row = Buffer.concat([Buffer.from(hex, 'hex'), Buffer.from(',1,true')])
    const type = `${csv}; charset=${charset}`
    t.equal(await invoke('table', row, type), `${name},1,true\n`)
    const plain = await server.post(
      '/invocations?model_name=own',
      row,
      typed(`text/plain; charset=${charset}`),
    )
    t.strictSame(plain.body, { body: `${name},1,true` })
    t.match(await invoke('table', row, csv), /name its charset/, 'the charset is not guessed')
  }
  t.hasStrict((await server.get('/execution-parameters?model_name=own')).body, {
    BatchStrategy: 'SINGLE_RECORD',
  })
})

t.test('a multi-model endpoint', async (t) => {
  const cwd = tempFolder(t, {
    'models/a1/model/model.onnx': affine(),
    'private/model.onnx': affine(),
    'models/bad/model/model.onnx': 'damaged',
    'models/huge/model/model.onnx': doubler('weights'),
    'models/huge/model/weights': '',
  })
  const server = await container(t, cwd, { SAGEMAKER_MULTI_MODEL: 'true' })
  const url = join(cwd, 'models/a1/model')
  const load = async (model_name, from = url) =>
    (await server.post('/models', { model_name, url: from })).status
  const invoke = () => server.post('/models/a1/invoke', '1,2,3,4', typed(csv))
  t.equal((await invoke()).status, 404)
  t.strictSame([await load('a1'), await load('a1'), await load('b2')], [200, 409, 200])
  t.equal((await invoke()).text, '3,5,7,9\n')
  t.strictSame(
    [
      await load('bad', join(cwd, 'models/bad/model')),
      await load('web', 'http://127.0.0.1:1/m.mar'),
    ],
    [400, 400],
  )
  for (const path of ['private', 'models/../private'])
    t.equal(await load('private', `${cwd}/${path}`), 404, 'no token opens no other folder')
  // The file has no blocks, and is never read.
  truncateSync(join(cwd, 'models/huge/model/weights'), 2 ** 40)
  t.equal(await load('huge', join(cwd, 'models/huge/model')), 507)
  t.strictSame((await server.get('/models/a1')).body, { modelName: 'a1', modelUrl: url })
  const { models, nextPageToken } = (await server.get('/models?limit=1')).body
  t.match(
    [models, (await server.get(`/models?next_page_token=${nextPageToken}`)).body.models],
    [[{ modelName: 'a1' }], [{ modelName: 'b2' }]],
  )
  const remove = async (headers) =>
    (await server.get('/models/a1', { method: 'DELETE', headers })).status
  t.strictSame(
    [
      await remove({ origin: 'https://page.example' }),
      await remove(),
      await remove(),
      (await invoke()).status,
    ],
    [403, 200, 404, 404],
  )
  t.ok(existsSync(join(url, 'model.onnx')))
  t.equal((await server.get('/ping')).status, 200)
})

t.test('the variables, and when they count', async (t) => {
  const base = tempFolder(t, { 'model/model.onnx': affine() })
  const load = (env, more) =>
    loadServerConfig({
      file: undefined,
      flags: [],
      env,
      useVariables: true,
      models: [],
      isQuickStart: false,
      ...more,
    })
  const set = (key, value) => ({ flags: [{ key, value, origin: '--set' }] })
  const plain = { sagemaker: false, inference_address: { host: '127.0.0.1' } }
  t.hasStrict(await load({ SAGEMAKER_BASE_DIR: base }), {
    sagemaker: true,
    inference_address: { host: '0.0.0.0', port: 8080 },
    load_models: [join(base, 'model')],
    disable_token_authorization: false,
  })
  t.hasStrict(
    await load({ SAGEMAKER_BASE_DIR: base }, { models: ['a.onnx'] }),
    plain,
    'a notebook has that folder too',
  )
  t.hasStrict(
    await load({ SAGEMAKER_BASE_DIR: join(base, 'absent'), SAGEMAKER_BATCH: 'false' }),
    plain,
  )
  t.hasStrict(await load({ SAGEMAKER_BIND_TO_PORT: '9000' }, set('sagemaker', 'false')), plain)
  const env = {
    SAGEMAKER_BIND_TO_PORT: '9000',
    SAGEMAKER_SAFE_PORT_RANGE: '9000-9999',
    SAGEMAKER_MODEL_SERVER_WORKERS: '3',
    SAGEMAKER_MODEL_SERVER_TIMEOUT: '7',
    SAGEMAKER_MAX_PAYLOAD_IN_MB: '50',
    SAGEMAKER_BATCH_STRATEGY: 'SINGLE_RECORD',
  }
  t.hasStrict(await load(env, set('inference_address', 'http://127.0.0.1:1')), {
    inference_address: { host: '0.0.0.0', port: 9000 },
    management_address: { port: 9001 },
    metrics_address: { port: 9002 },
    default_workers_per_model: 3,
    default_response_timeout: 7,
    max_request_size: 51 * 2 ** 20,
    invocations: { splitsFor: 'none' },
  })
  await t.rejects(load({ SAGEMAKER_BIND_TO_PORT: 'eighty' }), /SAGEMAKER_BIND_TO_PORT/)
  await t.rejects(load({ SAGEMAKER_SAFE_PORT_RANGE: '9' }), /LOW-HIGH/)
  const empty = await runCli(['serve', ...anyPorts], {
    cwd: tempFolder(t),
    env: { SAGEMAKER_BATCH: 'true', SM_MODEL_DIR: join(base, 'absent') },
  })
  t.match(empty, { code: 1, stderr: /absent/ })
})
