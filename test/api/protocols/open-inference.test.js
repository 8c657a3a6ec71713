import { deflateSync, gzipSync } from 'node:zlib'
import fc from 'fast-check'
import t from 'tap'
import { tokenizerFiles, toyModel } from '../../handlers/support/text-models.js'
import { serve, set } from '../../support/cli.js'
import { modelFolder } from '../../support/files.js'
import { affine, identity } from '../../support/graphs.js'
import { jobResult, workflowFolder } from '../../support/workflows.js'
import {
  binaryRequest,
  elementBytes,
  floatBytes,
  splitBinary,
  tensor,
  withCalls,
} from './support.js'

/** The ONNX type, and values as JSON spells them. */
const datatypes = {
  BOOL: ['bool', 'true,false'],
  UINT8: ['uint8', '0,255'],
  UINT16: ['uint16', '0,65535'],
  UINT32: ['uint32', '0,4294967295'],
  UINT64: ['uint64', '0,18446744073709551615'],
  INT8: ['int8', '-128,127'],
  INT16: ['int16', '-32768,32767'],
  INT32: ['int32', '-2147483648,2147483647'],
  INT64: ['int64', '-9223372036854775808,9007199254740993'],
  FP16: ['float16', '-0.5,65504'],
  FP32: ['float32', '-0.5,16777216'],
  FP64: ['float64', '0.1,1e+308'],
  BYTES: ['string', '"","猫"'],
}
const one = 'minWorkers: 1\nmaxWorkers: 1\n'
const files = {
  ...Object.fromEntries(
    Object.entries(datatypes).map(([name, [type]]) => [`${name}.onnx`, identity(type)]),
  ),
  'affine.onnx': affine(),
  ...modelFolder('double', { onnx: affine(), yaml: `${one}batchSize: 5\nmaxBatchDelay: 600000` }),
  ...modelFolder('own', {
    handler: `export default { handle: (requests) => requests.map(({ body, tensors }) =>
      body === 'stream' ? (async function* () { yield 'a' })() : tensors.x ? { same: tensors.x } : { got: body }) }`,
  }),
  ...modelFolder('embed', {
    handler: 'text_embedding',
    onnx: toyModel(['sentence_embedding']),
    files: tokenizerFiles,
    yaml: `${one}handler: { normalize: false }`,
  }),
  ...workflowFolder(
    'twice',
    'models:\n  first: { model: double }\n  second: { model: affine }\ndag:\n  first: [second]',
  ),
  ...workflowFolder(
    'fork',
    'models:\n  first: { model: affine }\n  left: { model: affine }\ndag:\n  first: [left, count]',
    'export const count = ({ body }) => ({ rows: body.outputs.y.length })',
  ),
}
const models = [
  ...Object.keys(datatypes).map((name) => `${name}.onnx`),
  'affine.onnx',
  'double',
  'own',
  'embed',
]
const settings = ['load_workflows=twice,fork', 'max_request_size=100000', 'max_response_size=50000']
const server = withCalls(await serve(t, [...models, ...set(...settings)], { files }))
const row = (...data) => ({ inputs: [tensor('x', 'FP32', [1, 4], data)] })

t.test('every datatype comes back as it went, in JSON and in binary', async (t) => {
  for (const [datatype, [, values]] of Object.entries(datatypes)) {
    const inputs = `"inputs":[{"name":"x","datatype":"${datatype}","shape":[1,2],"data":[[${values}]]}]`
    const output = `{"name":"y","datatype":"${datatype}","shape":[1,2],"data":[${values}]}`
    const expected = `{"model_name":"${datatype}","model_version":"1.0","id":"a","outputs":[${output}]}`
    t.equal((await server.infer(datatype, `{"id":"a",${inputs}}`)).text, expected)
    const { raw } = splitBinary(
      await server.infer(datatype, `{${inputs},"parameters":{"binary_data_output":true}}`),
    )
    const back = await server.infer(
      datatype,
      ...binaryRequest([['x', datatype, [1, 2], raw]], { id: 'a' }),
    )
    t.equal(back.text, expected, `${datatype} in binary`)
  }
})

t.test('raw data keeps every bit, at any offset and in any batch', (t) => {
  const request = fc.record({
    id: fc.string(),
    bytes: fc.uint8Array({ maxLength: 6000, size: 'max' }),
    type: fc.constantFrom(['FP32', 4], ['INT64', 8], ['FP16', 2], ['UINT8', 1]),
  })
  const roundTrip = async ({ id, bytes, type: [datatype, size] }) => {
    const count = Math.floor(bytes.length / size)
    const sent = Buffer.from(bytes.subarray(0, count * size))
    const more = { id, outputs: [{ name: 'y', parameters: { binary_data: true } }] }
    const { json, raw } = splitBinary(
      await server.infer(datatype, ...binaryRequest([['x', datatype, [1, count], sent]], more)),
    )
    return json.id === id && raw.equals(sent)
  }
  const property = fc.asyncProperty(fc.array(request, { maxLength: 6 }), async (all) =>
    (await Promise.all(all.map(roundTrip))).every(Boolean),
  )
  return t.resolves(fc.assert(property, { seed: 7, numRuns: 40 }))
})

t.test(
  'five clients share a batch and get their own responses, directly and in a workflow',
  async (t) => {
    for (const [name, expected] of [
      ['double', (n) => 2 * n + 1],
      ['twice', (n) => 4 * n + 3],
    ]) {
      const numbers = [1, 2, 3, 4, 5]
      const responses = await Promise.all(
        numbers.map((n) => server.infer(name, { id: `id${n}`, ...row(n, n, n, n) })),
      )
      t.match(
        responses.map(({ body }) => body),
        numbers.map((n) => ({
          model_name: name,
          id: `id${n}`,
          outputs: [tensor('y', 'FP32', [1, 4], Array(4).fill(expected(n)))],
        })),
      )
    }
    const [stats] = (await server.get('/v2/models/double/versions/1/stats')).body.model_stats
    t.hasStrict(stats, { name: 'double', version: '1', inference_count: 10, execution_count: 2 })
    t.hasStrict(stats.inference_stats, {
      success: { count: 10 },
      queue: { count: 10 },
      fail: { count: 0 },
    })
    t.ok(stats.inference_stats.compute_infer.ns > 0)
    t.match(
      (await server.get('/v2/models/stats')).body.model_stats.find(({ name }) => name === 'twice'),
      { inference_count: 5 },
    )
  },
)

t.test('the ends of a workflow name their outputs', async (t) => {
  t.strictSame(
    (await server.infer('fork', row(0, 1, 2, 3))).body.outputs.toSorted((a, b) =>
      a.name.localeCompare(b.name),
    ),
    [tensor('count', 'BYTES', [1], ['{"rows":1}']), tensor('left', 'FP32', [1, 4], [3, 7, 11, 15])],
  )
  const more = { outputs: [{ name: 'left', parameters: { binary_data: true } }] }
  const response = await server.infer(
    'fork',
    ...binaryRequest([['x', 'FP32', [1, 4], floatBytes(0, 1, 2, 3)]], more),
  )
  t.strictSame(splitBinary(response).raw, floatBytes(3, 7, 11, 15))
})

t.test('texts and files travel as BYTES', async (t) => {
  const texts = (...data) => ({ inputs: [tensor('input', 'BYTES', [data.length], data)] })
  const [embedded] = (await server.infer('embed', texts('good', 'bad bad'))).body.outputs
  t.hasStrict(embedded, { name: 'output', datatype: 'FP32', shape: [2, 11] })
  t.strictSame([embedded.data[4], embedded.data[11 + 5]], [1, 2])
  t.strictSame((await server.infer('embed', texts('good'))).body.outputs[0].shape, [1, 11])
  const echoed = await server.infer(
    'own',
    ...binaryRequest([['input', 'BYTES', [1], elementBytes('{"a": 1}')]]),
  )
  t.strictSame(splitBinary(echoed).raw, elementBytes('{"got":{"a":1}}'))
  t.strictSame((await server.infer('own', row(1, 2, 3, 4))).body.outputs, [
    tensor('same', 'FP32', [1, 4], [1, 2, 3, 4]),
  ])
  t.match((await server.infer('own', texts('stream'))).body, {
    code: 400,
    error: /streams its response/,
  })
})

t.test("Triton's ways to send and ask", async (t) => {
  const bare = await server.infer('affine', floatBytes(1, 2, 3, 4), {
    headers: { 'inference-header-content-length': '0' },
  })
  t.strictSame(splitBinary(bare).raw, floatBytes(3, 5, 7, 9), 'a body with no JSON')
  for (const [encoding, pack] of [
    ['gzip', gzipSync],
    ['deflate', deflateSync],
  ]) {
    const init = { headers: { 'content-encoding': encoding } }
    t.strictSame(
      (await server.infer('affine', pack(JSON.stringify(row(1, 2, 3, 4))), init)).body.outputs[0]
        .data,
      [3, 5, 7, 9],
    )
    t.match((await server.infer('affine', pack(Buffer.alloc(100_001)), init)).body, { code: 413 })
    t.match((await server.infer('affine', 'plain', init)).body, {
      code: 400,
      error: `not valid ${encoding}`,
    })
  }
  const outputs = [{ name: 'y', parameters: { classification: 2 } }]
  t.strictSame((await server.infer('affine', { ...row(1, 4, 3, 2), outputs })).body.outputs, [
    tensor('y', 'BYTES', [1, 2], ['9.000000:1', '7.000000:2']),
  ])
})

t.test('a binary request can be a job', async (t) => {
  const [body, { headers }] = binaryRequest([['x', 'FP32', [1, 4], floatBytes(1, 2, 3, 4)]])
  const { body: job } = await server.infer('affine', body, {
    headers: { ...headers, prefer: 'respond-async' },
  })
  t.strictSame(splitBinary(await jobResult(server, job.id)).raw, floatBytes(3, 5, 7, 9))
})

t.test('a wrong request is told what is wrong', async (t) => {
  const x = (datatype, shape, data) => [{ inputs: [tensor('x', datatype, shape, data)] }]
  const cases = [
    [['{"inputs": '], /not valid JSON/],
    [[{ inputs: { x: [1] } }], /"inputs" must be a list/],
    [[{ inputs: [tensor('z', 'FP32', [1], [1])] }], /no input "z".*x \(float32 \[N, 4\]\)/],
    [[{ inputs: [] }], /"x" is missing/],
    [x('FP64', [1, 4], [1, 2, 3, 4]), /"x" is float64.*float32/],
    [x('BF16', [1, 4], [1, 2, 3, 4]), /cannot carry BF16/],
    [x('FP32', [1, 4], [1, 2, 3]), /3 values.*takes 4/],
    [x('FP32', [1, 3], [1, 2, 3]), /shape \[1, 3\]; expected \[N, 4\]/],
    [x('FP32', [-1, 4], [1, 2, 3, 4]), /"shape"/],
    [x('FP32', [1, 4], [1, 2, 3, 'four']), /Value 3 of input "x"/],
    [x('FP32', [0, 2 ** 40], []), /It is empty/],
    [[{ ...row(1, 2, 3, 4), outputs: [{ name: 'z' }] }], /no output "z". The outputs are y/],
    [binaryRequest([['x', 'FP32', [1, 4], floatBytes(1)]]), /4 bytes.*takes 16/],
    [binaryRequest([['x', 'BYTES', [1], Buffer.from([9, 0, 0, 0, 1])]]), /cut short/],
    [['{}', { headers: { 'inference-header-content-length': '3' } }], /at most 2/],
  ]
  for (const [request, error] of cases) {
    for (const name of ['affine', 'fork'])
      t.match(
        (await server.infer(name, ...request)).body,
        { code: 400, error: name === 'fork' && /no output/.test(error) ? /no output "z"/ : error },
        `${name}: ${error}`,
      )
  }
  t.match((await server.infer('absent', row())).body, {
    code: 404,
    error: 'Model not found: absent',
  })
  t.match((await server.infer('affine/versions/2', row())).body, { code: 404, error: /version: 2/ })
  const large = binaryRequest([['x', 'FP32', [4000, 4], Buffer.alloc(64_000)]])
  for (const name of ['affine', 'fork'])
    t.match((await server.infer(name, ...large)).body, { code: 500, error: /max_response_size/ })
})

t.test('health, metadata and config', async (t) => {
  for (const path of [
    'health/live',
    'health/ready',
    'models/affine/ready',
    'models/twice/versions/1/ready',
  ])
    t.equal((await server.get(`/v2/${path}`)).status, 200, path)
  t.equal((await server.get('/v2/models/absent/ready')).status, 404)
  t.match((await server.get('/v2/')).body, { name: 'ortserve', extensions: ['binary_tensor_data'] })
  const signature = {
    inputs: [{ name: 'x', datatype: 'FP32', shape: [-1, 4] }],
    outputs: [{ name: 'y', datatype: 'FP32', shape: [-1, 4] }],
  }
  t.strictSame((await server.get('/v2/models/affine')).body, {
    name: 'affine',
    versions: ['1.0'],
    platform: 'onnx_onnxv1',
    ...signature,
  })
  t.hasStrict((await server.get('/v2/models/twice')).body, signature)
  t.hasStrict((await server.get('/v2/models/embed')).body, {
    inputs: [{ datatype: 'BYTES' }],
    outputs: [{ shape: [-1, 11] }],
  })
  t.strictSame((await server.get('/v2/models/double/config')).body, {
    name: 'double',
    platform: 'onnxruntime_onnx',
    max_batch_size: 5,
    input: [{ name: 'x', data_type: 'TYPE_FP32', dims: [4] }],
    output: [{ name: 'y', data_type: 'TYPE_FP32', dims: [4] }],
    instance_group: [{ kind: 'KIND_CPU', count: 1 }],
    dynamic_batching: { max_queue_delay_microseconds: 600_000_000 },
  })
  t.notOk('dynamic_batching' in (await server.get('/v2/models/own/config')).body)
})

t.test("KServe's first protocol", async (t) => {
  const predict = async (name, instances) =>
    (await server.post(`/v1/models/${name}:predict`, { instances })).body
  t.strictSame(await predict('affine', [[0, 1, 2, 3]]), { predictions: [[1, 3, 5, 7]] })
  const { predictions } = await predict('embed', ['good', { b64: btoa('bad') }, { text: 'film' }])
  t.strictSame(
    predictions.map((vector) => vector.slice(4, 7)),
    [
      [1, 0, 0],
      [0, 1, 0],
      [0, 0, 1],
    ],
  )
  t.match(await predict('embed', ['good', 5]), {
    code: 400,
    error: /^instances\[1\]: Expected a text/,
  })
  t.match(await predict('embed', []), { code: 400, error: /at least one/ })
  t.hasStrict((await server.get('/v1/models/embed')).body, { name: 'embed', ready: true })
})

t.test(
  "the calls that set up shared memory are rejected in words that Triton's clients show",
  async (t) => {
    for (const path of ['systemsharedmemory/unregister', 'cudasharedmemory/region/in/register'])
      t.match((await server.post(`/v2/${path}`)).body, {
        code: 400,
        error: /^Shared memory is not supported/,
      })
  },
)
