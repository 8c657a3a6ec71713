import { readFileSync } from 'node:fs'
import fc from 'fast-check'
import t from 'tap'
import { fromNpy } from '../../dist/handlers/tensor/npy.js'
import { encodeModel } from '../../dist/src/artifacts/onnx/encode.js'
import { serve } from '../support/cli.js'
import { openApi } from '../support/control.js'
import { identity } from '../support/graphs.js'

// From test/interop/reference/record_npy.py.
const recorded = JSON.parse(readFileSync(new URL('data/npy.json', import.meta.url), 'utf8'))
const saved = (name) => Buffer.from(recorded[name], 'base64')
const dtypes = Object.keys(recorded).filter((name) => /^(float|u?int|bool)\d*$/.test(name))

const files = {
  'cube.onnx': identity('float32', ['N', 3, 2]),
  'scalar.onnx': identity('int64', []),
  'pair.onnx': encodeModel({
    inputs: ['a', 'b'].map((name) => [name, 'float32', ['N', 3]]),
    outputs: [['sum', 'float32', ['N', 3]]],
    nodes: [['Add', ['a', 'b'], ['sum']]],
  }),
}
const modelTypes = ['float16', 'float32', 'int64', 'uint8', 'uint16']
for (const type of [...modelTypes, 'bool']) files[`${type}.onnx`] = identity(type)
const server = await serve(t, [...openApi, '--models', 'all'], { files })
const outputOf = async (...call) => (await server.predict(...call)).text
const rows = '{"outputs":{"y":[[1,0,1],[0,0,1]]}}'

t.test('each dtype gives its values to each type of input', async (t) => {
  t.equal(dtypes.length, 12)
  for (const dtype of dtypes)
    for (const type of modelTypes)
      t.equal(await outputOf(type, saved(dtype)), rows, `${dtype} to ${type}`)
  t.match(await outputOf('bool', saved('bool')), '[[true,false,true],[false,false,true]]')
})

t.test('every version, order and way of sending reads the same', async (t) => {
  for (const name of ['version 2', 'version 3'])
    t.equal(await outputOf('float32', saved(name)), rows)
  t.match(
    await outputOf('cube', saved('transposed')),
    '[[[0,6],[2,8],[4,10]],[[1,7],[3,9],[5,11]]]',
  )
  t.match(await outputOf('scalar', saved('scalar')), '"y":9007199254740993')
  for (const type of ['x-npy', 'octet-stream', 'x-www-form-urlencoded', 'json']) {
    const headers = { 'content-type': `application/${type}` }
    t.equal(await outputOf('float32', saved('float32'), { headers }), rows, type)
  }
  const form = new FormData()
  form.set('data', new Blob([saved('float32')]), 'rows.npy')
  t.equal(await outputOf('float32', form), rows)
})

t.test('a file that does not fit gets a 400 with the cause', async (t) => {
  for (const [model, file, message] of [
    ['uint8', saved('large values'), /Value 0 of input "x" is 300/],
    ['cube', saved('float32'), /has shape \[2, 3\]; expected \[N, 3, 2\]/],
    ['pair', saved('float32'), /holds one input/],
    ['float32', saved('big-endian'), /">f4".*astype\("float32"\)/],
    ['float32', saved('objects'), /dtype "\|O"/],
    ['float32', saved('structured'), /dtype "structured"/],
    ['float32', saved('float32').subarray(0, -1), /23 bytes of values.* takes 24/],
    ['float32', saved('float32').subarray(0, 7), /header .* cut short.*--data-binary/],
  ]) {
    const { status, body } = await server.predict(model, file)
    t.match([status, body.message], [400, message])
  }
})

t.test('a damaged file is read or rejected, and throws nothing else', async (t) => {
  const input = { name: 'x', type: 'float32', shape: [] }
  const edits = fc.array(fc.tuple(fc.integer({ min: 6, max: 140 }), fc.nat(255)), { maxLength: 4 })
  const name = fc.constantFrom(...Object.keys(recorded))
  const property = fc.property(name, edits, (chosen, changes) => {
    const file = saved(chosen)
    for (const [at, byte] of changes) file[at] = byte
    try {
      const { data, dims } = fromNpy(file, input, 1000)
      return data.length === dims.reduce((a, b) => a * b, 1)
    } catch (error) {
      return error.statusCode === 400
    }
  })
  t.doesNotThrow(() => fc.assert(property, { seed: 7, numRuns: 3000 }))
})
