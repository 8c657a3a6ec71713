// Seeded graphs of operators on any axis, many of which mix rows, some only for large values.
import { env, InferenceSession, Tensor } from 'onnxruntime-node'
import { encodeModel, floats, integers } from '../../dist/src/artifacts/onnx/encode.js'

env.logLevel = 'fatal'

export function seededRandom(seed) {
  let state = (seed * 2654435761 + 1) % 2147483647
  return (below) => {
    state = (state * 48271) % 2147483647
    return state % below
  }
}

/** Each takes the tools of `randomGraph` and a tensor `{ name, dims }`, and gives a tensor's name. */
const steps = [
  ({ op, pick }, x) => op(pick(['Relu', 'Tanh', 'Neg', 'Abs']), [x]),
  ({ op, pick, other }, x) => op(pick(['Add', 'Sub', 'Max', 'Min']), [x, other()]),
  ({ op, weight, lengths }, x) => op('Add', [x, weight(lengths(x.dims.length))]),
  ({ op, axis, pick }, x) =>
    op(pick(['ReduceMax', 'ReduceMean']), [x], { axes: [axis(x)], keepdims: pick([0, 1, 1]) }),
  ({ op, axis, float }, x) =>
    op('Div', [x, op('Max', [op('ReduceMax', [x], { axes: [axis(x)] }), float(100)])]),
  ({ op }, x) => op('Exp', [op('Sub', [x, op('ReduceMax', [x])])]),
  ({ op, axis }, x) => op('Softmax', [x], { axis: axis(x) }),
  ({ op, axis, int }, x) => op('CumSum', [x, int(axis(x))]),
  ({ op, axis, float }, x) => op('LayerNormalization', [x, float(1)], { axis: axis(x) }),
  ({ op, shuffled }, x) => op('Transpose', [x], { perm: shuffled([...x.dims.keys()]) }),
  ({ op, axis }, x) => op('Flatten', [x], { axis: axis(x) }),
  ({ op, axis, ints }, x) => op('Unsqueeze', [x, ints([axis(x)])]),
  ({ op, axis, ints }, x) => op('Squeeze', [x, ints([axis(x)])]),
  ({ op, ints, lengths, shuffled, pick }, x) =>
    op('Reshape', [x, ints(shuffled([-1, ...lengths(pick([1, 2]), [0])]))]),
  ({ op, other }, x) => op('Reshape', [x, op('Shape', [other()])]),
  ({ op, ints, size, shuffled, lengths }, x) =>
    op('Reshape', [x, op('Concat', shuffled([size(), ints([-1]), ints(lengths(1))]), { axis: 0 })]),
  ({ op, other }, x) => op('Expand', [x, op('Shape', [other()])]),
  ({ op, ints, pick }, x) => op('Tile', [x, ints(x.dims.map(() => pick([1, 1, 2])))]),
  ({ op, axis, other }, x) => op('Concat', [x, other()], { axis: axis(x) }),
  ({ op, axis, ints, pick, size }, x) => {
    const [start, step] = pick([
      [0, 1],
      [0, 1],
      [1, 1],
      [0, 2],
      [-1, -1],
    ])
    const end = pick([ints([step * 2 ** 40]), ints([2]), size()])
    return op('Slice', [x, ints([start]), end, ints([axis(x)]), ints([step])])
  },
  ({ op, ints, pick }, x) =>
    op('Pad', [x, ints([...x.dims, ...x.dims].map(() => pick([0, 0, 0, 1, -1])))]),
  ({ op, axis, int, ints, pick }, x) =>
    op('Gather', [x, pick([int(0), ints([-1, 0])])], { axis: axis(x) }),
  ({ op, axis, other }, x) =>
    op('GatherElements', [x, op('ArgMax', [other()], { axis: axis(x) })], { axis: axis(x) }),
  ({ op, axis, count }, x) => op('Gather', [x, count()], { axis: axis(x) }),
  ({ op, count, size, ints, pick }, x) => {
    const rows = op('Unsqueeze', [op('Mul', [count(0), size()]), ints([1])])
    const at = op('Add', [rows, pick([count(), op('ArgMax', [{ name: 'x' }], { axis: 1 })])])
    return op('Gather', [op('Reshape', [x, ints([-1])]), at])
  },
  ({ op, count, ints, pick, shuffled }, x) => {
    const columns = [
      op('Unsqueeze', [count(0), ints([1])]),
      op('ArgMax', [{ name: 'x' }], { axis: 1 }),
    ]
    return op('GatherND', [x, op('Concat', pick([columns, shuffled(columns)]), { axis: 1 })])
  },
  ({ op, size }, x) => op('Mul', [x, op('Cast', [size()], { to: 1 })]),
  ({ op, count }, x) => op('Add', [x, op('Cast', [count()], { to: 1 })]),
  ({ op, weight }, x) => op('MatMul', [x, weight([x.dims.at(-1) ?? 1, 2])]),
  ({ op, other }, x) => op('MatMul', [x, other()]),
  ({ op, other, pick }, x) =>
    op('Gemm', [x, other()], { transA: pick([0, 1]), transB: pick([0, 1]) }),
  ({ op, other, pick }, x) =>
    op('Einsum', [x, other()], {
      equation: pick(['ab,ab->a', 'ab,cb->ab', 'ab,ac->abc', '...a,...a']),
    }),
  ({ op, weight }, x) => op('Conv', [x, weight([2, x.dims[1] ?? 1, 1])]),
  ({ op }, x) => op('Trilu', [x]),
]

/** From `x`, `[N, width]` or `[N, 2, width]`, to `y`. It runs on one, two and three rows. */
export async function randomGraph(seed) {
  const random = seededRandom(seed)
  const pick = (items) => items[random(items.length)]
  const rowDims = pick([[2], [4], [2, 2], [2, 3]])
  const shape = ['N', ...rowDims.map((length, at) => pick([length, `L${at}`]))]
  const tensors = [{ name: 'x', dims: [2, ...rowDims] }]
  const [nodes, weights] = [[], {}]
  const constant = (weight) => {
    const name = `w${Object.keys(weights).length}`
    weights[name] = weight
    return name
  }
  const tools = {
    pick,
    op(operator, inputs, attributes) {
      const name = `t${nodes.length}`
      nodes.push([operator, inputs.map((it) => it.name ?? it), [name], attributes])
      return name
    },
    other: () => pick(tensors),
    axis: ({ dims }) => random(dims.length || 1) - pick([0, dims.length]),
    lengths: (count, more = []) =>
      Array.from({ length: count }, () => pick([1, 1, 2, 3, 4, ...more])),
    shuffled: (items) =>
      items.reduce((list, it) => list.toSpliced(random(list.length + 1), 0, it), []),
    int: (value) => constant(integers([], [value])),
    ints: (values) => constant(integers([values.length], values)),
    float: (value) => constant(floats([], [value])),
    weight: (dims) =>
      constant(
        floats(
          dims,
          Array.from({ length: dims.reduce((a, b) => a * b, 1) }, () => random(5) - 2),
        ),
      ),
    size: () =>
      tools.op('Gather', [tools.op('Shape', [pick(tensors)]), tools.ints([pick([0, 1, -1])])]),
    count: (axis = pick([0, 1])) =>
      tools.op('Range', [
        tools.int(0),
        tools.op('Gather', [tools.op('Shape', ['x']), tools.int(axis)]),
        tools.int(1),
      ]),
  }
  const encode = (last) =>
    encodeModel({
      inputs: [['x', 'float32', shape]],
      outputs: [['y', 'float32']],
      nodes: [...nodes, ['Identity', [last], ['y']]],
      weights,
    })
  for (const length = 2 + random(5); tensors.length < length; ) {
    const kept = nodes.length
    const name = pick(steps)(tools, tensors.at(-1))
    const inputs = [2, 1, 3].map((rows) => ({ dims: [rows, ...rowDims], data: [] }))
    const [y] = await runEach(encode(name), inputs).catch(() => [])
    if (y && y.data.length > 0 && y.data.length < 500) tensors.push({ name, dims: y.dims })
    else nodes.length = kept
  }
  return { onnx: encode(tensors.at(-1).name), shape, rowDims, nodes }
}

/** Rows of small numbers, or of ones that dwarf them. */
export function randomInput(random, rowDims) {
  const [dims, scale] = [[1 + random(2), ...rowDims], [1, 1, 1000][random(3)]]
  const data = Array.from({ length: dims.reduce((a, b) => a * b) }, () => (random(41) - 20) * scale)
  return { dims, data }
}

export async function runEach(onnx, inputs) {
  // The runtime's own rewrites are not under test, and some fail on such graphs.
  const options = { logSeverityLevel: 4, intraOpNumThreads: 1, graphOptimizationLevel: 'disabled' }
  const session = await InferenceSession.create(onnx, options)
  try {
    const outputs = []
    for (const { dims, data } of inputs) {
      const values = new Float32Array(dims.reduce((a, b) => a * b))
      values.set(data)
      outputs.push((await session.run({ x: new Tensor('float32', values, dims) })).y)
    }
    return outputs
  } finally {
    await session.release()
  }
}

/** Equal but for rounding. */
export function areClose(one, other) {
  const isClose = (a, b) => Object.is(a, b) || Math.abs(a - b) <= 1e-3 * (1 + Math.abs(a))
  return (
    one.length === other.length &&
    [...one].every((it, at) => isClose(Number(it), Number(other[at])))
  )
}
