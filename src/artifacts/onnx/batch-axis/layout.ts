// Operators that make a tensor from a shape, or move its elements about.
import {
  add,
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
  quotient,
  subtract,
} from './dims.js'
import {
  acrossRows,
  axisIn,
  type Batch,
  broadcastAll,
  combine,
  dimAt,
  itemAt,
  itemsOf,
  type NodeCall,
  type Rule,
  range,
  requireNonBatchAxes,
  type Shaped,
  unknownArguments,
  withItems,
} from './values.js'

/** The batch of a tensor whose rows are all alike, or lie in order along one axis. */
function batchIn(shape: readonly Dim[]): Batch | undefined {
  const axis = shape.findIndex(hasBatch)
  if (axis < 0) return undefined
  if (hasBatch(quotient(product(shape.filter(hasBatch)), batchSize) ?? batchSize)) {
    throw new MixingError('makes a tensor with two batch axes')
  }
  return { axis, outer: one }
}

/** The elements keep their order, so rows stay apart if as much lies before the batch as did. */
function reshaped(x: Shaped, shape: readonly Dim[]): Shaped {
  const found = batchIn(shape)
  const rowStride = x.rowStride
  if (rowStride === 'first' && !isSame(x.shape.at(-1), shape.at(-1))) throw unknownArguments()
  if (!x.batch && !found) return { ...x, shape }
  if (!x.batch || !found) throw new MixingError('moves the rows of a batch into one another')
  const before = product([...x.shape.slice(0, x.batch.axis), x.batch.outer])
  const outer = quotient(before, product(shape.slice(0, found.axis)))
  if (!outer || !quotient(shape[found.axis] as Dim, product([outer, batchSize]))) {
    throw new MixingError('moves the rows of a batch into one another')
  }
  return { ...x, shape, batch: { axis: found.axis, outer } }
}

function reshape(call: NodeCall): Shaped {
  const x = call.take(0)
  const wanted = (call.sizes(1, 'shape') ?? []).map((dim, axis) =>
    numberOf(dim) === 0 && !call.int('allowzero', 0) ? dimAt(x, axis) : dim,
  )
  const rest = product(wanted.filter((dim) => numberOf(dim) !== -1))
  const total = product(x.shape)
  const inferred = quotient(total, rest)
  const shape = wanted.map((dim, axis) => {
    if (numberOf(dim) === -1) return inferred ?? call.unknownLength(axis)
    // One that may be 0 or -1 stands for another length.
    return isNonNegative(dim) || hasBatch(dim)
      ? dim
      : derived('length', dim, ...(x.batch ? [] : [call.unknown()]))
  })
  return reshaped(x, shape)
}

function squeeze(call: NodeCall): Shaped {
  const x = call.take(0)
  const given = call.numbers(1, 'axes')
  // With no axes it would drop the batch axis of a request that runs alone.
  if (!given?.length && x.shape.some((dim) => numberOf(dim) === undefined)) throw unknownArguments()
  const ones = [...x.shape.keys()].filter((axis) => isSame(x.shape[axis], one))
  const axes = requireNonBatchAxes(x, given?.length ? given : ones)
  const kept = [...x.shape.keys()].filter((axis) => !axes.includes(axis))
  return moved(x, kept)
}

function unsqueeze(call: NodeCall): Shaped {
  const x = call.take(0)
  const given = call.numbers(1, 'axes') ?? []
  const rank = x.shape.length + given.length
  const axes = given.map((axis) => axisIn(rank, axis))
  let next = 0
  const order = range(0, rank).map((axis) => (axes.includes(axis) ? -1 - axis : next++))
  return moved(x, order)
}

/** `order` names the axis of `x` that each new one is. A negative number is a new axis of length 1. */
function moved(x: Shaped, order: readonly number[]): Shaped {
  if (x.rowStride === 'first' && order.at(-1) !== x.shape.length - 1) throw unknownArguments()
  const axes = [...x.shape.keys()]
  const result = combine(order, [x, axes])
  const source = (position: readonly number[]) => axes.map((it) => position[order.indexOf(it)] ?? 0)
  const items = itemsOf(result.shape, (position) => itemAt(x, source(position)))
  return withItems({ ...x, ...result }, [x], items)
}

function expand(call: NodeCall): Shaped {
  const x = call.take(0)
  const shape = call.sizes(1) ?? []
  const found = batchIn(shape)
  const target = { shape, batch: found && { ...found, outer: x.batch?.outer ?? one } }
  const result = broadcastAll([x, target])
  if (x.rowStride === 'first' && !isSame(x.shape.at(-1), result.shape.at(-1)))
    throw unknownArguments()
  const items = itemsOf(result.shape, (position) => itemAt(x, position))
  return withItems({ ...x, ...result }, [x], items)
}

function tile(call: NodeCall): Shaped {
  const x = call.data(0)
  const repeats = call.sizes(1) ?? []
  const shape = x.shape.map((dim, axis) => product([dim, repeats[axis] ?? one]))
  const found = batchIn(shape)
  if (!x.batch) return { shape, batch: found }
  const outer = product([x.batch.outer, repeats[x.batch.axis] ?? one])
  return { shape, batch: { axis: x.batch.axis, outer } }
}

function concat(call: NodeCall, given = call.given): Shaped {
  const parts = given.map((index) => call.take(index))
  const [first = call.take(0), ...others] = parts
  const axis = axisIn(first.shape.length, call.int('axis', 0))
  for (const part of parts) requireNonBatchAxes(part, [axis])
  if (parts.some(({ batch }) => !batch !== !first.batch)) throw new MixingError(acrossRows)
  const across = broadcastAll(parts.map((it) => ({ ...it, shape: it.shape.with(axis, one) })))
  const shape = across.shape.with(axis, parts.map((it) => dimAt(it, axis)).reduce(add))

  const isRowNumber = typeof first.rowStride === 'object' && isSame(first.rowStride, one)
  const startsWithRow = isRowNumber && isSame(first.below, one) && isSame(first.shape.at(-1), one)
  const isIndex = startsWithRow && axis === shape.length - 1 && others.every((it) => !it.rowStride)
  if (isIndex) return { ...across, shape, rowStride: 'first' }
  if (across.batch) for (const index of given) call.data(index)
  const items = itemsOf(shape, (position) => {
    let at = position[axis] ?? 0
    for (const part of parts) {
      const length = dimAt(part, axis).factor
      if (at < length) return itemAt(part, position.with(axis, at)) ?? call.unknown(...position)
      at -= length
    }
    return undefined
  })
  return withItems({ ...across, shape }, parts, items)
}

function split(call: NodeCall): Shaped[] {
  const x = call.take(0)
  const [axis = 0] = requireNonBatchAxes(x.items ? x : call.data(0), [call.int('axis', 0)])
  const count = call.node.outputs.length
  const even = quotient(dimAt(x, axis), fixed(count))
  const lengths =
    call.sizes(1, 'split') ?? range(0, count).map((at) => even ?? call.unknownLength(at))
  if (lengths.some(hasBatch)) throw new MixingError(acrossRows)
  return lengths.map((length, part) => {
    const shape = x.shape.with(axis, length)
    const start = numberOf(lengths.slice(0, part).reduce(add, fixed(0))) ?? Number.NaN
    const items = itemsOf(shape, (at) => itemAt(x, at.with(axis, start + (at[axis] ?? 0))))
    return withItems({ shape, batch: x.batch }, [x], items)
  })
}

/** For an operator that changes the lengths of some axes, as `changed` says. */
function resized(x: Shaped, changed: readonly (readonly [axis: number, length: Dim])[]): Shaped {
  const shape = [...x.shape]
  for (const [axis, length] of changed) {
    if (hasBatch(length)) throw new MixingError(acrossRows)
    shape[requireNonBatchAxes(x, [axis])[0] ?? 0] = length
  }
  return { shape, batch: x.batch }
}

function pad(call: NodeCall): Shaped {
  const x = call.data(0)
  const pads = call.sizes(1, 'pads') ?? []
  const axes = call.numbers(3) ?? [...x.shape.keys()]
  const changed = axes.flatMap((axis, at) => {
    const [before, after] = [pads[at], pads[at + axes.length]]
    if (!before || !after) throw unknownArguments()
    if (before.factor === 0 && after.factor === 0) return []
    requireNonBatchAxes(x, [axis])
    return [[axis, [before, after].reduce(add, dimAt(x, axis))] as const]
  })
  return resized(x, changed)
}

function resize(call: NodeCall): Shaped {
  const x = call.data(0)
  const isOld = call.opset < 11 || call.node.operator === 'Upsample'
  const isCropped = call.text('coordinate_transformation_mode') === 'tf_crop_and_resize'
  if (isCropped || (call.text('keep_aspect_ratio_policy') ?? 'stretch') !== 'stretch')
    throw unknownArguments()
  const [sizes, scales] = [call.sizes(3), call.sizes(isOld ? 1 : 2, 'scales')]
  const changed = (call.ints('axes') ?? [...x.shape.keys()]).flatMap((axis, at) => {
    const [dim, size, scale = one] = [dimAt(x, axis), sizes?.[at], scales?.[at]]
    if (size ? isSame(size, dim) : isSame(scale, one)) return []
    const scaled = quotient(product([dim, scale]), one)
    return [[axis, size ?? scaled ?? call.unknownLength(at)] as const]
  })
  return resized(x, changed)
}

function sequence(call: NodeCall): Shaped {
  const [start = one, limit = one, step = one] = [0, 1, 2].map((index) => call.sizes(index)?.[0])
  const counts = start.factor === 0 && isSame(step, one) && !call.inputs[0]?.isFloat
  if (counts && isSame(limit, batchSize)) {
    return { shape: [limit], batch: { axis: 0, outer: one }, rowStride: one, below: one }
  }
  const unknown = derived('range', start, limit, step)
  const span = call.inputs[0]?.isFloat || !isSame(step, one) ? undefined : subtract(limit, start)
  if (span && isNonNegative(span)) {
    const items = itemsOf([span], ([at = 0]) => add(start, fixed(at)))
    return { shape: [span], items, below: isNonNegative(start) ? limit : undefined }
  }
  if ([start, limit, step].some((dim) => numberOf(dim) === undefined)) return { shape: [unknown] }
  return { shape: [fixed(Math.max(0, Math.ceil((limit.factor - start.factor) / step.factor)))] }
}

export const layoutRules: Readonly<Record<string, Rule>> = {
  Shape(call) {
    const { shape } = call.take(0)
    const items = shape.slice(call.int('start', 0), call.int('end', shape.length))
    return { shape: [fixed(items.length)], items }
  },
  Size: (call) => ({ shape: [], items: [product(call.take(0).shape)] }),
  ConstantOfShape(call) {
    const shape = call.sizes(0) ?? []
    const [{ values, isFloat } = { values: [0], isFloat: true }] =
      call.node.attributes.get('value')?.constants ?? []
    const items = itemsOf(shape, () => values?.map(fixed)[0])
    return { shape, batch: batchIn(shape), items, isFloat }
  },
  Range: sequence,
  Reshape: reshape,
  Flatten(call) {
    const x = call.take(0)
    const axis = call.int('axis', 1)
    return reshaped(x, [product(x.shape.slice(0, axis)), product(x.shape.slice(axis))])
  },
  Squeeze: squeeze,
  Unsqueeze: unsqueeze,
  Transpose(call) {
    const x = call.take(0)
    return moved(x, call.ints('perm') ?? [...x.shape.keys()].reverse())
  },
  Expand: expand,
  Tile: tile,
  Concat: concat,
  // Each tensor has a scale and a zero point after it, and the result's come first.
  'com.microsoft.QLinearConcat': (call) =>
    concat(
      call,
      call.given.filter((at) => at % 3 === 2),
    ),
  Split: split,
  Pad: pad,
  Resize: resize,
  Upsample: resize,
}
