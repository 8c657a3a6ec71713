// Operators that treat each element by itself. Exporters also compute shapes and indices with them.
import { elementTypes, isFloatType } from '../graph.js'
import {
  add,
  type Dim,
  derived,
  fixed,
  isNonNegative,
  isSame,
  numberOf,
  one,
  product,
  quotient,
  subtract,
} from './dims.js'
import {
  broadcastAll,
  isShared,
  itemAt,
  itemsOf,
  type NodeCall,
  type Rule,
  requireNonBatchAxes,
  type Shaped,
  withItems,
} from './values.js'

const plain =
  `Abs Acos Acosh Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor
  Celu Clip Cos Cosh Elu Erf Exp Gelu HardSigmoid HardSwish IsInf IsNaN LeakyRelu Log Mean Mish Pow
  PRelu Reciprocal RegexFullMatch Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt
  StringConcat Sum Swish Tan Tanh ThresholdedRelu Xor ai.onnx.ml.Binarizer ai.onnx.ml.CategoryMapper
  ai.onnx.ml.LabelEncoder com.microsoft.BiasGelu com.microsoft.FastGelu com.microsoft.Gelu
  com.microsoft.QuickGelu com.microsoft.QLinearAdd com.microsoft.QLinearMul
  com.microsoft.QLinearSigmoid com.microsoft.QLinearLeakyRelu com.microsoft.QLinearWhere`.split(
    /\s+/,
  )

function elementwise(call: NodeCall): Shaped {
  const isIndex = (at: number): boolean => call.inputs[at]?.rowStride !== undefined
  const result = broadcastAll(call.given.map((at) => (isIndex(at) ? call.take(at) : call.data(at))))
  return call.given.some(isIndex) ? { ...result, rowStride: 'lost' } : result
}

/** `exact` is for numbers. `symbolic` may know the result where there are names. */
function arithmetic(
  exact: (a: number, b: number, isFloat: boolean) => number,
  symbolic: (a: Dim, b: Dim, c: Dim) => Dim | undefined = () => undefined,
): (call: NodeCall) => Shaped {
  return (call) => {
    const operands = call.given.map((index) => call.take(index))
    const isWhere = call.node.operator === 'Where'
    if (operands.some(({ items }) => !items) || (operands.length > 2 && !isWhere)) {
      return elementwise(call)
    }
    const result = broadcastAll(operands)
    const items = itemsOf(result.shape, (position) => {
      const dims = operands.map((it) => itemAt(it, position) as Dim)
      const [a = one, b = one, c = one] = dims
      if (!isWhere && dims.every(({ names }) => names.length === 0)) {
        return fixed(exact(a.factor, b.factor, operands[0]?.isFloat === true))
      }
      const known = symbolic(a, b, c)
      const isWhole = known?.names.length === 0 || Number.isInteger(known?.factor)
      return isWhole ? known : derived(`?${call.node.operator}`, ...dims)
    })
    return withItems(result, operands, items)
  }
}

const negated = (dim: Dim): Dim => product([dim, fixed(-1)])
const test = (holds: (a: number, b: number) => unknown): Rule =>
  arithmetic((a, b) => (holds(a, b) ? 1 : 0))
/** A name that stands for a length is a whole number. */
const ifWhole = (dim: Dim): Dim | undefined => (isNonNegative(dim) ? dim : undefined)

const sum = arithmetic((a, b) => a + b, add)
const times = arithmetic(
  (a, b) => a * b,
  (a, b) => product([a, b]),
)

/** Row number times length, plus a position below that length, indexes a flattened tensor. */
const indexRules: Record<string, Rule> = {
  Mul(call) {
    const [rows, by] = rowIndexFirst(call)
    const [stride, ...more] = by?.items ?? []
    const isPlain = typeof rows?.rowStride === 'object' && isSame(rows.below, one)
    if (!rows?.rowStride || !isPlain || !by || !isShared(by) || !stride || more.length > 0) {
      return times(call)
    }
    const rowStride = product([rows.rowStride as Dim, stride])
    return { ...broadcastAll([rows, by]), rowStride, below: one }
  },
  Add(call) {
    const [rows, offset] = rowIndexFirst(call)
    const isPlain = typeof rows?.rowStride === 'object' && isSame(rows.below, one)
    if (!rows?.rowStride || !isPlain || !offset?.below || offset.rowStride) return shifted(call)
    // One that all rows share cannot pass the stride unseen: the last row's index would fail the run.
    const below = offset.batch ? offset.below : (rows.rowStride as Dim)
    return { ...broadcastAll([rows, offset]), rowStride: rows.rowStride, below }
  },
}

/** Positions stay positions when a length is added, such as that of a cache. */
function shifted(call: NodeCall): Shaped {
  const result = sum(call)
  const [a, b] = call.inputs.map((it) => (it?.rowStride ? undefined : it))
  const [positions, by] = a?.below ? [a, b] : [b, a]
  const [length, ...more] = by?.items ?? []
  const isShift = positions?.below && length && more.length === 0 && isNonNegative(length)
  return isShift ? { ...result, below: add(positions.below as Dim, length) } : result
}

function rowIndexFirst(call: NodeCall): (Shaped | undefined)[] {
  const operands = [call.take(0), call.take(1)]
  return operands[1]?.rowStride ? operands.reverse() : operands
}

function cast(call: NodeCall): Shaped {
  const x = call.take(0)
  const to = call.int('to', 0)
  const { int32, int64, float32, float64, bool } = elementTypes
  if (!x.isFloat && (to === int32 || to === int64)) return x
  if (!x.items || ![int32, int64, float32, float64, bool].includes(to)) return call.data(0)
  const items = x.items.map((item) => {
    const number = numberOf(item)
    if (isFloatType(to)) return item
    if (number !== undefined) return fixed(to === bool ? Number(number !== 0) : Math.trunc(number))
    return (to === bool ? undefined : ifWhole(item)) ?? derived('?Cast', item, to)
  })
  return { shape: x.shape, items, isFloat: isFloatType(to) }
}

/** A scale that is not a scalar lies along `axis`. */
function quantize(call: NodeCall): Shaped {
  const x = call.data(0)
  const isScalar = call.shapeOf(1).every((dim) => isSame(dim, one))
  if (!isScalar)
    requireNonBatchAxes(x, call.shapeOf(1).length > 1 ? [...x.shape.keys()] : [call.int('axis', 1)])
  return x
}

export const elementwiseRules: Readonly<Record<string, Rule>> = {
  ...Object.fromEntries(plain.map((operator) => [operator, elementwise])),
  ...indexRules,
  Identity: (call) => call.take(0),
  Cast: cast,
  CastLike(call) {
    call.take(1)
    return call.data(0)
  },
  // In training, its mask is drawn for the whole batch.
  Dropout: (call) => (call.numbers(2)?.[0] ? [] : call.data(0)),
  QuantizeLinear: quantize,
  DequantizeLinear: quantize,
  'com.microsoft.QuantizeLinear': quantize,
  'com.microsoft.DequantizeLinear': quantize,
  Sub: arithmetic((a, b) => a - b, subtract),
  Div: arithmetic((a, b, isFloat) => (isFloat ? a / b : Math.trunc(a / b)), quotient),
  Mod: (call) => arithmetic((a, b) => (call.int('fmod', 0) ? a % b : ((a % b) + b) % b))(call),
  Neg: arithmetic((a) => -a, negated),
  Floor: arithmetic(Math.floor, ifWhole),
  Ceil: arithmetic(Math.ceil, ifWhole),
  Min: (call) => arithmetic((a, b) => (call.given.length > 1 ? Math.min(a, b) : a))(call),
  Max: (call) => arithmetic((a, b) => (call.given.length > 1 ? Math.max(a, b) : a))(call),
  Equal: arithmetic(
    (a, b) => Number(a === b),
    (a, b) => {
      if (isSame(a, b)) return one
      const isUnder = (x: Dim, y: Dim): boolean => (numberOf(x) ?? 0) < 0 && isNonNegative(y)
      return isUnder(a, b) || isUnder(b, a) ? fixed(0) : undefined
    },
  ),
  Where: arithmetic(Number, (condition, a, b) => {
    if (numberOf(condition) === undefined) return isSame(a, b) ? a : undefined
    return condition.factor ? a : b
  }),
  Less: test((a, b) => a < b),
  LessOrEqual: test((a, b) => a <= b),
  Greater: test((a, b) => a > b),
  GreaterOrEqual: test((a, b) => a >= b),
  And: test((a, b) => a && b),
  Or: test((a, b) => a || b),
  Not: test((a) => !a),
}
