// Operators that compute along some axes: reductions, matrix products, and whole layers.
import {
  type Dim,
  derived,
  fixed,
  hasBatch,
  isSame,
  MixingError,
  numberOf,
  one,
  product,
} from './dims.js'
import {
  acrossRows,
  axisIn,
  broadcastAll,
  combine,
  dimAt,
  type Label,
  type NodeCall,
  type Rule,
  range,
  requireNonBatchAxes,
  type Shaped,
  unknownArguments,
} from './values.js'

function each(operators: string, rule: Rule): Record<string, Rule> {
  return Object.fromEntries(operators.split(/\s+/).map((operator) => [operator, rule]))
}

function reduced(call: NodeCall, given: readonly number[]): Shaped {
  const x = call.data(0)
  const axes = requireNonBatchAxes(x, given)
  const all = [...x.shape.keys()]
  const kept = all.flatMap((axis) =>
    axes.includes(axis) ? (call.int('keepdims', 1) ? [-1] : []) : [axis],
  )
  return combine(kept, [x, all])
}

function reduce(call: NodeCall): Shaped {
  const axes = call.numbers(1, 'axes') ?? []
  const isAll = axes.length === 0 && !call.int('noop_with_empty_axes', 0)
  const x = call.take(0)
  // Exporters count a shape's elements this way.
  const isCount = call.node.operator === 'ReduceProd' && x.shape.length === 1
  if (isCount && x.items && (isAll || axes.length > 0)) {
    const shape = call.int('keepdims', 1) ? [one] : []
    return { shape, items: [product(x.items)], isFloat: x.isFloat }
  }
  return reduced(call, isAll ? [...x.shape.keys()] : axes)
}

/** The first input's shape is kept. */
function along(
  axesOf: (call: NodeCall, rank: number) => readonly number[],
): (call: NodeCall) => Shaped {
  return (call) => {
    const x = call.data(0)
    requireNonBatchAxes(x, axesOf(call, x.shape.length))
    return x
  }
}

const from = (axis: number, rank: number): number[] => range(axisIn(rank, axis), rank)

function layerNorm(call: NodeCall): Shaped {
  along((_, rank) => from(call.int('axis', -1), rank))(call)
  return broadcastAll(call.given.map((index) => call.data(index)))
}

function matMul(a: Shaped, b: Shaped): Shaped {
  const leading = ({ shape }: Shaped): Label[] => range(Math.min(2 - shape.length, 0), 0)
  const [rows, columns] = [a.shape.length > 1 ? ['m'] : [], b.shape.length > 1 ? ['n'] : []]
  const kept = [...leading(a.shape.length > b.shape.length ? a : b), ...rows, ...columns]
  return combine(kept, [a, [...leading(a), ...rows, 'k']], [b, [...leading(b), 'k', ...columns]])
}

function operand(call: NodeCall, index: number, flag: string): Shaped {
  const x = call.data(index)
  const axes = [...x.shape.keys()]
  const isTransposed = call.int(flag, 0) !== 0 && axes.length > 1
  const kept = isTransposed ? [...axes.slice(0, -2), ...axes.slice(-2).reverse()] : axes
  return combine(kept, [x, axes])
}

function gemm(second: number, bias: number): Rule {
  return (call) => {
    if (call.int('transBatchA', 0) || call.int('transBatchB', 0)) throw unknownArguments()
    const result = matMul(operand(call, 0, 'transA'), operand(call, second, 'transB'))
    return call.inputs[bias] ? broadcastAll([result, call.data(bias)]) : result
  }
}

/** A scale for each row of the first factor would belong to a place in the batch. */
function quantizedMatMul(second: number, ...ofFirst: readonly number[]): Rule {
  return (call) => {
    const isScalar = (at: number): boolean =>
      !call.inputs[at] || isSame(product(call.shapeOf(at)), one)
    const b = call.data(second)
    if (!ofFirst.every(isScalar) || b.batch?.axis === b.shape.length - 1) throw unknownArguments()
    return matMul(call.data(0), b)
  }
}

function einsum(call: NodeCall): Shaped {
  const [left = '', right] = (call.text('equation') ?? '').replaceAll(' ', '').split('->')
  const labelsOf = (term: string, rank: number): Label[] => {
    const [before = '', after] = term.split('...')
    const spread = after === undefined ? 0 : rank - before.length - after.length
    return [...before, ...range(-spread, 0), ...(after ?? '')]
  }
  const operands = left.split(',').map((term, index) => {
    const x = call.data(index)
    return [x, labelsOf(term, x.shape.length)] as const
  })
  const all = operands.flatMap(([, labels]) => labels)
  const spread = new Set(all.filter((label) => typeof label === 'number')).size
  const single = all.filter(
    (it) => typeof it === 'string' && all.indexOf(it) === all.lastIndexOf(it),
  )
  const kept = right ?? `...${single.sort().join('')}`
  return combine(labelsOf(kept, spread + kept.replace('...', '').length), ...operands)
}

/**
 * For a layer that takes each entry of the first axis by itself. `inputs` are those that have the
 * batch there too. `shapesOf` gives each output's other axes.
 */
function perSample(
  shapesOf: (call: NodeCall, x: Shaped) => readonly (readonly Dim[] | undefined)[],
  inputs: readonly number[] = [],
): Rule {
  return (call) => {
    const x = call.data(0)
    if (x.shape.length < 2 || (x.batch?.axis ?? 0) !== 0) throw new MixingError(acrossRows)
    for (const other of inputs.filter((at) => call.inputs[at]).map((at) => call.data(at))) {
      const [a, b] = [x, other].map((it) => ({ shape: it.shape.slice(0, 1), batch: it.batch }))
      if ((other.batch?.axis ?? 0) !== 0 || (other.batch && !x.batch))
        throw new MixingError(acrossRows)
      // Attention reads a mask of twice the batch's length as all the ends, then all the starts.
      if (other.batch && !isSame(other.shape[0], x.shape[0])) throw new MixingError(acrossRows)
      broadcastAll([a, b] as Shaped[])
    }
    return shapesOf(call, x).map(
      (rest) => rest && { shape: [dimAt(x, 0), ...rest], batch: x.batch },
    )
  }
}

const sameShape = perSample((_, x) => [x.shape.slice(1)])
const unknownLengths = (call: NodeCall, count: number, output = 0): Dim[] =>
  range(0, count).map((at) => call.unknownLength(output, at))

/** The lengths after a convolution or a pooling. */
function windowed(call: NodeCall, x: Shaped, kernel: readonly (number | undefined)[]): Dim[] {
  const padding = call.text('auto_pad') ?? 'NOTSET'
  return x.shape.slice(2).map((dim, at, { length: count }) => {
    const [stride = 1, dilation = 1] = [call.ints('strides')?.[at], call.ints('dilations')?.[at]]
    const pads = (call.ints('pads')?.[at] ?? 0) + (call.ints('pads')?.[at + count] ?? 0)
    const lost = ((kernel[at] ?? Number.NaN) - 1) * dilation - pads
    const length = numberOf(dim)
    if (Number.isNaN(lost)) return call.unknownLength(at)
    if (padding.startsWith('SAME')) {
      return length ? fixed(Math.ceil(length / stride)) : derived('same', dim, stride)
    }
    if (lost === 0 && stride === 1) return dim
    const round = call.int('ceil_mode', 0) ? Math.ceil : Math.floor
    if (length === undefined) return derived(round.name, dim, lost, stride)
    const steps = round((length - lost - 1) / stride)
    // A last window that would start in the padding is dropped.
    const isLastOut = steps * stride >= length + (call.ints('pads')?.[at] ?? 0)
    return fixed(steps + (isLastOut && round === Math.ceil ? 0 : 1))
  })
}

function convolution(weights: number): Rule {
  return perSample((call, x) => {
    const [channels = one, , ...kernel] = call.shapeOf(weights)
    return [[channels, ...windowed(call, x, kernel.map(numberOf))]]
  })
}

function recurrent(call: NodeCall): Shaped[] {
  if (call.int('layout', 0) !== 0) throw unknownArguments()
  const state = ['direction', 'batch', 'state']
  const labels = { 0: ['step', 'batch', 'input'], 4: ['batch'], 5: state, 6: state }
  const size = fixed(call.int('hidden_size', 0))
  const sizes = { shape: [dimAt({ shape: call.shapeOf(1) }, 0), one, size] }
  const operands = Object.entries(labels)
    .filter(([index]) => call.inputs[Number(index)])
    .map(([index, names]) => [call.data(Number(index)), names] as const)
  const last = combine(state, ...operands, [sizes, state])
  if (last.batch && last.batch.axis !== 1) throw new MixingError(acrossRows)
  return [combine(['step', ...state], ...operands, [sizes, state]), last, last]
}

/** Attention's first output has its input's axes. The next two are the caches. */
function attention(inputs: readonly number[], hasCaches: boolean): Rule {
  return perSample((call, { shape }) => {
    const caches = [1, 2].map((output) => unknownLengths(call, 3, output))
    const rest = shape.length > 4 ? shape.slice(1, 2) : shape.slice(1, -1)
    return [[...rest, call.unknownLength()], ...(hasCaches ? caches : [])]
  }, inputs)
}

const prefixed = (prefix: string) => (names: string) => names.replace(/\S+/g, `${prefix}$&`)
const contrib = prefixed('com.microsoft.')
const classical = prefixed('ai.onnx.ml.')
const blocked = prefixed('com.microsoft.nchwc.')

export const layerRules: Readonly<Record<string, Rule>> = {
  ...each(prefixed('Reduce')('L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare'), reduce),
  ...each('ArgMax ArgMin', (call) => {
    const axis = call.int('axis', 0)
    return { ...reduced(call, [axis]), below: dimAt(call.data(0), axis) }
  }),
  ...each(
    'Softmax LogSoftmax Hardmax',
    along((call, rank) =>
      call.opset < 13 ? from(call.int('axis', 1), rank) : [call.int('axis', -1)],
    ),
  ),
  ...each('LayerNormalization RMSNormalization SimplifiedLayerNormalization', layerNorm),
  ...each(contrib('SkipLayerNormalization SkipSimplifiedLayerNormalization'), (call) => {
    const result = layerNorm(call)
    return [result, undefined, undefined, result]
  }),
  LpNormalization: along((call) => [call.int('axis', -1)]),
  MeanVarianceNormalization: along((call) => call.ints('axes') ?? [0, 2, 3]),
  CumSum: along((call) => call.numbers(1) ?? []),
  Trilu: along(() => [-2, -1]),
  TopK(call) {
    const x = call.data(0)
    const [axis = 0] = requireNonBatchAxes(x, [call.int('axis', -1)])
    const [count = one] = call.sizes(1, 'k') ?? []
    if (hasBatch(count)) throw new MixingError('computes with the size of the batch')
    const best = { ...x, shape: x.shape.with(axis, count) }
    return [best, { ...best, below: dimAt(x, axis) }]
  },

  ...each(`MatMul Gemm ${contrib('FusedMatMul FusedGemm')}`, gemm(1, 2)),
  MatMulInteger: quantizedMatMul(1, 2),
  'com.microsoft.MatMulIntegerToFloat': quantizedMatMul(1, 2, 4),
  QLinearMatMul: quantizedMatMul(3, 1, 2, 6, 7),
  'com.microsoft.QGemm': gemm(3, 6),
  ...each(contrib('MatMulNBits MatMulBnb4'), (call) =>
    matMul(call.data(0), { shape: [fixed(call.int('K', 0)), fixed(call.int('N', 0))] }),
  ),
  Einsum: einsum,
  ...each('LSTM GRU RNN', recurrent),

  ...each(`Conv ConvInteger ${contrib('FusedConv')}`, convolution(1)),
  'com.microsoft.QLinearSoftmax': along((call, rank) => from(call.int('axis', -1), rank)),
  QLinearConv: convolution(3),
  // MaxPool's second output counts from the start of the batch, and so is left out.
  ...each(
    `MaxPool AveragePool LpPool ${contrib('QLinearAveragePool')}`,
    perSample((call, x) => {
      if (call.int('channels_last', 0)) return [unknownLengths(call, x.shape.length - 1)]
      return [[dimAt(x, 1), ...windowed(call, x, call.ints('kernel_shape') ?? [])]]
    }),
  ),
  ...each(
    `GlobalAveragePool GlobalMaxPool GlobalLpPool ${contrib('QLinearGlobalAveragePool')}`,
    perSample((call, { shape }) => {
      const channels = call.int('channels_last', 0) ? shape.length - 2 : 0
      return [shape.slice(1).map((dim, at) => (at === channels ? dim : one))]
    }),
  ),
  ConvTranspose: perSample((call, { shape }) => {
    const channels = product([dimAt({ shape: call.shapeOf(1) }, 1), fixed(call.int('group', 1))])
    return [[channels, ...unknownLengths(call, shape.length - 2)]]
  }),
  ...each(
    'DepthToSpace SpaceToDepth GridSample',
    perSample((call, { shape }) => [unknownLengths(call, shape.length - 1)], [1]),
  ),
  // What the runtime's optimizer saves on x64. Their channels are padded to whole blocks.
  ...each(
    blocked('Conv MaxPool AveragePool GlobalMaxPool GlobalAveragePool Upsample ReorderInput'),
    perSample(
      (call) => {
        const isGlobal = call.node.operator.includes('Global')
        return [isGlobal ? [call.unknownLength(), one, one] : unknownLengths(call, 3)]
      },
      [3],
    ),
  ),
  'com.microsoft.nchwc.ReorderOutput': perSample((call, { shape }) => {
    const [channels, sides] = [fixed(call.int('channels', 0)), shape.slice(2)]
    return [call.int('channels_last', 0) ? [...sides, channels] : [channels, ...sides]]
  }),
  ...each(`InstanceNormalization GroupNormalization LRN ${contrib('GroupNorm')}`, sameShape),
  BatchNormalization(call) {
    // In training, it takes its mean from the batch.
    const isTraining =
      call.int('training_mode', 0) !== 0 || call.node.outputs.slice(1).some(Boolean)
    if (isTraining) throw new MixingError(acrossRows)
    return sameShape(call)
  },

  Attention(call) {
    // Its mask is broadcast from the last axis.
    const mask = call.inputs[3]
    if (mask && (mask.batch || mask.shape?.length === 4)) {
      return mask.shape?.length === 4 ? attention(range(1, 7), true)(call) : []
    }
    return attention([1, 2, 4, 5, 6], true)(call)
  },
  'com.microsoft.Attention': attention([3, 5], false),
  'com.microsoft.MultiHeadAttention': attention([1, 2, 4, 5, 6, 7], true),
  'com.microsoft.GroupQueryAttention': attention([1, 2, 3, 4, 5, 9, 10], true),
  'com.microsoft.EmbedLayerNormalization': perSample(
    (call, x) => {
      const embedded = [dimAt(x, 1), dimAt({ shape: call.shapeOf(2) }, 1)]
      return [embedded, [], embedded]
    },
    [1, 7, 8],
  ),
  'com.microsoft.RotaryEmbedding': perSample((_, x) => [x.shape.slice(1)], [1]),
  RotaryEmbedding: (call) =>
    perSample((_, x) => [x.shape.slice(1)], call.inputs[3] ? [3] : [1, 2])(call),

  ...each(classical('Scaler Imputer Normalizer'), sameShape),
  ...each(
    classical('LinearClassifier SVMClassifier TreeEnsembleClassifier'),
    perSample((call) => [[], [call.unknownLength()]]),
  ),
  ...each(
    `TfIdfVectorizer ${classical('LinearRegressor SVMRegressor TreeEnsemble TreeEnsembleRegressor')}`,
    perSample((call) => {
      const targets = call.int('n_targets', call.int('targets', 0))
      return [[targets > 0 ? fixed(targets) : call.unknownLength()]]
    }),
  ),
  'ai.onnx.ml.FeatureVectorizer': (call) =>
    perSample(() => [[call.unknownLength()]], call.given)(call),
  'ai.onnx.ml.OneHotEncoder'(call) {
    const { shape, batch } = call.data(0)
    const { length } =
      call.node.attributes.get('cats_int64s') ?? call.node.attributes.get('cats_strings') ?? {}
    return { shape: [...shape, length ? fixed(length) : call.unknownLength()], batch }
  },
  'ai.onnx.ml.ZipMap': sameShape,
}
