// The runtime's own operators, which the random graphs do not use.
import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { findMixing } from '../../../dist/src/artifacts/onnx/batch-axis/trace.js'
import { floats, integers } from '../../../dist/src/artifacts/onnx/encode.js'
import { readModel } from '../../../dist/src/artifacts/onnx/graph.js'
import { tempFolder } from '../../support/files.js'
import { xToY } from '../../support/graphs.js'

const path = join(tempFolder(t), 'model.onnx')
const weights = { w: floats([], [1]), flat: integers([1], [-1]), wide: integers([2], [-1, 8]) }

async function mixingIn(shape, ...nodes) {
  writeFileSync(path, xToY(nodes, { input: shape, weights }))
  return findMixing(await readModel(path), [{ name: 'x', type: 'float32', shape }], ['y'])
}

t.test('a quantized Concat keeps rows apart, unless it is along them', async (t) => {
  const inputs = ['w', 'w', 'x', 'w', 'w', 'x', 'w', 'w']
  const along = (axis) => ['com.microsoft.QLinearConcat', inputs, ['y'], { axis }]
  t.equal(await mixingIn(['N', 4], along(1)), undefined)
  t.match(await mixingIn(['N', 4], along(0)), /QLinearConcat .* across the rows/)
})

t.test("a network in the optimizer's blocked layout keeps rows apart", async (t) => {
  const blocked = (operator, ...rest) => [`com.microsoft.nchwc.${operator}`, ...rest]
  const network = (channels) => [
    blocked('ReorderInput', ['x'], ['a']),
    blocked('Conv', ['a', 'w', '', 'a'], ['b']),
    blocked('GlobalAveragePool', ['b'], ['c']),
    blocked('ReorderOutput', ['c'], ['d'], { channels }),
    ['Reshape', ['d', 'wide'], ['y']],
  ]
  t.equal(await mixingIn(['N', 8, 4, 4], ...network(8)), undefined)
  t.match(await mixingIn(['N', 8, 4, 4], ...network(4)), /Reshape .* moves the rows/)
})

t.test("Attention's mask of ends and starts is not one for each row", async (t) => {
  const masked = [
    ['ArgMax', ['x'], ['ends'], { axis: 2 }],
    ['Reshape', ['ends', 'flat'], ['mask']],
    ['com.microsoft.Attention', ['x', 'w', 'w', 'mask'], ['y']],
  ]
  t.equal(await mixingIn(['N', 1, 4], ...masked), undefined)
  t.match(await mixingIn(['N', 2, 4], ...masked), /Attention .* across the rows/)
})
