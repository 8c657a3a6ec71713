import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import sharp from 'sharp'
import t from 'tap'
import { oneWorker, serve } from '../support/cli.js'
import { projectRoot } from '../support/files.js'
import { checkLoadErrors, hostModels } from './support/host-models.js'
import {
  channelMeans,
  elementsAsScores,
  readData,
  solid,
  withMetadata,
} from './support/image-models.js'
import {
  asCurl,
  batchOf,
  checkClose,
  form,
  labelsOf,
  serveModels,
  softmax,
} from './support/serve-models.js'

const colours = { onnx: channelMeans, files: { 'index_to_name.json': ['red', 'green', 'blue'] } }
const blue = await solid([0, 51, 255])

const server = await serveModels(t, 'image_classifier', {
  colours,
  batched: { ...colours, yaml: batchOf(8) },
  small: { onnx: elementsAsScores([3, 1, 2]), yaml: 'handler: {maxPixels: 1000}' },
  uncropped: { ...colours, yaml: 'handler: {resize: 32, crop: false}' },
  unresized: { ...colours, yaml: 'handler: {resize: false, crop: 35}' },
})

t.test('the shipped model reads its sample as a 3', async (t) => {
  const folder = join(projectRoot, 'model-store/digits')
  const own = await serve(t, [folder, ...oneWorker])
  const response = await own.predict('digits', readFileSync(join(folder, 'sample.png')), {
    method: 'PUT',
  })
  const labels = labelsOf(response)
  t.match(labels, { length: 5, 0: '3' })
  t.ok(response.body[3] > 0.9)
})

t.test("TorchServe's transform is the default, and is described", async (t) => {
  const { body } = await server.predict('colours', blue)
  t.strictSame(Object.keys(body), ['blue', 'green', 'red'])
  const scores = [(1 - 0.406) / 0.225, (0.2 - 0.456) / 0.224, (0 - 0.485) / 0.229]
  checkClose(t, Object.values(body), softmax(scores), 'softmax of the normalised means', 1e-4)
  t.hasStrict((await server.describe('colours')).handlerSettings, {
    resize: { height: 256, width: 256, fit: 'cover' },
    crop: { height: 224, width: 224 },
    interpolation: 'bilinear',
    activation: 'softmax',
    labels: 'index_to_name.json',
  })
})

t.test('the files are applied, and settings outrank them', async (t) => {
  const host = hostModels(t, 'image_classifier', {
    stated: {
      onnx: channelMeans,
      files: { 'preprocessor_config.json': { size: 64, resample: 3, image_mean: [0.5, 0.5, 0.5] } },
      yaml: 'handler: {mean: 0}',
    },
    offset: {
      onnx: channelMeans,
      files: { 'preprocessor_config.json': { do_normalize: false, rescale_offset: true } },
    },
    typed: {
      onnx: channelMeans,
      files: { 'config.json': { model_type: 'resnet' }, 'preprocessor_config.json': { size: 28 } },
    },
    yolo: {
      onnx: withMetadata(channelMeans, {
        author: 'Ultralytics',
        task: 'classify',
        imgsz: '[32, 32]',
      }),
    },
  })
  const settingsOf = async (model) => (await host.describe(model)).handlerSettings
  t.hasStrict(await settingsOf('stated'), {
    resize: { height: 64, width: 64, fit: 'stretch' },
    interpolation: 'bicubic',
    mean: [0, 0, 0],
  })
  t.hasStrict(await settingsOf('yolo'), {
    resize: { height: 32, fit: 'cover' },
    crop: { height: 32 },
    std: [1, 1, 1],
  })
  t.hasStrict(await settingsOf('offset'), { mean: [1, 1, 1], std: [1, 1, 1] })
  t.hasStrict(await settingsOf('typed'), {
    resize: { height: 32, width: 32, fit: 'cover' },
    crop: { height: 28, width: 28 },
    mean: [0.5, 0.5, 0.5],
  })
})

t.test('an image may come in any of these ways', async (t) => {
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
    t.strictSame((await server.predict('colours', ...request)).body, expected, way)
  }
})

t.test('a nested list is the tensor itself, and the top five keep their order', async (t) => {
  const list = [[[3, 6]], [[1, 4]], [[5, 2]]]
  for (const body of [list, [list], { data: list }]) {
    const response = await server.predict('small', body)
    t.strictSame(labelsOf(response), ['1', '4', '3', '0', '5'])
    checkClose(t, [response.body[1]], softmax([6, 5, 4, 3, 2, 1]).slice(0, 1), 'no transform')
  }
})

t.test('TIFF and AVIF are read too', async (t) => {
  for (const format of ['tiff', 'avif']) {
    const { body } = await server.predict('colours', await sharp(blue).toFormat(format).toBuffer())
    t.strictSame(Object.keys(body), ['blue', 'green', 'red'], format)
  }
  const palette = readData('palette.tif')
  const asPng = await server.predict('colours', await sharp(palette).png().toBuffer())
  t.hasStrict(await server.predict('colours', palette), { status: 200, body: asPng.body })
})

t.test('a thin strip costs no more than its crop', async (t) => {
  const { body } = await server.predict('colours', await solid([0, 51, 255], 60_000, 1))
  t.equal(Object.keys(body)[0], 'blue')
})

t.test('what cannot be used gets a 400 that says why', async (t) => {
  const svg = '<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"/>'
  const heic = Buffer.from('\0\0\0\x18ftypheic\0\0\0\0mif1heic')
  const deepGrey = sharp(blue).toColourspace('grey16')
  const hugeBmp = readData('images/colour.bmp')
  hugeBmp.writeUInt32LE(30_000, 18)
  const cases = [
    ['colours', 'hello', /Expected a JPEG, PNG/],
    ['colours', Buffer.alloc(0), /Expected a JPEG, PNG/],
    ['colours', Buffer.from(svg), /is SVG, which is not read. Expected a JPEG, PNG/],
    ['colours', heic, /is HEIC, which is not read/],
    ['colours', { data: heic.toString('base64') }, /is HEIC/],
    ['colours', readData('unread/lab.tif'), /colour space lab, which is not read/],
    ['colours', readData('unread/ycbcr.tif'), /a TIFF in YCbCr, which is not read/],
    ['colours', readData('palette.tif').subarray(0, -1), /cut short: its tag 320 ends early/],
    ['colours', await deepGrey.clone().png().toBuffer(), /16-bit grey with levels over 255/],
    ['colours', await deepGrey.tiff({ compression: 'none' }).toBuffer(), /16-bit grey/],
    ['colours', readData('images/colour.bmp').subarray(0, -40), /damaged or cut short/],
    ['small', hugeBmp, /30000 x 16.*1000 pixels/],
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

t.test('one truncated JPEG in a batch of eight fails alone', async (t) => {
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
  const responses = await Promise.all(images.map((image) => server.predict('batched', image)))
  const [failed] = responses.splice(3, 1)
  t.match(failed, { status: 400, body: { message: /damaged or cut short/ } })
  t.strictSame(
    responses.map(({ status, body }) => [status, Object.keys(body)[0]]),
    ['red', 'green', 'blue', 'red', 'green', 'blue', 'red'].map((label) => [200, label]),
  )
  t.ok(
    responses.every(({ batchSize }) => batchSize >= 7),
    'the rest ran together',
  )
})

t.test('softmax is applied once, as decided at load', async (t) => {
  const host = hostModels(t, 'image_classifier', {
    logits: { onnx: elementsAsScores([3, 1, 1]) },
    probabilities: { onnx: elementsAsScores([3, 1, 1], { last: 'Softmax' }) },
  })
  // These logits sum to 1, so a guess per request would take them for probabilities.
  const scores = [0.7, 0.2, 0.1]
  for (const model of ['logits', 'probabilities']) {
    const { body } = await host.predict(
      model,
      scores.map((score) => [[score]]),
    )
    checkClose(t, Object.values(body), softmax(scores), model)
  }
})

t.test('a model or setting that cannot work fails the load', (t) => {
  const onnx = elementsAsScores([3, 4, 4])
  const processed = (file) => ({ onnx, files: { 'preprocessor_config.json': file } })
  const timm = (pretrained_cfg) => ({ onnx, files: { 'config.json': { pretrained_cfg } } })
  return checkLoadErrors(t, 'image_classifier', [
    [{ onnx, yaml: 'handler: {top_k: 2}' }, /"top_k". Did you mean topK/],
    [processed({ image_means: 0 }), /"image_means". Did you mean image_mean/],
    [processed({ do_pad: true }), /do_pad must be false or left out/],
    [processed({ size: { longest_edge: 4 } }), /size must be .*not {"longest_edge":4}/],
    [processed({ size: 4, do_center_crop: true }), /has do_center_crop, but no crop_size/],
    [processed({ image_processor_type: 'DonutImageProcessor' }), /Donut, which is not supported/],
    [
      processed({ image_processor_type: 'ViTImageProcessor', include_top: true }),
      /ViT: include_top/,
    ],
    [timm({ crop_mode: 'border' }), /crop_mode must be one of center, squash, not "border"/],
    [timm({ crop_border_pixels: 2 }), /pretrained_cfg .* unknown key, "crop_border_pixels"/],
    [{ onnx, yaml: 'handler: {topK: many}' }, /topK must be a whole number above 0, not "many"/],
    [{ onnx, yaml: 'handler: {resize: 2}' }, /crop \[4, 4\] is larger than the resize \[2, 2\]/],
    [{ onnx, yaml: 'handler: {crop: 3}' }, /takes images of \[4, 4\], but .* gives \[3, 3\]/],
    [{ onnx, yaml: 'handler: {mean: [0, 1]}' }, /mean has 2 values/],
    [{ onnx, yaml: 'handler: {output: probs}' }, /named probs\. Its outputs are scores/],
    [{ onnx: elementsAsScores([4]) }, /This model takes image \(float32 \[N, 4\]\)/],
    [{ onnx: elementsAsScores([3, 4, 4], { batch: 2 }) }, /fixed batch size/],
  ])
})
