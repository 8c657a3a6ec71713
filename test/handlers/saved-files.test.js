// Bodies and model files as editors, shells and Python save them.
import t from 'tap'
import { modelFolder, writeFiles } from '../support/files.js'
import { identity } from '../support/graphs.js'
import { hostModels } from './support/host-models.js'
import { channelMeans, solid } from './support/image-models.js'
import { asCurl, checkClose, serveModels, typed } from './support/serve-models.js'
import { countsOf, tokenizerFiles, toyModel } from './support/text-models.js'

const windowsLines = (text) => `${text.replaceAll('\n', '\r\n')}\r\n`
const savings = {
  crlf: (text) => Buffer.from(windowsLines(text)),
  bom: (text) => Buffer.from(`\ufeff${windowsLines(text)}`),
  utf16: (text) => Buffer.from(`\ufeff${windowsLines(text)}`, 'utf16le'),
  utf16be: (text) => Buffer.from(`\ufeff${windowsLines(text)}`, 'utf16le').swap16(),
}
const types = ['application/json', 'application/octet-stream', asCurl.headers['content-type']]
const indented = (value) => JSON.stringify(value, null, '\t')
const lfsPointer = `version https://git-lfs.github.com/spec/v1\noid sha256:${'0'.repeat(64)}\nsize 466062\n`

function embedding(files = {}) {
  const yaml = 'handler: {normalize: "false"}'
  return { onnx: toyModel(['counts']), files: { ...tokenizerFiles, ...files }, yaml }
}

const savedModels = Object.entries(savings).map(([name, save]) => [
  name,
  embedding({
    'tokenizer.json': save(indented(tokenizerFiles['tokenizer.json'])),
    'tokenizer_config.json': save(indented({ model_max_length: '4' })),
    'config.json': save('{"pad_token_id": "1", "time_step_limit": [0.0, Infinity]}'),
  }),
])
const processor = indented({
  size: { height: '8', width: '8' },
  resample: '3',
  do_normalize: 'True',
  rescale_factor: '0.01',
  image_mean: ['1', '0', '0'],
  image_std: ' 0.5 ',
})
const server = await serveModels(t, 'tensor', {
  long: { onnx: identity('int64') },
  floats: { onnx: identity('float32') },
  flags: { onnx: identity('bool') },
  clean: {
    ...embedding({ 'tokenizer_config.json': '{"model_max_length": Infinity}' }),
    handler: 'text_embedding',
  },
  means: {
    handler: 'image_classifier',
    onnx: channelMeans,
    files: { 'preprocessor_config.json': savings.utf16(processor) },
    yaml: 'handler: {activation: none, topK: "3", crop: "false"}',
  },
})

t.test('tensors', async (t) => {
  const valuesOf = async (...request) =>
    /\[\[(.*)\]\]/.exec((await server.predict(...request)).text)?.[1]

  const json = '{\n "inputs" : [ [ 9007199254740993 , 2 ] ]\n}'
  for (const [name, save] of Object.entries(savings)) {
    for (const type of [...types, 'text/plain']) {
      t.equal(
        await valuesOf('long', save(json), typed(type)),
        '9007199254740993,2',
        `${name} ${type}`,
      )
    }
  }
  const unmarked = Buffer.from('{"inputs": [[1.5]]}', 'utf16le')
  t.equal(await valuesOf('floats', unmarked, typed('application/json; charset=UTF-16LE')), '1.5')

  const quoted = [' 1.5 ', '+2', '.5', '3.', '1E3', 'infinity', '-inf', 'nan']
  t.equal(
    await valuesOf('floats', { inputs: [quoted] }),
    '1.5,2,0.5,3,1000,"Infinity","-Infinity","NaN"',
  )
  t.equal(
    await valuesOf('long', '{"inputs": [[9007199254740993.0, " 7.0"]]}'),
    '9007199254740993,7',
  )
  t.equal(await valuesOf('flags', { inputs: [['1', '0']] }), 'true,false')

  const mistakes = [
    [unmarked, /UTF-16 with no byte order mark/],
    ['{"inputs": [[1]],\n}', /line 2, column 1\. JSON allows no comma after the last item/],
    ['// rows\n{"inputs": [[1]]}', /no comments/],
    ["{'inputs': [[1]]}", /straight double quotes/],
    ['```json\n{"inputs": [[1]]}\n```', /Markdown fence/],
    ['{"inputs":\u00a0[[1]]}', /no-break spaces/],
    [lfsPointer, /Git LFS pointer/],
    ['{"inputs": [["1,5"]]}', /is '1,5'; expected a number/],
    ['{"inputs": [[""]]}', /is ''; expected a number/],
  ]
  for (const [body, message] of mistakes) {
    t.match((await server.predict('floats', body)).body, { code: 400, message }, `${message}`)
  }
})

t.test('texts, and the files of a text model', async (t) => {
  const host = hostModels(t, 'text_embedding', Object.fromEntries(savedModels))
  const embed = async (...request) => (await server.predict('clean', ...request)).body
  const expected = countsOf('[CLS] good cafe [SEP]')
  for (const [name, save] of Object.entries(savings)) {
    t.strictSame(
      (await host.predict(name, { text: 'good café bad', truncate: true })).body,
      expected,
      name,
    )
    for (const type of types) {
      t.strictSame(await embed(save(indented({ text: 'good café' })), typed(type)), expected, type)
    }
    t.strictSame(await embed(save('good\ncafé'), typed('text/plain')), expected, `${name} text`)
    t.strictSame(await embed(save('text=good+caf%C3%A9'), asCurl), expected, `${name} form`)
  }
  const unmarked = Buffer.from('good cafe', 'utf16le')
  t.strictSame(await embed(unmarked, typed('text/plain; charset=utf-16le')), expected)
  t.match(await embed(unmarked), { code: 400, message: /UTF-16 with no byte order mark/ })
  const latin1 = Buffer.from('{"text": "good café"}', 'latin1')
  t.strictSame(await embed(latin1, typed('application/json; charset=iso-8859-1')), expected)
  t.match(await embed(latin1, typed('application/json')), { code: 400, message: /not UTF-8/ })

  const multipart =
    '--b\r\nContent-Disposition: form-data; name="text"\r\n\r\ngood café\r\n--b--\r\n'
  const asMultipart = typed('multipart/form-data; boundary=b')
  t.strictSame(await embed(multipart, asMultipart), expected)
  const mistakes = [
    [multipart.replaceAll('\r', ''), asMultipart, /lines end in LF/],
    [multipart.slice(0, -7), asMultipart, /ends before its closing boundary/],
    [multipart, typed('multipart/form-data; boundary=other'), /lacks the boundary/],
    [multipart, typed('multipart/form-data'), /names no boundary/],
  ]
  for (const [body, init, message] of mistakes)
    t.match(await embed(body, init), { code: 400, message })
})

t.test('images, and the files of an image model', async (t) => {
  const scores = async (...request) =>
    Object.values((await server.predict('means', ...request)).body)
  const png = await solid([200, 50, 25])
  const wrapped = png.toString('base64').replace(/.{64}/g, '$&  \n')
  for (const [name, save] of Object.entries(savings)) {
    checkClose(t, await scores(save(wrapped)), [2, 1, 0.5], name)
  }
  checkClose(t, await scores(`data=${png.toString('base64')}`, asCurl), [2, 1, 0.5], 'unescaped')
  t.strictSame(await scores([[['3']], [['2.5']], [[1]]]), [3, 2.5, 1])
  t.match((await server.predict('means', Buffer.from(lfsPointer))).body, {
    code: 400,
    message: /The image is a Git LFS pointer.*git lfs pull/,
  })
})

t.test('a model file that is not what it should be is named, with the cause', async (t) => {
  const cases = [
    [
      embedding({ 'tokenizer.json': lfsPointer }),
      /tokenizer\.json .*Git LFS pointer.*git lfs pull/,
    ],
    [embedding({ 'tokenizer.json': '<!DOCTYPE html>' }), /tokenizer\.json .*like a web page/],
    [embedding({ 'config.json': '' }), /config\.json .*it is empty/],
    [embedding({ 'config.json': Buffer.from('{}\n', 'utf16le') }), /config\.json .*UTF-16/],
  ]
  for (const [index, [model, pattern]] of cases.entries()) {
    writeFiles(server.cwd, modelFolder(`m${index}`, { ...model, handler: 'text_embedding' }))
    const { status, body } = await server.manage('POST', `/models?url=m${index}&initial_workers=1`)
    t.ok(status >= 400)
    t.match(`${body.message} ${body.detail}`, pattern)
  }
})
