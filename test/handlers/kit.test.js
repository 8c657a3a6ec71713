// `ortserve/kit`, in handlers that have no node_modules near them.
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import sharp from 'sharp'
import t from 'tap'
import { runCli, serve } from '../support/cli.js'
import { modelFolder, projectRoot, tempFolder } from '../support/files.js'
import { affine } from '../support/graphs.js'
import { tokenizerFiles, toyModel } from './support/text-models.js'

const read = (path) => readFileSync(join(projectRoot, path))
const sample = read('model-store/digits/sample.png')
const digits = {
  onnx: read('model-store/digits/model.onnx'),
  yaml: `${read('model-store/digits/model-config.yaml')}  mine: 1\n`,
}
const text = {
  onnx: toyModel(['logits']),
  files: { ...tokenizerFiles, 'config.json': { id2label: { 0: 'bad', 1: 'good' } } },
}

const server = await serve(t, ['--model-store', '.', '--models', 'all', '--dt'], {
  files: {
    ...modelFolder('builtInImage', {
      ...digits,
      yaml: digits.yaml.replace('mine: 1', 'topK: 10'),
      handler: 'image_classifier',
    }),
    ...modelFolder('builtInText', { ...text, handler: 'text_classifier' }),
    ...modelFolder('image', {
      ...digits,
      handler: `import * as kit from 'ortserve/kit'
        let processor, classifier
        export default {
          async initialize(context) {
            processor = await kit.loadImageProcessor(context)
            classifier = await kit.loadClassifier(context, processor.samples)
          },
          preprocess: async ({ bytes }) => processor.toTensors(await kit.decodeImage(bytes)),
          postprocess: (outputs) => classifier.classify(outputs),
        }`,
    }),
    ...modelFolder('text', {
      ...text,
      onnx: toyModel(['logits', 'last_hidden_state']),
      yaml: 'handler: { maxLength: 6 }',
      handler: `import { loadClassifier, loadTextProcessor } from 'ortserve'
        let processor, classifier
        export default {
          async initialize(context) {
            processor = await loadTextProcessor(context)
            classifier = await loadClassifier(context, processor.samples)
          },
          declare: () => processor,
          preprocess: ({ body }) => processor.toTensors(body.text, body),
          postprocess: (outputs) => classifier.classify(outputs),
        }`,
    }),
    ...modelFolder('calls', {
      handler: 'handler.cjs',
      yaml: 'handler: { maxCharacters: 20 }',
      onnx: affine(),
      files: {
        ...tokenizerFiles,
        'second/model.onnx': affine({ scale: 10 }),
        'handler.cjs': `const kit = require('ortserve/kit')
          const calls = {
            libraries: () =>
              process.report.getReport().sharedObjects.join().match(/sharp-|tokenizers/g) ?? [],
            async pixels({ bytes, headers }) {
              const { crop, resize } = JSON.parse(headers.options)
              const image = kit.cropImage(await kit.decodeImage(bytes, { maxPixels: 100 }), crop)
              return kit.resizeImage(image, resize)
            },
            async tokens({ body }, context) {
              const tokenizer = await kit.loadTokenizer(context)
              const tokens = await tokenizer.tokenize(body.text, body)
              return { tokens, text: tokenizer.decode(tokens.map(({ id }) => BigInt(id))) }
            },
            sound: ({ bytes }) => kit.decodeAudio(bytes, { sampleRate: 8000 }),
            async second(_, { session, openSession }) {
              const { y } = await session.run({ x: { type: 'float32', data: [0, 1, 2, 3], dims: [1, 4] } })
              return (await (await openSession('second/model.onnx')).run({ x: y })).y.data
            },
            reject() { throw kit.badRequest('Not that.') },
          }
          exports.handle = async ([request], context) => [await calls[request.headers.call](request, context)]`,
      },
    }),
  },
})
const kitCall = (call, body = '', options = {}) =>
  server.predict('calls', body, { headers: { call, options: JSON.stringify(options) } })

t.test('no library is loaded before its part is used', async (t) => {
  t.strictSame((await kitCall('libraries')).body, [])
  await kitCall('tokens', { text: 'good' })
  t.strictSame([...new Set((await kitCall('libraries')).body)], ['tokenizers'])
})

t.test("a handler made from the kit gives the built-in one's answers", async (t) => {
  const image = await server.predict('image', sample)
  t.match(image.text, /^{"3":0\.9/)
  t.equal(image.text, (await server.predict('builtInImage', sample)).text)
  t.match((await server.predict('image', 'words')).body, { code: 400, message: /bytes of a JPEG/ })

  const { body } = await server.predict('text', { text: 'good films', pair: 'bad', truncate: true })
  t.strictSame(Object.keys(body), ['good', 'bad'])
  t.strictSame(
    (await server.predict('text', { text: 'Good film' })).body,
    (await server.predict('builtInText', 'Good film')).body,
  )
  t.equal((await server.describe('text')).batching.joined, true, 'with an output for each token')
  const tooLong = await server.predict('text', { text: 'good films', pair: 'bad' })
  t.match(tooLong.body, { code: 400, message: /7 tokens, and the model's limit is 6/ })
  t.match((await server.predict('text', { text: ['good'] })).body, { code: 400 })
})

t.test('images are cropped and resized', async (t) => {
  const png = (side) =>
    sharp(
      Uint8Array.from({ length: side * side }, (_, at) => 10 * at),
      { raw: { width: side, height: side, channels: 1 } },
    )
      .toColourspace('b-w')
      .png()
      .toBuffer()
  const crop = { left: 0, top: 1, width: 4, height: 2 }
  const resize = { width: 2, height: 1, interpolation: 'box' }
  const pixels = async (side, options) =>
    (await kitCall('pixels', await png(side), { crop, resize, ...options })).body
  t.strictSame(await pixels(4), { width: 2, height: 1, channels: 1, data: [65, 85] })
  t.match(await pixels(11), { code: 400, message: /the limit is 100 pixels/ })
  t.match(await pixels(3), { detail: /inside the 3 x 3 image/ })
  t.match(await pixels(4, { resize: { width: 1.5, height: 1 } }), { detail: /not 1.5 x 1/ })
  t.match(await pixels(4, { resize: { width: 1e5, height: 1e5 } }), { detail: /at most/ })
  t.match(await pixels(4, { resize: { ...resize, interpolation: 'x' } }), { detail: /bicubic/ })
})

t.test('tokens have offsets in code points', async (t) => {
  const { body } = await kitCall('tokens', { text: '𠮷 Good', pair: 'bad' })
  t.strictSame(
    body.tokens.map(({ token, start, end, sequence }) => [token, start, end, sequence]),
    [
      ['[CLS]', 0, 0, undefined],
      ['𠮷', 0, 1, 0],
      ['good', 2, 6, 0],
      ['[SEP]', 0, 0, undefined],
      ['bad', 0, 3, 1],
      ['[SEP]', 0, 0, undefined],
    ],
  )
  t.equal(body.text, '𠮷 good bad')
  const long = await kitCall('tokens', { text: 'good '.repeat(5) })
  t.match(long.body, { code: 400, message: /the limit is 20/ })
})

t.test('sound, a second session and a rejection', async (t) => {
  // Three 16-bit samples, in mono at 8 kHz.
  const wav = Buffer.from(
    '524946462a00000057415645666d74201000000001000100401f0000803e0000020010006461746106000000' +
      '0000004000c0',
    'hex',
  )
  t.strictSame((await kitCall('sound', wav)).body, [0, 0.5, -0.5])
  t.match((await kitCall('sound', 'words')).body, { code: 400 })
  t.strictSame((await kitCall('second')).body, [11, 31, 51, 71])
  t.match((await kitCall('reject')).body, { code: 400, message: 'Not that.' })
})

t.test(
  'a name that the kit lacks fails with its line, and no server can be imported',
  async (t) => {
    const cwd = tempFolder(t, {
      'm.onnx': affine(),
      'h.ts': "// One.\n\nimport { startServer } from 'ortserve'\nawait startServer()",
    })
    const { code, stderr } = await runCli(['serve', 'm.onnx', '--handler', 'h.ts'], { cwd })
    t.equal(code, 1)
    t.match(stderr, 'h.ts:3: No matching export in "ortserve/kit" for import "startServer"')
  },
)

t.test('the example runs as the manual shows it', async (t) => {
  const manual = String(read('docs/handlers.md'))
  const [, flags, path, file] = /^ortserve serve (.*examples.*)\ncurl \S+8080(\S+) -T (\S+)$/m.exec(
    manual,
  )
  const args = flags.split(' ').map((it) => (it.includes('/') ? join(projectRoot, it) : it))
  const example = await serve(t, args)
  const { body } = await example.predict(path.split('/').at(-1), read(file))
  t.equal(body.length, 16)
  for (const piece of manual.split('## The kit')[1].match(/(?<=^```ts\n).*?(?=^```)/gms))
    t.match(String(read('examples/explain/handler.ts')), piece, 'the manual quotes the file')

  const probabilityOf3 = async (image) => (await server.predict('builtInImage', image)).body[3]
  const { row, column, label, drop } = body.reduce((a, b) => (b.drop > a.drop ? b : a))
  const white = { create: { width: 32, height: 32, channels: 3, background: 'white' } }
  const hidden = await sharp(sample)
    .composite([{ input: white, left: 32 * column, top: 32 * row }])
    .toBuffer()
  const expected = (await probabilityOf3(sample)) - (await probabilityOf3(hidden))
  t.equal(label, '3')
  t.ok(drop > 0.1 && Math.abs(drop - expected) < 0.1, `${drop} is the built-in's ${expected}`)
  t.ok(Math.abs(body[0].drop) < 0.01, 'the blank corner does not matter')
})
