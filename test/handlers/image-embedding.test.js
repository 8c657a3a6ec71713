import t from 'tap'
import { encodeModel, integers } from '../../dist/src/artifacts/onnx/encode.js'
import { call, oneWorker, serve } from '../support/cli.js'
import { checkLoadErrors, hostModels } from './support/host-models.js'
import { channelMeans, solid } from './support/image-models.js'
import { checkClose } from './support/serve-models.js'

const shapes = { map: ['N', 3, 1, 2], tokens: ['N', 2, 3], negated: ['N', 3, 1, 1] }

/** `outputs` names the image as a feature `map`, its pixels as `tokens`, or its `negated` means. */
function encoder(outputs) {
  const named = Object.entries(outputs)
  return encodeModel({
    inputs: [['map', 'float32', shapes.map]],
    outputs: named.map(([name, value]) => [name, 'float32', shapes[value]]),
    nodes: [
      ['Reshape', ['map', 'rows'], ['planes']],
      ['Transpose', ['planes'], ['tokens'], { perm: [0, 2, 1] }],
      ['GlobalAveragePool', ['map'], ['means']],
      ['Neg', ['means'], ['negated']],
      ...named.map(([name, value]) => ['Identity', [value], [name]]),
    ],
    weights: { rows: integers([3], [0, 3, 2]) },
  })
}

const processor = {
  image_processor_type: 'ViTImageProcessor',
  size: { height: 1, width: 2 },
  do_rescale: false,
  do_normalize: false,
}
const saved = (model_type, outputs, yaml) => ({
  onnx: encoder(outputs),
  files: { 'config.json': { model_type }, 'preprocessor_config.json': processor },
  yaml,
})
const tokens = { last_hidden_state: 'tokens' }
const pooled = { ...tokens, pooler_output: 'negated' }

t.test("the vector is the model's pooled one, or one that is known to equal it", async (t) => {
  const [first, mean] = [
    [0, 3, 4],
    [1, 4, 7],
  ]
  const cases = {
    pooler: [saved('vit', pooled), [-1, -4, -7]],
    projection: [saved('clip', { ...tokens, image_embeds: 'negated' }), [-1, -4, -7]],
    only_output: [{ onnx: encoder({ features: 'negated' }) }, [-1, -4, -7]],
    dinov2: [saved('dinov2', tokens), first],
    swin: [saved('swin', tokens), mean],
    resnet: [saved('resnet', { last_hidden_state: 'map' }), mean],
    chosen: [saved('vit', pooled, 'handler: {pooling: cls}'), first],
    normalized: [saved('dinov2', tokens, 'handler: {normalize: true}'), [0, 0.6, 0.8]],
  }
  const models = Object.entries(cases).map(([name, [model]]) => [name, model])
  const host = hostModels(t, 'image_embedding', Object.fromEntries(models))
  const tensor = [[[0, 2]], [[3, 5]], [[4, 10]]]
  for (const [name, [, vector]] of Object.entries(cases))
    checkClose(t, (await host.predict(name, tensor)).body, vector, name)
})

t.test('a vector is never guessed', (t) =>
  checkLoadErrors(t, 'image_embedding', [
    [saved('vit', tokens), /shape \[1, 2, 3\].*pooler_output, or set "pooling" to cls or mean/],
    [saved('resnet', { last_hidden_state: 'map' }, 'handler: {pooling: cls}'), /"pooling" to mean/],
    [{ onnx: channelMeans }, /needs an output named .* gives logits .* without its head/],
    [
      { onnx: encoder(pooled), files: { 'config.json': { model_type: 'vit' } } },
      /vit model, but no preprocessor_config.json/,
    ],
  ]),
)

t.test('a saved folder chooses the handler, and is no text model', async (t) => {
  const files = {
    'vit/model.onnx': encoder(pooled),
    'vit/config.json': { model_type: 'vit', architectures: ['ViTModel'] },
    'vit/preprocessor_config.json': processor,
  }
  const server = await serve(t, ['vit', ...oneWorker], { files })
  const image = await solid([0, 30, 40])
  const inputs = image.toString('base64')
  const embed = async (body) => (await server.predict('vit', body)).body
  checkClose(t, await embed(image), [0, -30, -40], 'an image')
  t.match(await embed({ inputs: [inputs, inputs] }), { length: 2, 1: { length: 3 } }, 'a list')
  const unit = await embed({ inputs, parameters: { pool: true, normalize: true } })
  checkClose(t, unit, [0, -0.6, -0.8], 'normalized for one request')
  t.match(await embed({ inputs, parameters: { pool: false } }), { code: 400, message: /pool/ })

  const post = (path, body) => call(server.inference + path, { method: 'POST', body })
  t.match(await post('/v1/embeddings', { input: inputs }), { status: 400, text: /takes no text/ })
  const described = (await call(`${server.inference}/v2/models/vit`)).body.outputs
  t.match(described, [{ datatype: 'FP32', shape: [-1, 3] }])
  const input = { name: 'input', datatype: 'BYTES', shape: [1], data: [inputs] }
  const { body } = await post('/v2/models/vit/infer', { inputs: [input] })
  t.match(body.outputs, [{ datatype: 'FP32', shape: [1, 3] }], 'Open Inference gives what it says')
})
