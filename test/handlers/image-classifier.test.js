import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import sharp from 'sharp'
import t from 'tap'
import { serve } from '../support/cli.js'
import { projectRoot } from '../support/files.js'
import { channelMeans, elementsAsScores, readData, solid } from './support/image-models.js'
import {
  asCurl,
  batchOf,
  checkClose,
  checkRefusals,
  form,
  labelsOf,
  serveModels,
  softmax,
} from './support/serve-models.js'

const colours = { onnx: channelMeans, files: { 'index_to_name.json': ['red', 'green', 'blue'] } }
const blue = await solid([0, 51, 255])

t.test('the shipped model reads its sample as a 3', async (t) => {
  const folder = join(projectRoot, 'model-store/digits')
  const server = await serve(t, [folder])
  const answer = await server.predict('digits', readFileSync(join(folder, 'sample.png')), {
    method: 'PUT',
  })
  const labels = labelsOf(answer)
  t.match(labels, { length: 5, 0: '3' })
  t.ok(answer.body[3] > 0.9)
})

t.test('requests', async (t) => {
  const server = await serveModels(t, 'image_classifier', {
    colours,
    small: { onnx: elementsAsScores([3, 1, 2]), yaml: 'handler: {maxPixels: 1000}' },
    uncropped: { ...colours, yaml: 'handler: {resize: 32, crop: false}' },
    unresized: { ...colours, yaml: 'handler: {resize: false, crop: 35}' },
  })

  await t.test("TorchServe's transform is the default, and is described", async (t) => {
    const { body } = await server.predict('colours', blue)
    t.same(Object.keys(body), ['blue', 'green', 'red'])
    const scores = [(1 - 0.406) / 0.225, (0.2 - 0.456) / 0.224, (0 - 0.485) / 0.229]
    checkClose(t, Object.values(body), softmax(scores), 'softmax of the normalised means', 1e-4)
    t.has((await server.describe('colours')).handlerSettings, {
      resize: { height: 256, width: 256, fit: 'cover' },
      crop: { height: 224, width: 224 },
      interpolation: 'bilinear',
      activation: 'softmax',
      labels: 'index_to_name.json',
    })
  })

  await t.test('an image may come in any of these ways', async (t) => {
    const expected = (await server.predict('colours', blue)).body
    const base64 = blue.toString('base64')
    const ways = {
      'as curl sends bytes': [blue, asCurl],
      'with its type': [blue, { headers: { 'content-type': 'image/png' } }],
      'as the part named data': [form({ id: 'hello', data: new Blob([blue]) })],
      'as the only file': [form({ id: 'hello', photo: new Blob([blue]) })],
      'as base64 text': [base64],
      'as wrapped base64 from curl': [base64.replace(/.{76}/g, '$&\n'), asCurl],
      'as an unescaped form field': [`body=${base64}`, asCurl],
      'as base64 in JSON': [{ data: base64 }],
      'as a data URL': [{ data: `data:image/png;base64,${base64}` }],
    }
    for (const [way, request] of Object.entries(ways)) {
      t.same((await server.predict('colours', ...request)).body, expected, way)
    }
  })

  await t.test(
    'a nested list is the tensor itself, and the top five keep their order',
    async (t) => {
      const list = [[[3, 6]], [[1, 4]], [[5, 2]]]
      for (const body of [list, [list], { data: list }]) {
        const answer = await server.predict('small', body)
        t.same(labelsOf(answer), ['1', '4', '3', '0', '5'])
        checkClose(t, [answer.body[1]], softmax([6, 5, 4, 3, 2, 1]).slice(0, 1), 'no transform')
      }
    },
  )

  await t.test('TIFF and AVIF are read too', async (t) => {
    for (const format of ['tiff', 'avif']) {
      const { body } = await server.predict(
        'colours',
        await sharp(blue).toFormat(format).toBuffer(),
      )
      t.same(Object.keys(body), ['blue', 'green', 'red'], format)
    }
  })

  await t.test('a thin strip costs no more than its crop', async (t) => {
    const { body } = await server.predict('colours', await solid([0, 51, 255], 60_000, 1))
    t.equal(Object.keys(body)[0], 'blue')
  })

  await t.test('what cannot be used gets a 400 that says why', async (t) => {
    const svg = '<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"/>'
    const cases = [
      ['colours', 'hello', /Expected a JPEG, PNG/],
      ['colours', Buffer.alloc(0), /Expected a JPEG, PNG/],
      ['colours', Buffer.from(svg), /Expected a JPEG, PNG/],
      ['colours', { url: 'cat.jpg' }, /under "data"/],
      ['colours', form({ a: new Blob([blue]), b: new Blob([blue]) }), /a part named data/],
      ['colours', blue.subarray(0, 20), /damaged or cut short/],
      ['colours', blue.subarray(0, -40), /damaged or cut short/],
      ['colours', await solid([0, 0, 0], 70_000, 1), /70000 x 1.*65535 a side/],
      ['small', blue, /40 x 30.*1000 pixels/],
      ['uncropped', await solid([0, 0, 0], 5000, 1), /160000 x 32.*Crop or shrink/],
      ['unresized', blue, /at least 35 x 35/],
      ['small', [[[1, 2]], [[3]], [[5, 6]]], /different lengths/],
      ['small', [1, 2], /list of numbers, laid out as CHW/],
      ['small', [[['one', 2]], [[3, 4]], [[5, 6]]], /is 'one'; expected a number/],
      ['small', [], /list of numbers/],
      ['small', [[[1, 2]], [[3, 4]]], /image/],
    ]
    for (const [model, body, message] of cases) {
      t.match(await server.predict(model, body), { status: 400, body: { message } })
    }
  })
})

t.test('one truncated JPEG in a batch of eight fails alone', async (t) => {
  const server = await serveModels(t, 'image_classifier', {
    colours: { ...colours, yaml: batchOf(8) },
  })
  const images = []
  for (let index = 0; index < 7; index++) {
    const colour = [0, 1, 2].map((channel) => (channel === index % 3 ? 255 : 0))
    images.push(
      await sharp(await solid(colour))
        .jpeg()
        .toBuffer(),
    )
  }
  images.splice(3, 0, readData('images/large.jpg').subarray(0, -200))
  const answers = await Promise.all(images.map((image) => server.predict('colours', image)))
  const [failed] = answers.splice(3, 1)
  t.match(failed, { status: 400, body: { message: /damaged or cut short/ } })
  t.same(
    answers.map(({ status, body }) => [status, Object.keys(body)[0]]),
    ['red', 'green', 'blue', 'red', 'green', 'blue', 'red'].map((label) => [200, label]),
  )
  t.ok(
    answers.every(({ batchSize }) => batchSize >= 7),
    'the rest ran together',
  )
})

t.test('softmax is applied once, as decided at load', async (t) => {
  const server = await serveModels(t, 'image_classifier', {
    logits: { onnx: elementsAsScores([3, 1, 1]) },
    probabilities: { onnx: elementsAsScores([3, 1, 1], { last: 'Softmax' }) },
  })
  // These logits sum to 1, so a guess per request would take them for probabilities.
  const scores = [0.7, 0.2, 0.1]
  for (const model of ['logits', 'probabilities']) {
    const { body } = await server.predict(
      model,
      scores.map((score) => [[score]]),
    )
    checkClose(t, Object.values(body), softmax(scores), model)
  }
})

t.test('settings outrank the files, and a misspelt one gets a suggestion', async (t) => {
  const files = {
    'preprocessor_config.json': { size: 64, resample: 3, image_mean: [0.5, 0.5, 0.5] },
  }
  const yaml = 'handler: {mean: 0, top_k: 2}'
  const server = await serveModels(t, 'image_classifier', {
    model: { onnx: channelMeans, files, yaml },
  })
  t.has((await server.describe('model')).handlerSettings, {
    resize: { height: 64, width: 64, fit: 'stretch' },
    interpolation: 'bicubic',
    mean: [0, 0, 0],
  })
  t.match((await server.logged(/top_k/)).msg, 'Did you mean topK?')
})

t.test('a model or setting that cannot work fails the load', (t) => {
  const onnx = elementsAsScores([3, 4, 4])
  return checkRefusals(t, 'image_classifier', [
    [{ onnx, yaml: 'handler: {topK: many}' }, /topK must be a whole number above 0, not "many"/],
    [{ onnx, yaml: 'handler: {resize: 2}' }, /crop \[4, 4\] is larger than the resize \[2, 2\]/],
    [{ onnx, yaml: 'handler: {crop: 3}' }, /takes images of \[4, 4\], but .* gives \[3, 3\]/],
    [{ onnx, yaml: 'handler: {mean: [0, 1]}' }, /mean has 2 values/],
    [{ onnx, yaml: 'handler: {output: probs}' }, /named probs\. Its outputs are scores/],
    [{ onnx: elementsAsScores([4]) }, /This model takes image \(float32 \[N, 4\]\)/],
    [{ onnx: elementsAsScores([3, 4, 4], { batch: 2 }) }, /fixed batch size/],
  ])
})
