import { join } from 'node:path'
import t from 'tap'
import { encodeModel } from '../../dist/src/artifacts/onnx/encode.js'
import { serve } from '../support/cli.js'
import { projectRoot } from '../support/files.js'
import { nodeProgram, run } from './support/programs.js'
import { checkTypedModel, typedModelArgs, typedModelFiles } from './support/typed-model.js'

/** As text, because JSON.parse would round 2^53 + 1. */
const valuesByType = {
  float16: '[1.5,-0.25,2048]',
  bool: '[true,false,true]',
  string: '["plain","żółć 🙂",""]',
  int64: '[9007199254740993,-9007199254740993,0]',
}

const identity = (type) =>
  encodeModel({
    inputs: [['x', type, ['N']]],
    outputs: [['y', type, ['N']]],
    nodes: [['Identity', ['x'], ['y']]],
  })

for (const major of [22, 24]) {
  t.test(`Node ${major}`, async (t) => {
    const node = await nodeProgram(major)
    t.match((await run(node, ['--version'])).stdout, new RegExp(`^v${major}\\.`))
    const command = [node, join(projectRoot, 'dist/server/cli/main.js')]

    const files = Object.fromEntries(
      Object.keys(valuesByType).map((type) => [`${type}.onnx`, identity(type)]),
    )
    const server = await serve(t, Object.keys(files), { command, files })
    for (const [type, values] of Object.entries(valuesByType)) {
      const { text } = await server.predict(type, `{"inputs":{"x":${values}}}`)
      t.equal(text.trim(), `{"outputs":{"y":${values}}}`, `${type} comes back unchanged`)
    }
    t.hasStrict(await server.stop(), { code: 0, stderr: '' }, 'a clean exit, with no warnings')

    const typed = await serve(t, typedModelArgs, { command, files: typedModelFiles })
    await checkTypedModel(t, typed)
    t.hasStrict(await typed.stop(), { code: 0, stderr: '' }, 'a clean exit, with no warnings')
  })
}
