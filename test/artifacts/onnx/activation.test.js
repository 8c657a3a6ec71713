import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { findActivations } from '../../../dist/src/artifacts/onnx/activation.js'
import { floats, integers } from '../../../dist/src/artifacts/onnx/encode.js'
import { readModel } from '../../../dist/src/artifacts/onnx/graph.js'
import { elementsAsScores, solid } from '../../handlers/support/image-models.js'
import { checkClose, softmax } from '../../handlers/support/serve-models.js'
import { countsOf, tokenizerFiles, toyModel } from '../../handlers/support/text-models.js'
import { serve } from '../../support/cli.js'
import { modelFolder, tempFolder } from '../../support/files.js'
import { xToY } from '../../support/graphs.js'

const weights = {
  zero: floats([], [0]),
  one: floats([], [1]),
  half: floats([], [0.5]),
  axis: integers([1], [1]),
}

/** Each step is `Operator input...` or `Operator:Activation input...`, and its output has the step's position as its name. */
function chain(...steps) {
  const nodes = steps.map((step, at) => {
    const [head, ...inputs] = step.split(' ')
    const [operator, activation] = head.split(':')
    const output = at === steps.length - 1 ? 'y' : String(at)
    return [operator, inputs, [output], activation && { activation }]
  })
  return xToY(nodes, { weights })
}

t.test('the last activation is found behind other operators, and in its parts', async (t) => {
  const path = join(tempFolder(t), 'model.onnx')
  for (const [expected, ...steps] of [
    ['sigmoid', 'Sigmoid x', 'Flatten 0', 'Identity 1'],
    ['softmax', 'Softmax x', 'Gather 0 axis'],
    ['softmax', 'LogSoftmax x', 'Exp 0'],
    ['softmax', 'Exp x', 'ReduceSum 0 axis', 'Div 0 1'],
    ['log_softmax', 'Softmax x', 'Log 0'],
    ['tanh', 'Tanh x'],
    ['probability', 'Neg x', 'Exp 0', 'Add one 1', 'Reciprocal 2'],
    ['probability', 'Sigmoid x', 'Sub one 0', 'Concat 1 0'],
    ['probability', 'Softmax x', 'Sigmoid x', 'Add 0 1', 'Mul 2 half'],
    ['probability', 'Sigmoid x', 'Neg 0', 'Add 1 one'],
    ['probability', 'Exp x', 'Add one 0', 'Div 0 1'],
    ['probability', 'Sigmoid x', 'Softmax x', 'Mul 0 1', 'Sqrt 2'],
    ['probability', 'Sigmoid x', 'Pow 0 half'],
    ['probability', 'Min x one', 'Max 0 zero'],
    ['probability', 'Relu x', 'Clip 0  one'],
    ['sigmoid', 'com.microsoft.FusedGemm:Sigmoid x x'],
    [undefined, 'com.microsoft.FusedGemm:Relu x x'],
    [undefined, 'Sigmoid x', 'com.microsoft.QLinearMul 0 half zero x half zero'],
    [undefined, 'Sigmoid x', 'Pow 0 x'],
    [undefined, 'Add one x', 'Div x 0'],
    [undefined, 'Gather half x', 'Exp 0', 'Reciprocal 1'],
    [undefined, 'Sigmoid x', 'MatMul 0 x'],
    [undefined, 'Sigmoid x', 'Mul 0 x'],
    [undefined, 'Sigmoid x', 'Add 0 one'],
    [undefined, 'Relu x'],
  ]) {
    writeFileSync(path, chain(...steps))
    t.equal(findActivations(await readModel(path)).get('y'), expected, steps.join(', '))
  }
})

t.test('a classifier applies no second activation', async (t) => {
  const image = (last) => ({
    handler: 'image_classifier',
    onnx: elementsAsScores([3, 1, 1], { last }),
    yaml: 'handler: {mean: 0, std: 1}',
  })
  const logits = { sentiment: [countsOf('good'), countsOf('good good good')] }
  const text = { handler: 'text_classifier', files: tokenizerFiles }
  const models = {
    sigmoid: image('Sigmoid'),
    logarithms: image('LogSoftmax'),
    logits: image('Identity'),
    text: { ...text, onnx: toyModel(['logits'], { ...logits, last: 'Sigmoid' }) },
  }
  const files = Object.assign({}, ...Object.entries(models).map((it) => modelFolder(...it)))
  const server = await serve(t, Object.keys(models), { files })
  const scoresOf = async (name, body) => Object.values((await server.predict(name, body)).body)
  const sigmoid = (logit) => 1 / (1 + Math.exp(-logit))
  const red = await solid([255, 0, 0])
  checkClose(t, await scoresOf('sigmoid', red), [1, 0, 0].map(sigmoid), 'Sigmoid')
  checkClose(t, await scoresOf('logarithms', red), softmax([1, 0, 0]), 'LogSoftmax')
  checkClose(t, await scoresOf('logits', red), softmax([1, 0, 0]), 'logits that sum to 1')
  checkClose(t, await scoresOf('text', 'good'), [1, 3].map(sigmoid), 'a text')
})
