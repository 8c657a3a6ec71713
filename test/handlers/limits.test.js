import sharp from 'sharp'
import t from 'tap'
import { encodeModel } from '../../dist/src/artifacts/onnx/encode.js'
import { serve } from '../support/cli.js'
import { modelFolder } from '../support/files.js'
import { identity } from '../support/graphs.js'
import { channelMeans, solid } from './support/image-models.js'
import { asCurl, form, typed } from './support/serve-models.js'
import { countsOf, tokenizerFiles, toyModel } from './support/text-models.js'

const embedding = { handler: 'text_embedding', onnx: toyModel(['counts']), files: tokenizerFiles }
const models = {
  floats: { onnx: identity('float32') },
  few: { onnx: identity('float32'), yaml: 'handler: {maxElements: 4}' },
  zeros: {
    onnx: encodeModel({
      inputs: [['shape', 'int64', [2]]],
      outputs: [['y', 'float32', ['N', 'M']]],
      nodes: [['ConstantOfShape', ['shape'], ['y']]],
    }),
  },
  declared: {
    onnx: identity('float32'),
    handler: `export default {
      preprocess: ({ body }) => ({ x: { type: 'float32', ...body } }),
      postprocess: ({ y }) => y.dims,
    }`,
  },
  fields: { handler: 'export default { handle: (all) => all.map((it) => ({ ...it }).fields) }' },
  length: { handler: 'export default { handle: (all) => all.map((it) => it.bytes.length) }' },
  image: { handler: 'image_classifier', onnx: channelMeans },
  text: { ...embedding, yaml: 'handler: {normalize: false}' },
  short: { ...embedding, yaml: 'handler: {normalize: false, maxCharacters: 4}' },
}
const folders = Object.entries(models).map(([name, { yaml = '', ...model }]) =>
  modelFolder(name, { ...model, yaml: `minWorkers: 1\nmaxWorkers: 1\n${yaml}` }),
)
const server = await serve(t, Object.keys(models), { files: Object.assign({}, ...folders) })

async function rejects(t, message, ...request) {
  const { body } = await server.predict(...request)
  t.match(body, { code: 400, type: 'BadRequestException', message }, `${request[0]}: ${message}`)
}

const nested = (depth) => `{"a":${'['.repeat(depth - 1)}${']'.repeat(depth - 1)}}`

t.test('JSON may nest 256 levels, wherever it is parsed', async (t) => {
  const tooDeep = /nested more than 256 levels deep.*Flatten it/
  const asJson = typed('application/json')
  t.equal((await server.predict('length', nested(256), asJson)).body, nested(256).length)
  await rejects(t, tooDeep, 'length', nested(257), asJson)
  await rejects(t, tooDeep, 'length', nested(3_000_000), asCurl)
  const file = new Blob([nested(257)], { type: 'application/json' })
  await rejects(t, tooDeep, 'fields', form({ data: file }))
  await rejects(t, tooDeep, 'floats', nested(257), typed('text/plain'))
  await rejects(t, tooDeep, 'text', nested(257), typed('application/octet-stream'))
  t.equal(
    (await server.predict('text', { text: `"${'['.repeat(300)}` })).status,
    200,
    'in a string',
  )
})

t.test('a tensor is rejected by its shape', async (t) => {
  t.strictSame((await server.predict('few', { inputs: [[1, 2, 3, 4]] })).body.outputs.y, [
    [1, 2, 3, 4],
  ])
  await rejects(t, /\[1, 5\].* limit is 4 .*"maxElements"/, 'few', { inputs: [[1, 2, 3, 4, 5]] })
  const wide = Array(10_000).fill(0)
  await rejects(t, /limit is 64000000 elements/, 'floats', { inputs: [wide, ...wide] })
  await rejects(t, /limit of 268435456 elements/, 'declared', { dims: [1e6, 1e6], data: [1] })
  await rejects(t, /is empty.* more than 1048576/, 'declared', { dims: [1e9, 0], data: [] })
  t.strictSame((await server.predict('declared', { dims: [0, 1000], data: [] })).body, [0, 1000])
})

t.test('a response that is far too large is not written out', async (t) => {
  t.match((await server.predict('zeros', { inputs: [2e9, 0] })).body, {
    code: 500,
    message: /at least 4000000000 bytes, over max_response_size/,
  })
  await rejects(t, /more than 100000000 values and lists/, 'zeros', { instances: [2e9, 0] })
  t.strictSame((await server.predict('zeros', { inputs: [1, 2] })).body.outputs.y, [[0, 0]])
})

t.test('an image is rejected by its header', async (t) => {
  const jpeg = await sharp(await solid([0, 0, 255]))
    .jpeg()
    .toBuffer()
  const frame = jpeg.indexOf(Buffer.of(0xff, 0xc0))
  for (const offset of [5, 7]) jpeg.writeUInt16BE(60_000, frame + offset)
  await rejects(t, /60000 x 60000.* 64000000 pixels\. Shrink it.*"maxPixels"/, 'image', jpeg)
  await rejects(t, /65536 x 1.* 65535 a side/, 'image', await solid([0, 0, 0], 65_536, 1))
})

t.test('texts are limited in number and length', async (t) => {
  t.strictSame((await server.predict('short', 'good')).body, countsOf('[CLS] good [SEP]'))
  await rejects(t, /5 characters, and the limit is 4.*"maxCharacters"/, 'short', 'films')
  await rejects(t, /limit is 4/, 'short', { text: 'good', text_pair: 'films' })
  await rejects(t, /limit is 5000000/, 'text', 'a'.repeat(5_000_001))
  await rejects(t, /1025 texts, and the limit is 1024/, 'text', Array(1025).fill('good'))
  const accented = (marks) => `cafe${marks} ${'\n'.repeat(300)}`
  const { body } = await server.predict('text', accented('\u0301'.repeat(256)))
  t.strictSame(body, countsOf('[CLS] cafe [SEP]'))
})

t.test('a form is limited in parts, fields and header size', async (t) => {
  const named = (count) =>
    Object.fromEntries(Array.from({ length: count }, (_, i) => [`f${i}`, 'a']))
  t.strictSame((await server.predict('fields', form(named(1000)))).body, named(1000))
  await rejects(t, /more than 1000 parts/, 'fields', form(named(1001)))
  await rejects(
    t,
    /part 2 are over 16384 bytes/,
    'fields',
    form({ a: '', ['n'.repeat(16_384)]: '' }),
  )
  t.strictSame(
    (await server.predict('fields', new URLSearchParams(named(10_000)))).body,
    named(10_000),
  )
  await rejects(t, /more than 10000 fields/, 'text', new URLSearchParams(named(10_001)))
  const notForm = 'a&'.repeat(20_000)
  t.equal((await server.predict('length', notForm, asCurl)).body, 40_000, 'read only as bytes')
})

t.test('a long run of digits is rejected as a number', (t) =>
  rejects(t, /expected a number/, 'floats', { inputs: [[`${'1'.repeat(3_000_000)}x`]] }),
)
