import { encodeModel, floats, integers } from '../../dist/src/artifacts/onnx/encode.js'

/** A model from `x` to `y`, both float32. */
export function xToY(nodes, { input = ['N', 4], output = input, weights } = {}) {
  return encodeModel({
    inputs: [['x', 'float32', input]],
    outputs: [['y', 'float32', output ?? undefined]],
    nodes,
    weights,
  })
}

/** y = scale * x + 1 */
export function affine({ scale = 2, shape = ['N', 4] } = {}) {
  return xToY(
    [
      ['Mul', ['x', 'scale'], ['scaled']],
      ['Add', ['scaled', 'one'], ['y']],
    ],
    { input: shape, weights: { scale: floats([], [scale]), one: floats([], [1]) } },
  )
}

/** One 3 x 3 convolution, from [N, 1, 4, 4] to [N, 1, 2, 2]. CUDA needs cuDNN for it. */
export function convolution() {
  return xToY([['Conv', ['x', 'w'], ['y']]], {
    input: ['N', 1, 4, 4],
    output: ['N', 1, 2, 2],
    weights: { w: floats([1, 1, 3, 3], [1, 2, 3, 4, 5, 6, 7, 8, 9]) },
  })
}

export function identity(type, shape = ['N', 'M']) {
  return encodeModel({
    inputs: [['x', type, shape]],
    outputs: [['y', type, shape]],
    nodes: [['Identity', ['x'], ['y']]],
  })
}

/** y = 10 * ids, by a table of 16. A larger id fails inside the runtime. */
export function lookup() {
  const tens = Array.from({ length: 16 }, (_, id) => id * 10)
  return encodeModel({
    inputs: [['ids', 'int64', ['N', 'L']]],
    outputs: [['y', 'float32', ['N', 'L']]],
    nodes: [['Gather', ['table', 'ids'], ['y']]],
    weights: { table: floats([16], tens) },
  })
}

/** Each value of `y` is the size of the run along `axis`, which shows how requests were joined. */
export function runSize(axis) {
  return xToY(
    [
      ['Shape', ['x'], ['shape']],
      ['Gather', ['shape', 'axis'], ['size']],
      ['Cast', ['size'], ['float'], { to: 1 }],
      ['Expand', ['float', 'shape'], ['y']],
    ],
    { input: ['N', 'L'], weights: { axis: integers([], [axis]) } },
  )
}

/** One native run of `turns` matrix products, each of a fraction of a millisecond. */
export function spin() {
  const square = [256, 256]
  const body = {
    inputs: [
      ['turn', 'int64', []],
      ['going', 'bool', []],
      ['before', 'float32', square],
    ],
    outputs: [
      ['stillGoing', 'bool', []],
      ['after', 'float32', square],
    ],
    nodes: [
      ['Identity', ['going'], ['stillGoing']],
      ['MatMul', ['before', 'before'], ['after']],
    ],
  }
  return encodeModel({
    inputs: [['turns', 'int64', []]],
    outputs: [['y', 'float32', []]],
    nodes: [
      ['Loop', ['turns', '', 'zeros'], ['last'], { body: { graph: body } }],
      ['ReduceSum', ['last'], ['y'], { keepdims: 0 }],
    ],
    weights: { zeros: floats(square, new Float32Array(256 * 256)) },
  })
}

/** A layer of 4 MB, by default: large enough to claim a share of the CPU budget. */
export function heavy(width = 1024) {
  const weights = new Float32Array(width * width).map((_, i) => (i % 7) / 1000)
  return xToY([['MatMul', ['x', 'w'], ['y']]], {
    input: ['N', width],
    weights: { w: floats([width, width], weights) },
  })
}

/** y = a / b. The least int64 over -1 crashes the runtime, on x64 with SIGFPE. */
export function division(operator = 'Div') {
  return encodeModel({
    inputs: [
      ['a', 'int64', ['N']],
      ['b', 'int64', ['N']],
    ],
    outputs: [['y', 'int64', ['N']]],
    nodes: [[operator, ['a', 'b'], ['y']]],
  })
}

export const fatalDivision = '{"inputs": {"a": [-9223372036854775808], "b": [-1]}}'

/** y = 0, 1, ... below `limit`, so that a request says how much memory its run takes. */
export function range() {
  return encodeModel({
    inputs: [['limit', 'int64', []]],
    outputs: [['y', 'int64', ['N']]],
    nodes: [['Range', ['zero', 'limit', 'one'], ['y']]],
    weights: { zero: integers([], [0]), one: integers([], [1]) },
  })
}

/** One node that takes as long as `size` says, in little memory. A run cannot be cancelled inside it. */
export function slowNode(kernel = 64) {
  return encodeModel({
    inputs: [['size', 'int64', [4]]],
    outputs: [['y', 'float32', []]],
    nodes: [
      ['Expand', ['zero', 'size'], ['image']],
      ['LpPool', ['image'], ['pooled'], { kernel_shape: [kernel, kernel], auto_pad: 'SAME_UPPER' }],
      ['ReduceSum', ['pooled'], ['y'], { keepdims: 0 }],
    ],
    weights: { zero: floats([1, 1, 1, 1], [0.5]) },
  })
}

export const slowNodeInput = (rows, columns = 64) => ({ inputs: { size: [1, 1, rows, columns] } })
