// `value.name`, `value[key]` and `value[a:b]`, as in Jinja's immutable sandbox.
import { braceFormat } from './formatting.js'
import { escapeHtml, repr } from './printing.js'
import { stringMethods } from './strings.js'
import {
  asIndex,
  asText,
  type Callable,
  Dict,
  fail,
  Instance,
  isEqual,
  isList,
  isTuple,
  itemsOf,
  listOf,
  Markup,
  native,
  numberOf,
  Sequence,
  table,
  textOf,
  tuple,
  typeOf,
  Undefined,
  type Value,
  wrongType,
} from './values.js'

/** Python's values have these, and ours do not. */
export const unsupportedMethods = new Set(
  `as_integer_ratio bit_count bit_length casefold conjugate encode expandtabs format_map from_bytes
  fromhex fromkeys hex is_integer isdisjoint isidentifier isnumeric isprintable istitle maketrans
  striptags swapcase to_bytes translate unescape`.split(/\s+/),
)

export const entriesOf = (value: Value): (readonly [Value, Value])[] =>
  value instanceof Dict ? value.entries : wrongType('expected a dict, not', value)

const view = (type: Sequence['type'], pick: (entry: readonly [Value, Value]) => Value): Callable =>
  native('self', (self) => new Sequence(type, entriesOf(self).map(pick)))

const dictMethods = table<Callable>({
  get: native('self key default', (self, key, otherwise = null) => {
    const found = (self as Dict).get(key)
    return found === undefined ? otherwise : found
  }),
  keys: view('dict_keys', ([key]) => key),
  values: view('dict_values', ([, value]) => value),
  items: view('dict_items', tuple),
  copy: native('self', (self) => self),
})

const listMethods = table<Callable>({
  count: native('self value', (self, value) =>
    BigInt(listOf(self).filter((item) => isEqual(item, value)).length),
  ),
  index: native('self value', (self, value) => {
    const at = listOf(self).findIndex((item) => isEqual(item, value))
    return at < 0 ? fail(`${repr(value)} is not in the list`) : BigInt(at)
  }),
  copy: native('self', (self) => self),
})

/** The sandbox hides these methods, and with them any key of the same name. */
const changesDict = ['clear', 'pop', 'popitem', 'setdefault', 'update']

/** What is made from markup is markup. */
export function like(source: Value, result: Value): Value {
  if (!(source instanceof Markup)) return result
  if (typeof result === 'string') return new Markup(result)
  if (isTuple(result)) return tuple(result.items.map((it) => like(source, it)))
  return isList(result) ? result.map((it) => like(source, it)) : result
}

function textMethod(self: Value, name: string): Callable | undefined {
  if (name === 'format' && typeof self === 'string') {
    return (args, keywords) => braceFormat(self, args, keywords, follow)
  }
  const method = stringMethods.get(name)
  if (unsupportedMethods.has(name)) fail(`the method ${name} is not supported`)
  if (method === undefined) return undefined
  const escaped = (arg: Value, at: number): Value => {
    if (!(self instanceof Markup)) return arg
    if (name === 'join') return listOf(arg).map(escapeHtml)
    return name === 'replace' && at === 1 ? escapeHtml(arg) : arg
  }
  return (args, keywords) => like(self, method([self, ...args.map(escaped)], keywords))
}

function follow(value: Value, step: string): Value {
  if (step.startsWith('.')) return getAttribute(value, step.slice(1))
  return getItem(value, keyOf(step.slice(1, -1)))
}

export const keyOf = (text: string): Value => (/^\d+$/.test(text) ? BigInt(text) : text)

export function ownAttribute(self: Value, name: string): Value | undefined {
  if (self instanceof Instance) return self.get(name)
  if (numberOf(self) !== undefined && /^(real|imag|numerator|denominator)$/.test(name)) {
    fail(`the attribute ${name} is not supported`)
  }
  if (textOf(self) !== undefined) return textMethod(self, name)
  if (self instanceof Dict && changesDict.includes(name)) return missing(self, name)
  if (self instanceof Sequence && self.names.includes(name)) {
    return self.items[self.names.indexOf(name)]
  }
  const isListed = isList(self) || isTuple(self)
  const method = self instanceof Dict ? dictMethods.get(name) : isListed && listMethods.get(name)
  return method ? (args, keywords) => method([self, ...args], keywords) : undefined
}

/** Undefined unless `value` is read by position. */
function positionsOf(value: Value): ArrayLike<Value> | undefined {
  if (value instanceof Undefined) fail(value.reason)
  return typeOf(value).startsWith('dict') ? undefined : itemsOf(value)
}

function ownItem(self: Value, key: Value): Value | undefined {
  if (self instanceof Dict) return isList(key) || key instanceof Dict ? undefined : self.get(key)
  const [items, at] = [positionsOf(self), numberOf(key)]
  if (items === undefined || typeof at !== 'bigint') return undefined
  const item = items[Number(at) + (at < 0 ? items.length : 0)]
  return item === undefined ? undefined : like(self, item)
}

export function missing(self: Value, key: Value): Undefined {
  return new Undefined(`this ${typeOf(self)} has no ${textOf(key) ?? numberOf(key) ?? 'such item'}`)
}

export function getAttribute(self: Value, name: string): Value {
  const own = ownAttribute(self, name)
  return own === undefined ? getItem(self, name) : own
}

export function getItem(self: Value, key: Value): Value {
  const item = ownItem(self, key)
  const found = item === undefined && typeof key === 'string' ? ownAttribute(self, key) : item
  return found === undefined ? missing(self, key) : found
}

export function getSlice(self: Value, [start = null, stop = null, by = null]: Value[]): Value {
  const items = positionsOf(self) ?? wrongType('cannot slice', self)
  const step = asIndex(by ?? 1n) || fail('the step of a slice is zero')
  const [low, high] = step > 0 ? [0, items.length] : [-1, items.length - 1]
  const place = (given: Value, fallback: number): number => {
    if (given === null) return fallback
    const at = asIndex(given)
    return Math.min(high, Math.max(low, at < 0 ? at + items.length : at))
  }
  const end = place(stop, step > 0 ? high : low)
  const picked: Value[] = []
  for (let at = place(start, step > 0 ? low : high); (end - at) * step > 0; at += step) {
    picked.push(items[at] ?? null)
  }
  if (self instanceof Sequence) return new Sequence(self.type, picked)
  return isList(self) ? picked : like(self, picked.map(asText).join(''))
}
