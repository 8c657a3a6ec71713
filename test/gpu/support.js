import { encodeModel, floats } from '../../dist/scripts/onnx-graph.js'
import { serve } from '../support/cli.js'
import { modelFolder } from '../support/files.js'

/** Repeatable values between -1 and 1. */
const wave = (length, phase) => Array.from({ length }, (_, at) => Math.sin(at * at * 0.37 + phase))

/** A dense float32 network from x to y, both of shape [N, width]. */
export function denseNetwork(width, layers) {
  const nodes = []
  const weights = {}
  for (let layer = 0; layer < layers; layer++) {
    const scaled = wave(width * width, layer).map((value) => value * Math.sqrt(2 / width))
    weights[`w${layer}`] = floats([width, width], scaled)
    nodes.push(
      ['MatMul', [layer === 0 ? 'x' : `h${layer - 1}`, `w${layer}`], [`sum${layer}`]],
      ['Tanh', [`sum${layer}`], [layer === layers - 1 ? 'y' : `h${layer}`]],
    )
  }
  const onnx = encodeModel({
    inputs: [['x', 'float32', ['N', width]]],
    outputs: [['y', 'float32', ['N', width]]],
    nodes,
    weights,
  })
  return {
    /** The files of a model folder whose `model-config.yaml` holds `settings`. */
    files: (name, settings) => modelFolder(name, { onnx, yaml: JSON.stringify(settings) }),
    /** A request of one row, different for each `seed`. */
    request: (seed) => ({ inputs: { x: [wave(width, seed + 0.5)] } }),
  }
}

/** The largest difference between the outputs of two lists of replies. NaN if a value is missing. */
export function largestDifference(replies, references) {
  const values = (list) => list.flatMap(({ body }) => body.outputs?.y.flat() ?? [Number.NaN])
  const actual = values(replies)
  return Math.max(...values(references).map((value, at) => Math.abs(value - actual[at])))
}

/** Unchecked, a GPU returns a made-up row for an id outside a table. */
export async function checkLookups(t, provider, env) {
  const onnx = encodeModel({
    inputs: [
      ['x', 'int64', ['N']],
      ['raw', 'int32', ['N']],
    ],
    outputs: [
      ['y', 'float32'],
      ['z', 'float32'],
    ],
    nodes: [
      ['Identity', ['x'], ['ids']],
      ['Gather', ['table', 'ids'], ['y']],
      ['Sign', ['raw'], ['signs']],
      ['Gather', ['table', 'signs'], ['z']],
    ],
    weights: { table: floats([3, 2], [1, 2, 3, 4, 5, 6]) },
  })
  const yaml = JSON.stringify({ executionProviders: [provider], minWorkers: 1 })
  const server = await serve(t, ['model'], { files: modelFolder('model', { onnx, yaml }), env })
  const lookUp = (id) => server.predict('model', { inputs: { x: [id], raw: [99] } })
  const [past, before, last, first] = await Promise.all([3, -4, 2, -3].map(lookUp))
  t.match(past, { status: 503, text: /the id 3, but its table has 3 entries/ })
  t.match(before, { status: 503, text: /the id -4,/ })
  t.strictSame(
    last.body.outputs,
    { y: [[5, 6]], z: [[3, 4]] },
    'ids that the graph changes are free',
  )
  t.strictSame(first.body.outputs?.y, [[1, 2]])
}
