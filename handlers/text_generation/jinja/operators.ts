// Python's operators, and Jinja's tests.

import { like } from './access.js'
import { percentFormat } from './formatting.js'
import { escapeHtml, str } from './printing.js'
import { isLower, isUpper } from './strings.js'
import {
  asIndex,
  asText,
  type Callable,
  compare,
  Dict,
  fail,
  Instance,
  isEqual,
  isList,
  isTuple,
  itemsOf,
  iterate,
  Lazy,
  listOf,
  Markup,
  native,
  numberOf,
  table,
  textOf,
  tuple,
  typeOf,
  Undefined,
  type Value,
  wrongType,
} from './values.js'

export type Operator = (left: Value, right: Value) => Value

/** Jinja's sandbox has this limit for `range`. */
export const maxItems = 100_000

function arithmetic(
  sign: string,
  ofInts: (left: bigint, right: bigint) => Value,
  ofFloats: (left: number, right: number) => number,
): Operator {
  return (left, right) => {
    const [one, other] = [numberOf(left), numberOf(right)]
    if (one === undefined || other === undefined) wrongType(`${sign} cannot take`, left, right)
    if (/[/%]/.test(sign) && Number(other) === 0) fail('division by zero')
    if (typeof one === 'bigint' && typeof other === 'bigint') return ofInts(one, other)
    return ofFloats(Number(one), Number(other))
  }
}

/** A remainder has the sign of the divisor. */
const intModulo = (a: bigint, b: bigint): bigint => ((a % b) + b) % b
function floatModulo(a: number, b: number): number {
  if (a % b === 0) return b < 0 ? -0 : 0
  return a < 0 === b < 0 ? a % b : (a % b) + b
}

const sum = arithmetic(
  '+',
  (a, b) => a + b,
  (a, b) => a + b,
)
const product = arithmetic(
  '*',
  (a, b) => a * b,
  (a, b) => a * b,
)
const remainder = arithmetic('%', intModulo, floatModulo)

export function add(left: Value, right: Value): Value {
  if (typeof left === 'string' && typeof right === 'string') return left + right
  if (typeOf(left) === 'str' && typeOf(right) === 'str') {
    return new Markup(escapeHtml(left) + escapeHtml(right))
  }
  if (isList(left) && isList(right)) return [...left, ...right]
  return isTuple(left) && isTuple(right) ? tuple([...left.items, ...right.items]) : sum(left, right)
}

function multiply(left: Value, right: Value): Value {
  const [what, times] = numberOf(left) === undefined ? [left, right] : [right, left]
  if (!['str', 'list', 'tuple'].includes(typeOf(what))) return product(left, right)
  const count = Math.max(0, asIndex(times))
  if (count > maxItems) fail(`cannot repeat more than ${maxItems} times`)
  if (typeOf(what) === 'str') return like(what, asText(what).repeat(count))
  const items = Array.from({ length: count }, () => listOf(what)).flat()
  return isList(what) ? items : tuple(items)
}

export function modulo(left: Value, right: Value): Value {
  const pattern = textOf(left)
  if (pattern === undefined) return remainder(left, right)
  return like(left, percentFormat(pattern, right, left instanceof Markup))
}

/** From the loosest to the tightest. */
export const binaryLevels = [
  table<Operator>({
    '+': add,
    '-': arithmetic(
      '-',
      (a, b) => a - b,
      (a, b) => a - b,
    ),
  }),
  table<Operator>({ '~': (left, right) => str(left) + str(right) }),
  table<Operator>({
    '*': multiply,
    '%': modulo,
    '/': arithmetic(
      '/',
      (a, b) => Number(a) / Number(b),
      (a, b) => a / b,
    ),
    '//': arithmetic(
      '//',
      (a, b) => (a - intModulo(a, b)) / b,
      (a, b) => Math.round((a - floatModulo(a, b)) / b) || 0 * (a / b),
    ),
  }),
  table<Operator>({
    '**': arithmetic(
      '**',
      (a, b) => (b < 0 ? 1 / Number(a ** -b) : a ** b),
      (a, b) => a ** b,
    ),
  }),
]

function isIn(item: Value, whole: Value): boolean {
  if (whole instanceof Dict) return whole.get(item) !== undefined
  if (textOf(whole) !== undefined) return asText(whole).includes(asText(item))
  for (const candidate of iterate(whole)) if (isEqual(candidate, item)) return true
  return false
}

const relations = {
  '==': isEqual,
  '!=': (left, right) => !isEqual(left, right),
  '<': (left, right) => compare(left, right) < 0,
  '<=': (left, right) => compare(left, right) <= 0,
  '>': (left, right) => compare(left, right) > 0,
  '>=': (left, right) => compare(left, right) >= 0,
  in: isIn,
} satisfies Record<string, Operator>

export const comparisons = table<Operator>({
  ...relations,
  'not in': (item, whole) => !isIn(item, whole),
})

const pairTests: Record<string, Operator> = {
  ...relations,
  eq: isEqual,
  equalto: isEqual,
  ne: relations['!='],
  lt: relations['<'],
  lessthan: relations['<'],
  le: relations['<='],
  gt: relations['>'],
  greaterthan: relations['>'],
  ge: relations['>='],
  sameas: (value, other) => value === other,
  divisibleby: (value, other) => isEqual(modulo(value, other), 0n),
}

const singleTests: Record<string, (value: Value) => boolean> = {
  defined: (value) => !(value instanceof Undefined),
  undefined: (value) => value instanceof Undefined,
  none: (value) => value === null,
  true: (value) => value === true,
  false: (value) => value === false,
  boolean: (value) => typeof value === 'boolean',
  integer: (value) => typeof value === 'bigint',
  float: (value) => typeof value === 'number',
  number: (value) => numberOf(value) !== undefined,
  string: (value) => textOf(value) !== undefined,
  mapping: (value) => value instanceof Dict,
  sequence: (value) => itemsOf(value) !== undefined && !typeOf(value).startsWith('dict_'),
  iterable: (value) => itemsOf(value) !== undefined || value instanceof Lazy,
  callable: (value) =>
    typeof value === 'function' ||
    value instanceof Undefined ||
    (value instanceof Instance && value.hooks.call !== undefined),
  escaped: (value) => value instanceof Markup,
  odd: (value) => isEqual(modulo(value, 2n), 1n),
  even: (value) => isEqual(modulo(value, 2n), 0n),
  lower: (value) => isLower(str(value)),
  upper: (value) => isUpper(str(value)),
}

export const tests: ReadonlyMap<string, Callable> = new Map([
  ...Object.entries(singleTests).map(([name, it]) => [name, native('value', it)] as const),
  ...Object.entries(pairTests).map(([name, it]) => [name, native('value other', it)] as const),
])
