// The expected tensors come from test/interop/reference/record_transforms.py.
import t from 'tap'
import { hostModels } from './support/host-models.js'
import { elementsAsScores, readData, solid } from './support/image-models.js'
import { checkClose } from './support/serve-models.js'

/** The records have four decimals. One 8-bit level is at least 0.015. */
const tolerance = 1e-4

/** Makes the response hold the whole input tensor. */
function revealing(settings = '') {
  return `handler: {activation: none, topK: 10000, ${settings}}`
}

async function tensorOf(host, model, image) {
  return Object.values((await host.predict(model, image)).body)
}

t.test('the tensor equals that of torchvision, timm or transformers', async (t) => {
  const records = JSON.parse(readData('transforms.json'))
  const models = records.map(({ shape, settings, files }, index) => [
    `case${index}`,
    { onnx: elementsAsScores(shape), yaml: revealing(settings), files },
  ])
  const host = hostModels(t, 'image_classifier', Object.fromEntries(models))
  for (const [index, { name, expected }] of records.entries()) {
    for (const [image, values] of Object.entries(expected)) {
      const tensor = await tensorOf(host, `case${index}`, readData(`images/${image}`))
      checkClose(t, tensor, values, `${name}: ${image}`, tolerance)
    }
  }
})

t.test("the tensor follows the model's layout and type, and the settings", async (t) => {
  const raw = 'scale: 1, mean: 0, std: 1'
  const planar = [10, 10, 20, 20, 200, 200]
  const interleaved = [10, 20, 200, 10, 20, 200]
  const cases = {
    planar: [[3, 1, 2], 'float32', raw, planar],
    interleaved: [[2, 1, 3], 'float32', raw, interleaved],
    ambiguous: [[1, 1, 3], 'float32', `${raw}, layout: NHWC`, [10, 20, 200]],
    no_channel_axis: [[1, 2], 'float32', raw, [38, 38]],
    half: [[3, 1, 2], 'float16', raw, planar],
    double: [[3, 1, 2], 'float64', raw, planar],
    bytes: [[2, 1, 3], 'uint8', '', interleaved],
    signed: [[2, 1, 3], 'int8', '', interleaved.map((value) => value - 128)],
    caffe: [
      [3, 1, 1],
      'float32',
      'channelOrder: BGR, scale: 1, mean: [100, 0, 5], std: 2',
      [50, 10, 2.5],
    ],
    fast: [[3, 1, 2], 'float32', `${raw}, fastShrink: true`, planar],
  }
  const models = Object.entries(cases).map(([name, [shape, type, settings]]) => [
    name,
    { onnx: elementsAsScores(shape, { type }), yaml: revealing(settings) },
  ])
  const host = hostModels(t, 'image_classifier', Object.fromEntries(models))
  const image = await solid([10, 20, 200])
  for (const [name, [, , , expected]] of Object.entries(cases)) {
    checkClose(t, await tensorOf(host, name, image), expected, name)
  }
})
