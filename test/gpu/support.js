import { encodeModel, floats, integers } from '../../dist/src/artifacts/onnx/encode.js'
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

const table = floats([3, 2], [1, 2, 3, 4, 5, 6])
const lookUp = (ids, attributes) => ['Gather', ['table', ids], ['y'], attributes]
const branch = (y) => ({
  graph: { inputs: [], outputs: [[y, 'float32']], nodes: [['Gather', ['table', 'x'], [y]]] },
})
const loopBody = {
  graph: {
    inputs: [
      ['step', 'int64', []],
      ['goOn', 'bool', []],
      ['table', 'float32'],
    ],
    outputs: [
      ['again', 'bool', []],
      ['found', 'float32'],
    ],
    nodes: [
      ['Identity', ['goOn'], ['again']],
      ['Gather', ['table', 'x'], ['found']],
    ],
  },
}

/** Each graph, then the last id that fits, and what it finds. */
const lookups = {
  given: [{ nodes: [lookUp('x')] }, 2, [[5, 6]]],
  int32: [{ nodes: [lookUp('x')], inputs: [['x', 'int32', ['N']]] }, 2, [[5, 6]]],
  computed: [{ nodes: [['Add', ['x', 'x'], ['ids']], lookUp('ids')] }, 1, [[5, 6]]],
  'last-axis': [{ nodes: [lookUp('x', { axis: -1 })] }, 1, [[2], [4], [6]]],
  'old-opset': [{ nodes: [lookUp('x')], opset: 7 }, 2, [[5, 6]]],
  external: [
    { nodes: [lookUp('x')], weights: { table: { ...table, location: 'data' } } },
    2,
    [[5, 6]],
  ],
  'computed-table': [
    { nodes: [['Cast', ['x'], ['table'], { to: 1 }], lookUp('x')], weights: {} },
    0,
    [0],
  ],
  branch: [
    {
      nodes: [
        ['Cast', ['x'], ['isSet'], { to: 9 }],
        ['If', ['isSet'], ['y'], { then_branch: branch('a'), else_branch: branch('b') }],
      ],
    },
    2,
    [[5, 6]],
  ],
  shadowed: [
    {
      nodes: [['Loop', ['once', '', 'longer'], ['y'], { body: loopBody }]],
      weights: { table: floats([1], [0]), longer: floats([3], [7, 8, 9]), once: integers([], [1]) },
    },
    2,
    [9],
  ],
  elements: [
    { nodes: [['GatherElements', ['table', 'x'], ['y']]], weights: { table: floats([2], [7, 8]) } },
    1,
    [8],
  ],
  scatter: [
    {
      nodes: [['ScatterElements', ['table', 'x', 'new'], ['y']]],
      weights: { table: floats([2], [7, 8]), new: floats([1], [9]) },
    },
    1,
    [7, 9],
  ],
  quantized: [
    {
      nodes: [
        ['com.microsoft.GatherBlockQuantized', ['table', 'x', 'scales'], ['y'], { block_size: 16 }],
      ],
      weights: {
        table: { type: 'int4', dims: [2, 16], data: new Uint8Array(16).fill(0x11) },
        scales: floats([2, 1], [2, 3]),
      },
    },
    1,
    [Array(16).fill(3)],
  ],
}

/** Unchecked, a GPU returns a made-up row for an index outside a table. */
export async function checkLookups(t, provider, env) {
  const yaml = JSON.stringify({ executionProviders: [provider], minWorkers: 1, batchSize: 1 })
  const ends = { inputs: [['x', 'int64', ['N']]], outputs: [['y', 'float32']], weights: { table } }
  const files = { 'external/data': Buffer.from(table.data.buffer) }
  for (const [name, [graph]] of Object.entries(lookups))
    Object.assign(files, modelFolder(name, { onnx: encodeModel({ ...ends, ...graph }), yaml }))
  const server = await serve(t, Object.keys(lookups), { files, env })
  for (const [name, [, last, found]] of Object.entries(lookups)) {
    const predict = (id) => server.predict(name, { inputs: { x: [id] } })
    for (const id of [last + 1, -4])
      t.match(await predict(id), { status: 503, text: /out of data bounds/ }, `${name}: ${id}`)
    t.strictSame((await predict(last)).body, { outputs: { y: found } }, `${name}: ${last}`)
  }
  const first = await server.predict('given', { inputs: { x: [-3] } })
  t.strictSame(first.body, { outputs: { y: [[1, 2]] } }, 'a negative id counts from the end')
}
