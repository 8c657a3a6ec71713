// What real models showed in the interop tests, on small ones.
import t from 'tap'
import { encodeModel } from '../../../dist/src/artifacts/onnx/encode.js'
import { countsOf, tokenizerFiles, toyModel } from '../../handlers/support/text-models.js'
import { serve } from '../../support/cli.js'
import { modelFolder } from '../../support/files.js'
import { tensor, withCalls } from './support.js'

const counter = (name, handler) =>
  modelFolder(name, {
    handler,
    onnx: toyModel(['logits'], { sentiment: [countsOf('[SEP]')] }),
    files: tokenizerFiles,
    yaml: 'handler: { activation: none }',
  })
const files = {
  ...counter('rank', 'cross_encoder'),
  ...counter('classify', 'text_classifier'),
  'zipped.onnx': encodeModel({
    inputs: [['x', 'float32', ['N', 2]]],
    outputs: [['scores'], ['label', 'int64', ['N']]],
    nodes: [
      ['ArgMax', ['x'], ['label'], { axis: 1, keepdims: 0 }],
      ['ai.onnx.ml.ZipMap', ['x'], ['scores'], { classlabels_int64s: [0, 1] }],
    ],
  }),
}
const server = withCalls(await serve(t, ['rank', 'classify', 'zipped.onnx'], { files }))

t.test('an empty second text has its separator only for a cross-encoder', async (t) => {
  const pair = { text: 'film', text_pair: '' }
  t.equal((await server.predict('rank', pair)).body, 2)
  t.strictSame((await server.predict('classify', pair)).body, { 0: 1 })
})

t.test('the probabilities behind a ZipMap are an output like any other', async (t) => {
  const rows = [[0.25, 0.75]]
  const { body } = await server.predict('zipped', { inputs: rows })
  t.equal(JSON.stringify(body), '{"outputs":{"scores":[[0.25,0.75]],"label":[1]}}')
  const inputs = [tensor('x', 'FP32', [1, 2], rows[0])]
  t.strictSame(
    (await server.infer('zipped', { inputs, outputs: [{ name: 'scores' }] })).body.outputs,
    [tensor('scores', 'FP32', [1, 2], rows[0])],
  )
  t.equal((await server.describe('zipped')).batching.joined, true)
})

t.test('a model with an output that cannot be carried is rejected by its name', async (t) => {
  const files = {
    'partial.onnx': encodeModel({
      opset: 21,
      inputs: [['x', 'float32', ['N']]],
      outputs: [
        ['y', 'float32', ['N']],
        ['odd', 'uint4', ['N']],
      ],
      nodes: [
        ['Identity', ['x'], ['y']],
        ['Cast', ['x'], ['odd'], { to: 21 }],
      ],
    }),
  }
  await t.rejects(
    serve(t, ['partial.onnx'], { files }),
    /Output "odd" is a sequence, a map or a 4-bit/,
  )
})
