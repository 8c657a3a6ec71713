import { exec } from 'node:child_process'
import { promisify } from 'node:util'
import sharp from 'sharp'
import t from 'tap'
import { encodeModel, floats, integers } from '../../dist/src/artifacts/onnx/encode.js'
import { serve } from '../support/cli.js'
import { modelFolder } from '../support/files.js'
import { workflowFolder } from '../support/workflows.js'
import { checkLoadErrors, hostModels } from './support/host-models.js'
import { channelMeans, solid, withMetadata } from './support/image-models.js'
import { batchOf, checkClose, serveModels } from './support/serve-models.js'

/**
 * Finds class 1, 2 or 3 for each channel that is not black, scored by its mean. Each box is the
 * input's whole extent. Like torchvision's exports, it lists the objects with no batch axis.
 * `outputs` gives the name of each of the graph's values that is an output, in order.
 */
function detector({
  shape = [3, 'H', 'W'],
  outputs = { boxes: '31', labels: '17', scores: '16' },
} = {}) {
  const described = {
    boxes: ['float32', ['objects', 4]],
    rowOfBoxes: ['float32', [1, 'objects', 4]],
    labels: ['int64', ['objects']],
    rowOfLabels: ['float32', [1, 'objects']],
    scores: ['float32', ['objects']],
    rowOfScores: ['float32', [1, 'objects']],
    halves: ['float32', ['objects']],
  }
  const named = Object.entries(outputs)
  return encodeModel({
    inputs: [['image', 'float32', shape]],
    outputs: named.map(([value, name]) => [name, ...described[value]]),
    nodes: [
      ['ReduceMean', ['image'], ['means'], { axes: [shape.length - 2, shape.length - 1] }],
      ['Reshape', ['means', 'flat'], ['all']],
      ['Cast', ['all'], ['isFound'], { to: 9 }],
      ['Compress', ['all', 'isFound'], ['_scores'], { axis: 0 }],
      ['Compress', ['classes', 'isFound'], ['_labels'], { axis: 0 }],
      ['Shape', ['image'], ['dims']],
      ['Gather', ['dims', 'sides'], ['whole']],
      ['Cast', ['whole'], ['extent'], { to: 1 }],
      ['Mul', ['extent', 'corners'], ['three']],
      ['Compress', ['three', 'isFound'], ['_boxes'], { axis: 0 }],
      ['Div', ['_scores', 'two'], ['_halves']],
      ['Cast', ['_labels'], ['floatLabels'], { to: 1 }],
      ['Unsqueeze', ['_boxes', 'first'], ['_rowOfBoxes']],
      ['Unsqueeze', ['floatLabels', 'first'], ['_rowOfLabels']],
      ['Unsqueeze', ['_scores', 'first'], ['_rowOfScores']],
      ...named.map(([value, name]) => ['Identity', [`_${value}`], [name]]),
    ],
    weights: {
      flat: integers([1], [-1]),
      first: integers([1], [0]),
      classes: integers([3], [1, 2, 3]),
      sides: integers([4], [-1, -2, -1, -2]),
      corners: floats([3, 4], Array(3).fill([0, 0, 1, 1]).flat()),
      two: floats([], [2]),
    },
  })
}

const files = { 'index_to_name.json': { object_type_names: ['none', 'red', 'green', 'blue'] } }
const plain = { onnx: detector(), files }
const exportedAs = (options) => ({ onnx: detector(options), files })
const exports = {
  batch_of_one: exportedAs({ shape: [1, 3, 'H', 'W'] }),
  channels_as_batch: exportedAs({ shape: ['batch', 'H', 'W'] }),
  fixed_size: exportedAs({ shape: [3, 6, 4] }),
  names_swapped: exportedAs({ outputs: { boxes: 'boxes', scores: 'labels', labels: 'scores' } }),
  extra_output: exportedAs({
    outputs: { halves: 'iou', scores: 'scores', labels: 'a', boxes: 'b' },
  }),
  rows_and_float_labels: exportedAs({
    shape: ['N', 3, 'H', 'W'],
    outputs: { rowOfBoxes: 'found', rowOfLabels: 'class_ids', rowOfScores: 'confidence' },
  }),
  named_in_metadata: {
    onnx: withMetadata(detector(), { names: "{1: 'red', 2: 'green', 3: 'blue'}" }),
  },
  resized: { ...plain, yaml: 'handler: {resize: 15}' },
}
const withHalves = detector({ outputs: { boxes: 'a', labels: 'b', scores: 'c', halves: 'd' } })
const server = await serveModels(t, 'object_detector', {
  plain,
  free_batch: { ...exportedAs({ shape: ['N', 3, 'H', 'W'] }), yaml: batchOf(4) },
  tuned: {
    onnx: withHalves,
    yaml: 'handler: {threshold: 0.35, scoresOutput: d, autoOrient: false}',
  },
})
const host = hostModels(t, 'object_detector', {
  ...exports,
  cropped: { ...plain, yaml: 'handler: {resize: 15, crop: 10}' },
  odd_labels: { onnx: detector(), files: { 'index_to_name.json': { 1: 'score', 2: '__proto__' } } },
})

const found = async (model, image) => (await server.predict(model, image)).body

t.test('a form with two images is rejected by the name of their field', async (t) => {
  const form = new FormData()
  for (const red of [0, 255]) form.append('data', new Blob([await solid([red, 0, 0])]))
  t.match(await found('plain', form), { code: 400, message: /"data" has 2 images/ })
})
const magenta = await solid([255, 0, 255])
const whole = [0, 0, 40, 30]
const redAndBlue = [
  { red: whole, score: 1 },
  { blue: whole, score: 1 },
]

t.test(
  'the model gets the whole image from 0 to 1, and scores under 0.5 are dropped',
  async (t) => {
    const objects = await found('plain', await solid([153, 127, 204]))
    t.strictSame(objects.map(Object.keys), [
      ['red', 'score'],
      ['blue', 'score'],
    ])
    checkClose(
      t,
      objects.flatMap(Object.values).flat(),
      [...whole, 0.6, ...whole, 0.8],
      'values',
      1e-4,
    )
    t.strictSame(await found('plain', await solid([0, 0, 0])), [], 'nothing is found')
    t.strictSame(await found('plain', await solid([255, 0, 0], 2100, 2000)), [
      { red: [0, 0, 2100, 2000], score: 1 },
    ])
    t.hasStrict((await server.describe('plain')).handlerSettings, {
      resize: false,
      crop: false,
      layout: 'CHW',
      maxPixels: 25_000_000,
      threshold: 0.5,
      boxesOutput: '31',
      labelsOutput: '17',
      scoresOutput: '16',
      labels: 'index_to_name.json',
    })
  },
)

t.test("however the model was exported, boxes are in the image's own pixels", async (t) => {
  for (const name of Object.keys(exports))
    t.strictSame((await host.predict(name, magenta)).body, redAndBlue, name)
  t.strictSame(
    (await host.predict('cropped', magenta)).body[0].red,
    [10, 4, 30, 24],
    'the extent of a crop',
  )
})

t.test('a nested list is the tensor, and a score at the threshold is kept', async (t) => {
  const list = [[[0.7, 0.7]], [[0.69, 0.69]], [[0, 0]]]
  for (const body of [list, [list]]) {
    t.strictSame(await found('tuned', body), [{ 1: [0, 0, 2, 1], score: Math.fround(0.35) }])
  }
})

t.test('boxes are in the upright image, unless autoOrient is off', async (t) => {
  const turned = await sharp(magenta).withMetadata({ orientation: 6 }).png().toBuffer()
  t.strictSame((await found('plain', turned))[0].red, [0, 0, 30, 40])
  t.strictSame((await found('tuned', turned))[0][1], whole)
})

t.test('an odd or missing label never hides a box', async (t) => {
  const { body: objects } = await host.predict('odd_labels', await solid([255, 255, 255]))
  t.strictSame(
    objects.map((object) => Object.keys(object)[0]),
    ['score (1)', '__proto__', '3'],
  )
})

t.test("objects are never taken for a batch's rows, and a bad image fails alone", async (t) => {
  t.equal((await server.describe('free_batch')).batching.joined, false)
  const images = [
    magenta,
    await solid([0, 0, 0]),
    magenta.subarray(0, -40),
    await solid([0, 255, 0]),
  ]
  const responses = await Promise.all(images.map((image) => server.predict('free_batch', image)))
  t.match(responses.splice(2, 1), [{ status: 400, body: { message: /damaged or cut short/ } }])
  t.strictSame(
    responses.map(({ body }) => body),
    [redAndBlue, [], [{ green: whole, score: 1 }]],
  )
})

t.test('the call that is printed at start works', async (t) => {
  const { msg } = await server.logged(/^Try it: /)
  const { stdout } = await promisify(exec)(msg.replace('Try it: ', ''))
  t.match(JSON.parse(stdout), { length: 3, 0: { red: [0, 0, 1, 1] } }, 'a grey pixel is all three')
})

t.test('it is a node in a workflow', async (t) => {
  const spec =
    'models:\n  min-workers: 1\n  find: {url: find}\ndag:\n  unwrap: [find]\n  find: [names]\n'
  const functions = `
    export const unwrap = ({ body }) => Buffer.from(body.photo, 'hex')
    export const names = ({ body }) => body.map((object) => Object.keys(object)[0])`
  const model = modelFolder('find', { ...plain, handler: 'object_detector' })
  const flow = await serve(t, ['--disable-token-auth', '--set', 'load_workflows=flow'], {
    files: workflowFolder('flow', spec, functions, model),
  })
  t.strictSame((await flow.run('flow', { photo: magenta.toString('hex') })).body, ['red', 'blue'])
})

t.test('a model or setting that cannot work fails the load', (t) =>
  checkLoadErrors(t, 'object_detector', [
    [
      { onnx: channelMeans },
      /output of boxes, .* gives logits \(float32 \[1, 3, 1, 1\]\).*torch\.onnx\.export/,
    ],
    [
      exportedAs({ outputs: { boxes: 'a', scores: 'b' } }),
      /output of labels, one integer for each box/,
    ],
    [
      { ...plain, yaml: 'handler: {scoresOutput: "17"}' },
      /Correct the handler setting "scoresOutput", which is 17/,
    ],
    [
      { ...plain, yaml: 'handler: {threshold: 50}' },
      /threshold must be a number from 0 to 1, not 50/,
    ],
    [{ ...plain, files: { 'index_to_name.json': { red: 1 } } }, /must map class indices to labels/],
  ]),
)
