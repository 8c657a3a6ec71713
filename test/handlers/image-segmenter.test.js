import t from 'tap'
import { encodeModel, integers } from '../../dist/src/artifacts/onnx/encode.js'
import { serve } from '../support/cli.js'
import { modelFolder } from '../support/files.js'
import { workflowFolder } from '../support/workflows.js'
import { checkLoadErrors, hostModels } from './support/host-models.js'
import { channelMeans, solid, withMetadata } from './support/image-models.js'
import { batchOf, checkClose, serveModels, softmax } from './support/serve-models.js'

/** One class per channel. Each output is a name, and the operator that makes it from the pixels. */
function segmenter(shape, outputs = [['61', 'Identity']]) {
  return encodeModel({
    inputs: [['image', 'float32', shape]],
    outputs: outputs.map(([name]) => [name, 'float32']),
    nodes: outputs.map(([name, operator, attributes]) => [operator, ['image'], [name], attributes]),
  })
}

const small = ['N', 3, 2, 3]
const server = await serveModels(t, 'image_segmenter', {
  free: { onnx: withMetadata(segmenter(['N', 3, 'H', 'W']), { names: "['rust', 'moss', 'sky']" }) },
  one_class: { onnx: segmenter([1, 1, 1, 2]) },
  batched: { onnx: segmenter(small), yaml: batchOf(4) },
})
const host = hostModels(t, 'image_segmenter', {
  numbered: {
    onnx: segmenter(small, [
      ['61', 'Identity'],
      ['52', 'Neg'],
    ]),
  },
  named: {
    onnx: segmenter(small, [
      ['aux', 'Neg'],
      ['out', 'Identity'],
    ]),
  },
  chosen: {
    onnx: segmenter(small, [
      ['out', 'Neg'],
      ['aux', 'Identity'],
    ]),
    yaml: 'handler: {output: aux}',
  },
  probabilities: { onnx: segmenter(small, [['out', 'Softmax', { axis: 1 }]]) },
  channels_last: { onnx: segmenter(['N', 2, 3, 3]) },
  one_mask: { onnx: segmenter([1, 1, 1, 2], [['out', 'Sigmoid']]) },
  masks: { onnx: segmenter([1, 3, 1, 2], [['out', 'Sigmoid']]) },
})

const classesOf = (rows) => rows.map((row) => row.map(([index]) => index))
const allOf = (index) => Array(2).fill(Array(3).fill(index))

t.test("TorchServe's transform is the default, and is described", async (t) => {
  const { body } = await server.predict('free', await solid([0, 51, 255]))
  t.strictSame([body.length, body[0].length], [224, 224])
  const scores = [(1 - 0.406) / 0.225, (0.2 - 0.456) / 0.224, (0 - 0.485) / 0.229]
  checkClose(t, body[223][223], [2, softmax(scores)[0]], 'the class and its probability')
  t.hasStrict((await server.describe('free')).handlerSettings, {
    resize: { height: 256, width: 256, fit: 'cover' },
    crop: { height: 224, width: 224 },
    output: '61',
    activation: 'softmax',
    classes: 3,
    classNames: { 0: 'rust', 1: 'moss', 2: 'sky' },
  })
})

t.test(
  'each pixel gets its likeliest class, the first of a tie, however it was exported',
  async (t) => {
    const pixels = [
      [
        [3, 1, 2],
        [0, 5, 1],
        [0, 0, 4],
      ],
      [
        [-9, -2, -1],
        [1, 2, 2],
        [700, 0, 699],
      ],
    ]
    const planes = [0, 1, 2].map((index) => pixels.map((row) => row.map((scores) => scores[index])))
    const classes = [
      [0, 1, 2],
      [2, 1, 0],
    ].flat()
    const expected = pixels
      .flat()
      .flatMap((scores, at) => [classes[at], softmax(scores)[classes[at]]])
    for (const name of ['numbered', 'named', 'chosen', 'probabilities', 'channels_last']) {
      const { body } = await host.predict(name, name === 'channels_last' ? pixels : planes)
      t.strictSame(
        body.map(({ length }) => length),
        [3, 3],
      )
      checkClose(t, body.flat(2), expected, name)
    }
  },
)

t.test('a single class gets a sigmoid, and NaN is an error', async (t) => {
  t.strictSame((await server.predict('one_class', [[[0, 99]]])).body, [
    [
      [0, 0.5],
      [0, 1],
    ],
  ])
  t.match(await server.predict('one_class', [[[0, 'NaN']]]), {
    status: 503,
    body: { detail: /gave NaN/ },
  })
})

t.test("the graph's own sigmoid is the only activation", async (t) => {
  const scoresOf = async (...request) => (await host.predict(...request)).body.flat(2)
  checkClose(t, await scoresOf('one_mask', [[[0, -3]]]), [0, 0.5, 0, 0.0474259], 'one class')
  checkClose(
    t,
    await scoresOf('masks', [[[1, -3]], [[3, -9]], [[0, -9]]]),
    [1, 0.9525741, 0, 0.0474259],
    'three',
  )
})

t.test('images of any size share a run, and a bad one fails alone', async (t) => {
  const images = await Promise.all([
    solid([255, 0, 0]),
    solid([0, 255, 0], 9, 70),
    solid([0, 0, 255], 1, 1),
  ])
  images.unshift(images[0].subarray(0, -40))
  const [failed, ...responses] = await Promise.all(
    images.map((image) => server.predict('batched', image)),
  )
  t.match(failed, { status: 400, body: { message: /damaged or cut short/ } })
  t.strictSame(
    responses.map(({ body }) => classesOf(body)),
    [0, 1, 2].map(allOf),
  )
  t.strictSame(
    responses.map(({ batchSize }) => batchSize),
    [4, 4, 4],
  )
})

t.test('it is a node in a workflow', async (t) => {
  const spec = 'models:\n  min-workers: 1\n  cut: {url: cut}\ndag:\n  cut: [classes]\n'
  const functions =
    'export const classes = ({ body }) => body.map((row) => row.map(([index]) => index))'
  const model = modelFolder('cut', { onnx: segmenter(small), handler: 'image_segmenter' })
  const flow = await serve(t, ['--disable-token-auth', '--set', 'load_workflows=flow'], {
    files: workflowFolder('flow', spec, functions, model),
  })
  t.strictSame((await flow.run('flow', await solid([0, 255, 0]))).body, allOf(1))
})

t.test('a model that cannot work fails the load', (t) => {
  const tracedAtOneSize = encodeModel({
    inputs: [['image', 'float32', [1, 3, 'H', 'W']]],
    outputs: [['out', 'float32']],
    nodes: [['Reshape', ['image', 'size'], ['out']]],
    weights: { size: integers([4], [1, 3, 8, 8]) },
  })
  return checkLoadErrors(t, 'image_segmenter', [
    [
      { onnx: channelMeans },
      /\[1, classes, height, width\], .* \[1, 3, 1, 1\].*torch\.onnx\.export/,
    ],
    [{ onnx: tracedAtOneSize }, /fails on a sample image of shape \[1, 3, 224, 224\].*"resize"/s],
  ])
})
