// What real models showed in the interop tests, on small ones.
import t from 'tap'
import { encodeModel } from '../../dist/scripts/onnx-graph.js'
import { countsOf, tokenizerFiles, toyModel } from '../handlers/support/text-models.js'
import { serve } from '../support/cli.js'
import { modelFolder } from '../support/files.js'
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
const server = withCalls(await serve(t, ['rank', 'classify', 'partial.onnx'], { files }))

t.test('an empty second text has its separator only for a cross-encoder', async (t) => {
  const pair = { text: 'film', text_pair: '' }
  t.equal((await server.predict('rank', pair)).body, 2)
  t.same((await server.predict('classify', pair)).body, { 0: 1 })
})

t.test('a request for an output that was left out is told why', async (t) => {
  const inputs = [tensor('x', 'FP32', [1], [1])]
  const ask = (name) => server.infer('partial', { inputs, outputs: [{ name }] })
  t.match(await ask('odd'), { status: 400, body: { error: /"odd" is left out.*zipmap=False/ } })
  t.match(await ask('z'), { status: 400, body: { error: /no output "z"/ } })
  t.equal((await ask('y')).status, 200)
})
