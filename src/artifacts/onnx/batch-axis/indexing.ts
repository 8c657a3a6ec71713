// Operators that pick elements by position.
import {
  batchSize,
  type Dim,
  derived,
  fixed,
  hasBatch,
  isNonNegative,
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
  itemAt,
  itemsOf,
  type Label,
  type NodeCall,
  type Rule,
  range,
  requireNonBatchAxes,
  type Shaped,
  unknownArguments,
  withItems,
} from './values.js'

/** Exporters write "to the end" as the largest integer of 32 or 64 bits. */
const toTheEnd = 2 ** 31 - 1

function slice(call: NodeCall): Shaped {
  const x = call.inputs[0]?.items ? call.take(0) : { ...call.data(0), below: call.take(0).below }
  const [starts = [], ends = []] = [call.sizes(1, 'starts'), call.sizes(2, 'ends')]
  const axes = call.numbers(3, 'axes') ?? [...starts.keys()]
  const steps = call.numbers(4)
  const shape = [...x.shape]
  const walks = new Map<number, readonly [first: number, step: number]>()
  for (const [at, given] of axes.entries()) {
    const dim = dimAt(x, given)
    const [start = one, end = one, step = 1] = [starts[at], ends[at], steps?.[at]]
    const isFromStart = start.factor === 0 && step === 1
    if (isFromStart && (isSame(end, dim) || (numberOf(end) ?? 0) >= toTheEnd)) continue
    const [axis = 0] = requireNonBatchAxes(x, [given])
    const [length, from, to] = [dim, start, end].map(numberOf)
    if (length === undefined || from === undefined || to === undefined) {
      const isHead = isFromStart && isNonNegative(end)
      shape[axis] = isHead ? derived('min', end, dim) : derived('slice', dim, start, end, step)
      continue
    }
    const within = (bound: number, min: number): number =>
      Math.max(min, Math.min(bound < 0 ? bound + length : bound, step > 0 ? length : length - 1))
    const first = within(from, 0)
    shape[axis] = fixed(Math.max(0, Math.ceil((within(to, step > 0 ? 0 : -1) - first) / step)))
    walks.set(axis, [first, step])
  }
  const source = (at: number, axis: number): number => {
    const [first, step] = walks.get(axis) ?? [0, 1]
    return first + at * step
  }
  const items = itemsOf(shape, (position) => itemAt(x, position.map(source)))
  return withItems({ shape, batch: x.batch, below: x.below }, [x], items)
}

const labelled = (prefix: string, count: number): Label[] =>
  range(0, count).map((at) => `${prefix}${at}`)

/** Whether each row's indices lead only to that row's part of `axis`. */
function staysInRow(x: Shaped, axis: number, { rowStride, below }: Shaped): boolean {
  if (typeof rowStride !== 'object' || x.batch?.axis !== axis) return false
  const isWithin = isSame(below, one) || isSame(below, rowStride)
  const isAligned = isSame(dimAt(x, axis), product([batchSize, rowStride]))
  return isWithin && isAligned && isSame(x.batch.outer, one)
}

function gather(call: NodeCall): Shaped {
  const [x, indices] = [call.take(0), call.take(1)]
  const axis = axisIn(x.shape.length, call.int('axis', 0))
  const [own, picked] = [labelled('x', x.shape.length), labelled('i', indices.shape.length)]
  const kept = own.toSpliced(axis, 1, ...picked)
  if (x.rowStride) call.data(0)
  const isOwnRow = staysInRow(x, axis, indices)
  if (!isOwnRow) call.data(1)
  const table = isOwnRow ? { shape: x.shape.with(axis, one) } : x
  const result = combine(kept, [table, own], [indices, picked])
  const items = itemsOf(result.shape, (position) => {
    const index = numberOf(itemAt(indices, position.slice(axis, axis + picked.length)))
    if (index === undefined) return undefined
    const at = index < 0 ? index + dimAt(x, axis).factor : index
    return itemAt(x, position.toSpliced(axis, picked.length, at))
  })
  return withItems(result, [x], items)
}

/** Along the other axes, the indices may be shorter than the data, so both must have the batch. */
function alongAxis(call: NodeCall, others: readonly Shaped[]): Shaped {
  const x = call.data(0)
  const operands = [x, ...others]
  const axis = axisIn(x.shape.length, call.int('axis', 0))
  const [{ batch } = x] = others
  for (const operand of operands) requireNonBatchAxes(operand, [axis])
  const isAligned = (it: Shaped): boolean =>
    batch ? isSame(dimAt(it, batch.axis), dimAt(x, batch.axis)) && !!it.batch : !it.batch
  if (!operands.every(isAligned)) throw new MixingError(acrossRows)
  broadcastAll(operands)
  return x
}

function gatherNd(call: NodeCall): Shaped {
  const [x, indices] = [call.data(0), call.take(1)]
  const [shared, depth] = [call.int('batch_dims', 0), numberOf(indices.shape.at(-1))]
  if (depth === undefined) throw unknownArguments()
  const isOwnRow = indices.rowStride === 'first' && shared === 0 && x.batch?.axis === 0
  if (isOwnRow && !isSame(x.shape[0], batchSize)) throw new MixingError(acrossRows)
  if (!isOwnRow) call.data(1)
  const picked = labelled('i', indices.shape.length - 1)
  const rest = labelled('x', x.shape.length - shared - depth)
  const table = isOwnRow ? { shape: x.shape.with(0, one) } : x
  const own = [...picked.slice(0, shared), ...labelled('at', depth), ...rest]
  return combine([...picked, ...rest], [table, own], [indices, [...picked, 'index']])
}

/** PyTorch writes `x[..., :2] = y` so, with indices that start with each row's own number. */
function scatterNd(call: NodeCall): Shaped {
  const x = call.data(0)
  if (!x.batch) return x
  const [indices, updates] = [call.take(1), call.data(2)]
  const isByRow = ({ batch, shape }: Shaped): boolean =>
    batch?.axis === 0 && isSame(shape[0], batchSize)
  if (indices.rowStride !== 'first' || ![x, indices, updates].every(isByRow)) {
    throw new MixingError(acrossRows)
  }
  return x
}

function scatterElements(call: NodeCall): Shaped {
  return alongAxis(call, [call.data(1), call.data(2)])
}

function oneHot(call: NodeCall): Shaped {
  const x = call.data(0)
  const depth = call.sizes(1)?.[0] as Dim
  if (hasBatch(depth)) throw new MixingError(acrossRows)
  const own: Label[] = [...x.shape.keys()]
  const kept = own.toSpliced(axisIn(own.length + 1, call.int('axis', -1)), 0, 'class')
  return combine(kept, [x, own], [{ shape: [depth] }, ['class']])
}

/** Picks along the last axis. From a list, it gives one row of all that it picked. */
function extractFeatures(call: NodeCall): Shaped {
  const [x, indices] = [call.data(0), call.data(1)]
  const count = product(indices.shape)
  requireNonBatchAxes(x, [-1])
  if (!indices.batch) {
    return { ...x, shape: x.shape.length > 1 ? x.shape.with(-1, count) : [one, count] }
  }
  if (x.shape.length > 1 || indices.batch.axis > 0) throw new MixingError(acrossRows)
  return { shape: [one, count], batch: { ...indices.batch, axis: 1 } }
}

export const indexingRules: Readonly<Record<string, Rule>> = {
  Slice: slice,
  Gather: gather,
  GatherND: gatherNd,
  GatherElements(call) {
    const indices = call.data(1)
    alongAxis(call, [indices])
    return indices
  },
  Scatter: scatterElements,
  ScatterElements: scatterElements,
  ScatterND: scatterNd,
  OneHot: oneHot,
  'ai.onnx.ml.ArrayFeatureExtractor': extractFeatures,
  'com.microsoft.GatherBlockQuantized'(call) {
    const [indices, width] = [call.data(1), call.unknownLength()]
    if (call.int('gather_axis', 0) !== 0 || call.shapeOf(0).length !== 2) throw unknownArguments()
    return { ...indices, shape: [...indices.shape, width] }
  },
}
