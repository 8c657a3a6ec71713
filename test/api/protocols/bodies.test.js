// What was sent reaches the handler whole and unchanged, or is rejected by name.
import grpc from '@grpc/grpc-js'
import { fromJSON } from '@grpc/proto-loader'
import t from 'tap'
import { openInferenceMessages } from '../../../dist/src/api/open-inference/grpc-messages.js'
import { encodeModel } from '../../../dist/src/artifacts/onnx/encode.js'
import { workspace } from '../../cli/transform/support.js'
import { channelMeans, solid } from '../../handlers/support/image-models.js'
import { countsOf, tokenizerFiles, toyModel } from '../../handlers/support/text-models.js'
import { serve } from '../../support/cli.js'
import { modelFolder } from '../../support/files.js'
import { affine } from '../../support/graphs.js'
import { grpcClient } from '../../support/grpc-client.js'
import { workflowFolder } from '../../support/workflows.js'
import { binaryRequest, floatBytes, tensor, typed, withCalls } from './support.js'

const yaml = 'minWorkers: 1\nmaxWorkers: 1\n'
const columns = Object.entries({ name: 'string', price: 'float32' })
const models = {
  js: {
    yaml,
    handler: `export default { handle: (all) => all.map(({ body, fields }) =>
      body?.say ?? (Object.keys(fields).length ? fields : { body: Buffer.isBuffer(body) ? String(body) : body })) }`,
  },
  py: {
    yaml,
    python: `
      import json
      def handle(data, context):
          return data and [json.dumps(row, default=lambda it: it.decode()) for row in data]`,
  },
  text: {
    handler: 'text_embedding',
    onnx: toyModel(['counts']),
    files: tokenizerFiles,
    yaml: `${yaml}handler: { normalize: false }`,
  },
  image: {
    handler: 'image_classifier',
    onnx: channelMeans,
    files: { 'index_to_name.json': { 0: 'red', 1: 'green', 2: 'blue' } },
    yaml: `${yaml}handler: { resize: 8, crop: 8, topK: 1 }`,
  },
  affine: { yaml, onnx: affine() },
  table: {
    yaml,
    onnx: encodeModel({
      inputs: columns.map(([name, type]) => [name, type, ['N', 1]]),
      outputs: columns.map(([name, type]) => [`${name}_out`, type, ['N', 1]]),
      nodes: columns.map(([name]) => ['Identity', [name], [`${name}_out`]]),
    }),
  },
}
const files = Object.assign(
  workflowFolder(
    'relay',
    `models:
  first: { model: js }
  second: { model: py }
dag:
  first: [second]`,
  ),
  ...Object.entries(models).map(([name, model]) => modelFolder(name, model)),
)
const server = withCalls(
  await serve(t, [...Object.keys(models), '--set', 'load_workflows=relay'], { files }),
)

const [csv, json, lines] = ['text/csv', 'application/json', 'application/jsonlines']
const asCurl = typed('application/x-www-form-urlencoded')
const hex = (digits) => Buffer.from(digits, 'hex')
const counts = (tokens) => countsOf(`[CLS] ${tokens} [SEP]`)
const answer = async (...request) => JSON.parse((await server.predict(...request)).text)
const invoke = (model, body, ...types) =>
  server.post(`/invocations?model_name=${model}`, body, typed(...types))

async function rejects(t, sent, message) {
  const { status, body } = await sent
  t.match({ status, message: body.message }, { status: 400, message }, String(message))
}

function formOf(...parts) {
  const form = new FormData()
  for (const [name, part] of parts)
    form.append(name, Buffer.isBuffer(part) ? new Blob([part]) : part)
  return form
}

/** A form of one part, with its headers as given. */
function partOf(headers, content) {
  const pieces = [`--b\r\n${headers.join('\r\n')}\r\n\r\n`, content, '\r\n--b--\r\n']
  return [
    Buffer.concat(pieces.map((it) => Buffer.from(it))),
    typed('multipart/form-data; boundary=b'),
  ]
}

t.test('what is typed after curl -d arrives as typed, and a real form is decoded', async (t) => {
  const question = 'bad film, see /find?a=1&text=good'
  for (const [body, expected] of [
    [question, { body: question }],
    ['text=good & bad', { text: 'good & bad' }],
    ['text=c++ is good', { text: 'c++ is good' }],
    ['text=R&D && AT&T are 100% good&n=2', { text: 'R&D && AT&T are 100% good', n: '2' }],
    ['text=see /find?a=1&text=good too', { text: 'see /find?a=1&text=good too' }],
    ['data={"sum":"1+1"}', { data: '{"sum":"1+1"}' }],
    ['text=voilà+tout', { text: 'voilà tout' }],
    ['text=good+film', { text: 'good film' }],
    ['text=good film', { text: 'good film' }],
    ['a=x y&text=c%2B%2B+%26', { a: 'x y', text: 'c++ &' }],
    ['text=good&bad', { text: 'good', bad: '' }],
    ['text=a&text=b', { text: ['a', 'b'] }],
  ]) {
    for (const model of ['js', 'py'])
      t.strictSame(await answer(model, body, asCurl), expected, `${model}: ${body}`)
  }
  for (const model of ['js', 'py', 'text'])
    await rejects(t, server.predict(model, 'text=50%25 off', asCurl), /"text" has spaces.*%25/)
  t.strictSame(await answer('text', 'text=good & bad', asCurl), counts('good [UNK] bad'))
  t.strictSame(await answer('text', question, asCurl), await answer('text', question))
})

t.test('a form does not hide a query parameter of the same name', async (t) => {
  const both = [counts('bad'), counts('good')]
  t.strictSame(await answer('text?text=bad', 'text=good', asCurl), both)
  t.strictSame(await answer('text?text=bad', formOf(['text', 'good'])), both)
  const { body } = await server.post('/js/predict?a=1&b=2', 'a=1&b=3', asCurl)
  t.strictSame(body, { a: '1', b: ['2', '3'] })
})

t.test('a built-in handler answers every input of a form, or names the field', async (t) => {
  const [red, blue] = await Promise.all([solid([255, 0, 0]), solid([0, 0, 255])])
  const labels = (list) => list.flatMap(Object.keys)
  t.strictSame(labels(await answer('image', formOf(['data', red], ['data', blue]))), [
    'red',
    'blue',
  ])
  t.strictSame(labels(await answer('image', formOf(['pic', blue], ['pic', red]))), ['blue', 'red'])
  const encoded = [red, blue].map((it) => it.toString('base64'))
  t.strictSame(labels(await answer('image', { inputs: encoded })), ['red', 'blue'])
  t.strictSame(await answer('text', formOf(['text', 'good'], ['text', 'bad'])), [
    counts('good'),
    counts('bad'),
  ])
  const rows = '{"inputs": [[1, 2, 3, 4]]}'
  for (const [model, body, message] of [
    ['image', formOf(['data', red], ['image', blue]), /Both "data" and "image"/],
    ['image', formOf(['data', red], ['other', blue]), /unknown key, "other"/],
    ['image', formOf(['a', red], ['b', blue]), /but got "a", "b"/],
    ['image', { data: encoded[0], top_k: 2 }, /unknown key, "top_k"/],
    ['image', Array(33).fill(encoded[0]), /33 images, and the limit is 32/],
    ['text', formOf(['text', 'good'], ['data', 'bad']), /Both "text" and "data"/],
    ['text', formOf(['text', 'good'], ['more', 'bad']), /unknown key, "more"/],
    ['affine', formOf(['data', rows], ['data', rows]), /"data" must be given once/],
    ['affine', formOf(['data', rows], ['scale', '2']), /unknown key, "scale"/],
  ])
    await rejects(t, server.predict(model, body), message)
  await rejects(t, server.predict('js', ...partOf(['X: y'], 'lost')), /part 1 has no name/)
  await rejects(t, server.predict('text', '--b', typed('multipart/mixed')), /Expected a form/)
  t.strictSame(await answer('js', formOf(['größe', 'a'], ['größe', 'b'])), { größe: ['a', 'b'] })

  const { Predictions } = grpcClient(t, server)
  t.match(await Predictions({ model_name: 'image', input: { data: red } }), { texts: [/^{"red"/] })
  const both = await Predictions({ model_name: 'image', input: { data: red, body: blue } })
  t.match(both, { code: 'INVALID_ARGUMENT', details: /"body"/ })
})

t.test('a declared charset is applied, to a body or a part', async (t) => {
  const field = 'Content-Disposition: form-data; name="body"'
  for (const [charset, bytes, text] of [
    ['utf-16le', Buffer.from('привет', 'utf16le'), 'привет'],
    ['UTF-16', hex('feff043f'), 'п'],
    ['iso-2022-jp', hex('1b244224332473244b2441244f1b2842'), 'こんにちは'],
    ['"gbk"', hex('d1a7cfb0'), '学习'],
    ['iso-8859-1', hex('c3a9'), 'Ã©'],
    ['windows-1252', hex('938094'), '“€”'],
  ]) {
    const type = `text/plain; charset=${charset}`
    for (const model of ['js', 'py']) {
      for (const request of [
        [bytes, typed(type)],
        partOf([field, `Content-Type: ${type}`], bytes),
        partOf([`${field}; filename="a.txt"`, `Content-Type: ${type}`], bytes),
      ])
        t.strictSame(await answer(model, ...request), { body: text }, `${model}: ${charset}`)
    }
  }
  for (const model of ['js', 'py']) {
    const form = typed('application/x-www-form-urlencoded; charset=gbk')
    t.strictSame(await answer(model, 'a=%D1%A7%CF%B0', form), { a: '学习' })
    for (const [charset, digits, message] of [
      ['klingon', '61', /charset "klingon" is unknown/],
      ['utf-8', 'e9', /not valid utf-8/],
      ['us-ascii', 'c3a9', /not valid us-ascii/],
      ['windows-1252', '81', /not valid windows-1252/],
      ['utf-16le', '610062', /not valid utf-16le/],
    ])
      await rejects(
        t,
        server.predict(model, hex(digits), typed(`${json};charset=${charset}`)),
        message,
      )
    const base64 = partOf([field, 'Content-Transfer-Encoding: base64'], 'YQ==')
    await rejects(t, server.predict(model, ...base64), /Content-Transfer-Encoding/)
  }
  const post = async (path, body) => {
    const bytes = Buffer.from(JSON.stringify(body), 'utf16le')
    return (await server.post(path, bytes, typed(`${json}; charset=utf-16le`))).body
  }
  const good = counts('good')
  t.strictSame(await post('/v1/models/text:predict', { instances: ['good'] }), {
    predictions: [good],
  })
  t.strictSame(
    (await post('/v1/embeddings', { model: 'text', input: 'good' })).data[0].embedding,
    good,
  )
  const inputs = [tensor('x', 'BYTES', [1], ['good'])]
  t.strictSame((await post('/v2/models/text/infer', { inputs })).outputs[0].data, good)
  const untyped = typed('application/octet-stream; charset=utf-16le')
  t.strictSame(await answer('text', Buffer.from('good', 'utf16le'), untyped), good)
})

t.test('JSON keeps every digit and every key', async (t) => {
  const sent = '{"id":9007199254740993,"more":[-18446744073709551617,0.1,1e+21,"9007199254740993"]}'
  const echoed = `{"body":${sent}}`
  for (const init of [typed(json), asCurl])
    t.equal((await server.predict('js', sent, init)).text, echoed)
  t.equal((await server.post('/models/js/invoke', sent, typed(lines))).text, `${echoed}\n`)
  const v1 = await server.post('/v1/models/js:predict', `{"instances":[${sent}]}`)
  t.equal(v1.text, `{"predictions":[${echoed}]}`)
  const file = formOf(['body', new Blob([sent], { type: json })])
  t.equal((await server.predict('js', file)).text, echoed)
  t.match((await server.run('relay', sent, typed(json))).text, /id\\":9007199254740993,/)

  const twice = '{"a": {"text": "x:y", "te\\u0078t": "z"}, "text": 1}'
  for (const model of ['js', 'py', 'text', 'affine'])
    await rejects(t, server.predict(model, twice, typed(json)), /key "text" twice/)
  const apart = { a: { a: ':' }, b: [{ a: '":' }, { a: 2 }] }
  t.strictSame(await answer('js', apart), { body: apart })
})

t.test('CSV is read as whole records', async (t) => {
  const texts = '"good film,\nbad bad"\r\ngood\n'
  const expected = [counts('good film [UNK] bad bad'), counts('good')]
  t.strictSame((await invoke('text', texts, csv, json)).body, expected)
  t.strictSame(await answer('text', texts, typed(csv)), expected)
  const cells = '"a\r\n""b"", c",1\r5" disk,2\n"tea;1",5\ntea; green,1.5\n'
  t.equal(
    (await invoke('table', cells, csv)).text,
    '"a\r\n""b"", c",1\n"5"" disk",2\n"tea;1",5\n"tea; green",1.5\n',
  )
  for (const [model, body, message] of [
    ['text', '7,"good, bad"', /2 columns, but the model takes one/],
    ['text', 'good\n"bad\ngood', /line 2 has a quote that is never closed/],
    ['text', '"good\nfilm\n"bad" film', /line 3 has a stray quote/],
    ['text', '7;"good\nbad"', /If semicolons separate/],
    ['table', 'tea;1,5', /If semicolons separate/],
    ['table', '7;tea;1,5', /If semicolons separate/],
    ['text', '7;"good film"', /If semicolons separate/],
    ['text', '7\tgood film', /If tabs separate/],
    ['table', 'tea\t1,5', /If tabs separate/],
  ]) {
    await rejects(t, invoke(model, body, csv), message)
    await rejects(t, server.predict(model, body, typed(csv)), message)
  }
})

t.test('a result is one CSV record, and no text is a formula', async (t) => {
  const results = [
    [{ text: '=1+1', score: -1 }, `"'=1+1",-1`],
    ['"Hi" she said, twice', '"""Hi"" she said, twice"'],
    ['@home', `"'@home"`],
    [{ '+a': 0.75, '-b': 0.25 }, `"'+a",0.75,"'-b",0.25`],
    [['x;=1', 'two\nlines', null, true], '"x;=1","two\nlines",,true'],
    ['', '""'],
  ]
  const body = results.map(([say]) => JSON.stringify({ say })).join('\n')
  const written = await invoke('js', body, lines, `${json};q=0.5, ${csv}`)
  t.equal(written.text, results.map(([, record]) => `${record}\n`).join(''))
})

t.test('transform reads and writes whole CSV records, on either route', async (t) => {
  const rows = '"a,\r\nb",1\n=c,x\n=d,-2\n'
  const error = `error,400,"Value 0 of input ""price"" is 'x'; expected a number within ±3.403e+38 (float32)"`
  const { run, outputs } = workspace(t, { 'a.csv': Buffer.from(rows, 'utf16le') })
  const flags = ['--split', 'line', '--content-type', `${csv}; charset=utf-16le`]
  for (const path of ['/invocations?model_name=table', '/predictions/table']) {
    t.match(await run(server.inference + path, ...flags), { code: 1, stderr: /1 of 3 records/ })
    t.equal(outputs()['a.csv.out'], `"a,\r\nb",1\n${error}\n"'=d",-2\n`)
    t.hasStrict(JSON.parse(outputs()['failed-records.jsonl']), { record: 2, line: 3 })
  }
})

t.test('each field of a request for tensors is applied or rejected', async (t) => {
  const rows = [[1, 2, 3, 4]]
  const harmless = { id: 'a', signature_name: 'serving_default', parameters: {}, inputs: null }
  t.strictSame(await answer('affine', { instances: rows, ...harmless }), {
    predictions: [[3, 5, 7, 9]],
  })
  const x = tensor('x', 'FP32', [1, 4], rows[0])
  const v2 = (more, input) => ['/v2/models/affine/infer', { inputs: [{ ...x, ...input }], ...more }]
  const wanting = (...outputs) => v2({ outputs: outputs.map((it) => ({ name: 'y', ...it })) })
  const defaults = { model_name: 'affine', parameters: { priority: 1, binary_data_output: false } }
  t.strictSame((await server.post(...v2(defaults))).body.outputs[0].data, [3, 5, 7, 9])
  const [binary, init] = binaryRequest([['x', 'FP32', [1, 4], floatBytes(1, 2, 3, 4)]], { top: 1 })
  for (const [request, message] of [
    [['/predictions/affine', { inputs: rows, outputs: ['y'] }], /unknown key, "outputs"/],
    [['/predictions/affine', { inputs: rows, parameters: { scale: 2 } }], /"scale"/],
    [['/v1/models/affine:predict', { instances: rows, signature_name: 'b' }], /signature_name/],
    [['/v1/models/image:predict', { instances: ['a'], parameters: { scale: 2 } }], /"scale"/],
    [['/invocations?model_name=affine&scale=2', { inputs: rows }], /"scale"/],
    [['/models/affine/invoke', '{"features": [1, 2, 3, 4], "w": 2}', typed(lines)], /"w"/],
    [v2({ output: [] }), /"output"\. Did you mean outputs/],
    [v2({ parameters: { scale: 2 } }), /"scale"/],
    [v2({ parameters: { binary_data_output: 'yes' } }), /binary_data_output must be/],
    [v2({}, { parameters: { content_type: 'base64' } }), /Input "x": content_type/],
    [v2({}, { parameters: { binary_data_size: 0 } }), /both "data" and a binary_data_size/],
    [v2({ inputs: [x, x] }), /"x" is given twice/],
    [wanting({}, { parameters: { classification: 1 } }), /"y" is asked for twice/],
    [wanting({ parameters: { classification: -1 } }), /Output "y": classification/],
    [wanting({ datatype: 'FP16' }), /Output "y" has an unknown key, "datatype"/],
    [['/v2/models/affine/infer', binary, init], /"top"/],
    [['/v2/repository/index', { redy: true }], /Did you mean ready/],
  ])
    await rejects(t, server.post(...request), message)

  const own = await server.post('/v1/models/js:predict', {
    instances: [1],
    a: 1,
    parameters: { b: 2 },
  })
  t.strictSame(own.body, { predictions: [{ a: 1, b: 2 }] }, "a user's handler gets them as fields")
})

t.test('and so is each over gRPC', async (t) => {
  const types = Object.entries(openInferenceMessages).map(([name, fields]) => [name, { fields }])
  const methods = { ModelInfer: { requestType: 'InferRequest', responseType: 'InferResponse' } }
  const nested = { ...Object.fromEntries(types), GRPCInferenceService: { methods } }
  const definition = fromJSON({ nested: { inference: { nested } } }, { keepCase: true })
  const { GRPCInferenceService } = grpc.loadPackageDefinition(definition).inference
  const client = new GRPCInferenceService(server.grpcInference, grpc.credentials.createInsecure(), {
    'grpc.enable_http_proxy': 0,
  })
  t.teardown(() => client.close())
  const x = {
    name: 'x',
    datatype: 'FP32',
    shape: [1, 4],
    contents: { fp32_contents: [1, 2, 3, 4] },
  }
  const infer = (more) =>
    new Promise((resolve) => {
      client.ModelInfer({ model_name: 'affine', inputs: [x], ...more }, (error, response) =>
        resolve(error?.details ?? response.raw_output_contents[0]),
      )
    })
  const defaults = { triton_enable_empty_final_response: { bool_param: false } }
  t.strictSame(await infer({ parameters: defaults }), floatBytes(3, 5, 7, 9))
  const parameters = { scale: { double_param: 1.5 } }
  t.match(await infer({ parameters }), /unknown key, "scale"/)
  t.match(await infer({ inputs: [{ ...x, parameters }] }), /Input "x" has an unknown key, "scale"/)
  t.match(await infer({ raw_input_contents: [floatBytes(0, 0, 0, 0)] }), /has fp32_contents/)
  t.equal(
    String(await infer({ model_name: 'js', parameters }).then((raw) => raw.subarray(4))),
    '{"scale":1.5}',
  )
})
