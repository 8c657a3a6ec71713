// skl2onnx ends a classifier in ZipMap by default, whose output the runtime's binding cannot carry.
import t from 'tap'
import { largestDifference } from '../handlers/support/serve-models.js'
import { tensor, withCalls } from '../protocols/support.js'
import { serve } from '../support/cli.js'
import { tempFolder } from '../support/files.js'
import { runClient } from './support/clients.js'

const cwd = tempFolder(t)
const { rows, ...expected } = await runClient('export_sklearn.py', cwd)
const models = ['forest', 'pipeline', 'regressor', 'plain'].map((name) => `${name}.onnx`)
const server = withCalls(await serve(t, models, { cwd }))
const predict = async (model) => (await server.predict(model, { inputs: rows })).body.outputs
const inputs = [tensor('X', 'FP32', [rows.length, 4], rows.flat())]

t.test('with the defaults, a regressor gives its values and a classifier its labels', async (t) => {
  t.ok(largestDifference((await predict('regressor')).variable.flat(), expected.values) < 1e-5)
  t.strictSame(await predict('forest'), { output_label: expected.classes })
  t.strictSame(await predict('pipeline'), { output_label: expected.names })
  t.same((await server.infer('pipeline', { inputs })).body.outputs, [
    tensor('output_label', 'BYTES', [rows.length], expected.names),
  ])
})

t.test('the log, and a request for the probabilities, name the option to change', async (t) => {
  t.match((await server.logged(/output_probability/)).msg, 'zipmap=False')
  const outputs = [{ name: 'output_probability' }]
  const { status, body } = await server.infer('forest', { inputs, outputs })
  t.equal(status, 400)
  t.match(body.error, /output_probability.*zipmap=False/)
})

t.test('with that option, the probabilities come too', async (t) => {
  const { label, probabilities } = await predict('plain')
  t.same(label, expected.names)
  t.ok(largestDifference(probabilities.flat(), expected.probabilities.flat()) < 1e-5)
})
