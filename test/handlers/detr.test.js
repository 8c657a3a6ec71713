// test/interop/image-pipelines.test.js compares these heads with transformers.
import t from 'tap'
import { encodeModel, floats, integers } from '../../dist/src/artifacts/onnx/encode.js'
import { call, oneWorker, serve } from '../support/cli.js'
import { workflowFolder } from '../support/workflows.js'
import { checkLoadErrors, hostModels } from './support/host-models.js'
import { givingAlways, solid } from './support/image-models.js'
import { form, serveModels } from './support/serve-models.js'

const pixels = ['pixel_values', 'float32', ['N', 3, 'H', 'W']]
/** Each query's probabilities under a softmax, and its odds under a sigmoid. */
const odds = [
  [0.6, 0.3, 0.1],
  [0.05, 0.2, 0.75],
  [0.02, 0.9, 0.08],
]
const boxes = [
  [0.5, 0.5, 0.5, 0.5],
  [0.5, 0.5, 1, 1],
  [0, 1, 0.125, 0.25],
]
const outputs = {
  logits: floats([1, 3, 3], odds.flat().map(Math.log)),
  pred_boxes: floats([1, 3, 4], boxes.flat()),
}
const id2label = { 0: 'cat', 1: 'dog', 2: 'cup' }
const processor = { size: { shortest_edge: 32, longest_edge: 48 } }
const saved = (model_type, { inputs = [pixels], yaml } = {}) => ({
  onnx: givingAlways(outputs, inputs),
  files: { 'config.json': { model_type, id2label }, 'preprocessor_config.json': processor },
  yaml,
})

const image = await solid([0, 0, 0], 200, 100)
const rounded = (objects) => objects.map((it) => ({ ...it, score: Number(it.score.toFixed(3)) }))
const cat = { label: 'cat', score: 0.6, box: { xmin: 50, ymin: 25, xmax: 150, ymax: 75 } }
const dog = { label: 'dog', score: 0.9, box: { xmin: -12, ymin: 87, xmax: 12, ymax: 112 } }

t.test("each export gives the pipeline's objects, in the order of the queries", async (t) => {
  const masked = (shape) => saved('detr', { inputs: [['pixel_mask', 'int64', shape], pixels] })
  const models = {
    detr: saved('detr'),
    yolos: saved('yolos'),
    free_mask: masked(['N', 'H', 'W']),
    fixed_mask: masked(['N', 64, 64]),
  }
  const host = hostModels(t, 'object_detector', models)
  for (const name of Object.keys(models))
    t.strictSame(rounded((await host.predict(name, image)).body), [cat, dog], name)
})

t.test('a sigmoid head has no class for "no object", and gives its best first', async (t) => {
  const yaml = 'handler: {threshold: 0.2}'
  const host = hostModels(t, 'object_detector', {
    deformable: saved('deformable_detr', { yaml }),
    real_time: saved('rt_detr', { yaml }),
  })
  const found = async (name) =>
    rounded((await host.predict(name, image)).body).map(({ label, score }) => `${label} ${score}`)
  const best = ['dog 0.474', 'cup 0.429', 'cat 0.375', 'dog 0.231']
  t.strictSame(await found('deformable'), best)
  t.strictSame(await found('real_time'), best.slice(0, 3), 'at most as many as it has queries')
})

t.test('a saved folder chooses the handler, and a request may set the threshold', async (t) => {
  const files = {
    'detr/model.onnx': saved('detr').onnx,
    'detr/config.json': { model_type: 'detr', architectures: ['DetrForObjectDetection'], id2label },
    'detr/preprocessor_config.json': processor,
    ...workflowFolder(
      'flow',
      'models: {find: {model: detr}}\ndag: {pre: [find]}',
      'export const pre = ({ bytes }) => ({ inputs: bytes, parameters: { threshold: 0.7 }, other: 1 })',
    ),
  }
  const server = await serve(t, ['detr', '--set', 'load_workflows=flow', ...oneWorker], { files })
  const inputs = image.toString('base64')
  const send = async (body, query = '') =>
    (await call(`${server.inference}/predictions/detr${query}`, { method: 'POST', body })).body
  t.strictSame(rounded(await send({ inputs, parameters: { threshold: 0.7 } })), [dog])
  t.strictSame(rounded(await send(image, '?threshold=0.7&trace=1')), [dog], 'in the query')
  const parts = form({ data: new Blob([image]), threshold: '0.1' })
  t.equal((await send(parts)).length, 3, 'in a form')
  const nested = form({ data: new Blob([image]), parameters: '{"threshold": 0.7}' })
  t.strictSame(rounded(await send(nested)), [dog], 'as JSON in a form')
  t.strictSame(rounded((await server.run('flow', image)).body), [dog], "in a parent's result")
  t.strictSame(rounded(await send(image)), [cat, dog], 'it holds for one request only')

  for (const [body, message] of [
    [{ inputs, parameters: { threshold: 70 } }, /threshold must be a number from 0 to 1/],
    [{ inputs, parameters: { top_k: 1 } }, /unknown key, "top_k"/],
    [{ inputs, threshold: 0.1, parameters: { threshold: 0.2 } }, /"threshold" is given twice/],
  ])
    t.match(await send(body), { code: 400, message })
})

t.test('images share a run only if they are resized to one size', async (t) => {
  const onnx = encodeModel({
    inputs: [pixels],
    outputs: Object.keys(outputs).map((name) => [name, 'float32']),
    nodes: [
      ['GlobalAveragePool', ['pixel_values'], ['means']],
      ['Reshape', ['means', 'oneQuery'], ['logits']],
      ['MatMul', ['logits', 'toBox'], ['pred_boxes']],
    ],
    weights: { oneQuery: integers([3], [0, 1, 3]), toBox: floats([3, 4], boxes.flat()) },
  })
  const free = { ...saved('detr'), onnx }
  const fixed = { ...free, yaml: 'handler: {resize: [8, 8]}' }
  const server = await serveModels(t, 'object_detector', { free, fixed })
  t.match((await server.describe('free')).batching, { joined: false, reason: /vary in size/ })
  t.match((await server.describe('fixed')).batching, { joined: true })
})

t.test('a head or a preprocessing that is not known fails the load', (t) =>
  checkLoadErrors(t, 'object_detector', [
    [saved('rf_detr'), /cannot read the outputs of a rf_detr model.*supported: conditional_detr/],
    [{ onnx: saved('detr').onnx }, /only the model_type in its config.json/],
    [
      { ...saved('detr'), files: { 'config.json': { model_type: 'detr' } } },
      /no preprocessor_config.json/,
    ],
    [saved('detr', { yaml: 'handler: {iouThreshold: 0.5}' }), /"iouThreshold" does not apply/],
  ]),
)
