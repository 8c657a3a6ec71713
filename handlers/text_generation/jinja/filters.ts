// Jinja's filters. Each takes the filtered value first.
import { entriesOf, getItem, getSlice, keyOf, like, missing, ownAttribute } from './access.js'
import { round, toFloat, toInt } from './numbers.js'
import { add, modulo, tests } from './operators.js'
import { escapeHtml, marginOf, str, toJson } from './printing.js'
import {
  between,
  capitalize,
  justify,
  replace,
  rightSplit,
  space,
  splitLines,
  strip,
} from './strings.js'
import {
  asIndex,
  asNumber,
  asText,
  type Callable,
  compare,
  Dict,
  fail,
  hashOf,
  isEqual,
  isTrue,
  iterate,
  Lazy,
  lengthOf,
  listOf,
  Markup,
  native,
  Sequence,
  table,
  textOf,
  tuple,
  Undefined,
  type Value,
  wrongType,
} from './values.js'

type Getter = (item: Value) => Value

export function lookUp(kind: 'filter' | 'test', name: string): Callable {
  return (
    (kind === 'test' ? tests : filters).get(name) ?? fail(`the ${kind} ${name} is not supported`)
  )
}

/** For a path such as `function.name`. */
function getter(path: Value, otherwise: Value = null): Getter {
  const keys = path === null ? [] : (textOf(path)?.split('.').map(keyOf) ?? [path])
  const step = (item: Value, key: Value): Value => {
    const found = getItem(item, key)
    return found instanceof Undefined && otherwise !== null ? otherwise : found
  }
  return (item) => keys.reduce(step, item)
}

function sortKey(get: Getter, isCaseSensitive: Value): Getter {
  if (isTrue(isCaseSensitive)) return get
  return (item) => textOf(get(item))?.toLowerCase() ?? get(item)
}

function sorted(items: readonly Value[], key: Getter, isReversed: Value = false): Value[] {
  const direction = isTrue(isReversed) ? -1 : 1
  return items.toSorted((one, other) => direction * compare(key(one), key(other)))
}

const lazy = (generate: () => Iterator<Value>): Lazy => new Lazy(generate())
const ofText = (body: (text: string) => string): Callable =>
  native('s', (s) => like(s, body(str(s))))
const orUndefined = (item: Value | undefined): Value =>
  item === undefined ? new Undefined('the sequence is empty') : item

const extreme = (isMax: boolean): Callable =>
  native('value case_sensitive attribute', (value, isCaseSensitive = false, path = null) =>
    orUndefined(sorted(listOf(value), sortKey(getter(path), isCaseSensitive), isMax)[0]),
  )

function selecting(keeps: boolean, hasPath: boolean): Callable {
  return ([value = null, ...args], keywords) =>
    lazy(function* () {
      if (!isTrue(value)) return
      const get = getter(hasPath ? (args.shift() ?? fail('the attribute is missing')) : null)
      const [name, ...rest] = args
      const test = name === undefined ? undefined : lookUp('test', asText(name))
      for (const item of iterate(value)) {
        if (isTrue(test ? test([get(item), ...rest], keywords) : get(item)) === keeps) yield item
      }
    })
}

const map: Callable = ([value = null, name, ...args], keywords) =>
  lazy(function* () {
    if (!isTrue(value)) return
    const change: Getter =
      name === undefined
        ? getter(keywords.get('attribute') ?? fail('map needs a filter'), keywords.get('default'))
        : (item) => lookUp('filter', asText(name))([item, ...args], keywords)
    for (const item of iterate(value)) yield change(item)
  })

const length = native('value', (value) => BigInt(lengthOf(value)))
const escapeFilter = native('s', (s) => new Markup(escapeHtml(s)))
const orDefault = native('value default_value boolean', (value, otherwise = '', boolean = false) =>
  value instanceof Undefined || (isTrue(boolean) && !isTrue(value)) ? otherwise : value,
)
const titleWord = new RegExp(`(?:(?!${space})[^-({[<])+`, 'gu')

const filters: ReadonlyMap<string, Callable> = table<Callable>({
  default: orDefault,
  d: orDefault,
  tojson: toJson,
  attr: native('obj name', (self, name) => {
    const found = ownAttribute(self, asText(name))
    return found === undefined ? missing(self, name) : found
  }),

  string: ofText((text) => text),
  upper: ofText((text) => text.toUpperCase()),
  lower: ofText((text) => text.toLowerCase()),
  capitalize: ofText(capitalize),
  title: native('s', (s) =>
    str(s).replace(
      titleWord,
      (word) => between(word, 0, 1).toUpperCase() + between(word, 1).toLowerCase(),
    ),
  ),
  trim: native('value chars', (s, chars = null) => like(s, strip(str(s), 'both', chars))),
  center: native('value width', (s, width = 80n) => like(s, justify(str(s), width, ' ', 'middle'))),
  replace: native('s old new count', (s, old, fresh, count = null) =>
    replace(str(s), str(old), str(fresh), count ?? -1n),
  ),
  format: ([s = null, ...args], keywords) =>
    modulo(like(s, str(s)), keywords.size > 0 ? new Dict(keywords) : tuple(args)),
  indent: native('s width first blank', (s, width = 4n, first = false, blank = false) => {
    const margin = marginOf(width)
    const lines = splitLines(`${asText(s)}\n`).map((line, at) =>
      (at === 0 ? isTrue(first) : line !== '' || isTrue(blank)) ? margin + line : line,
    )
    return like(s, lines.join('\n'))
  }),
  truncate: native(
    's length killwords end leeway',
    (s, max = 255n, cutsWords = false, end = '...', leeway = null) => {
      if (asIndex(max) < lengthOf(end)) fail('truncate has no room for its end')
      if (lengthOf(s) <= asIndex(max) + asIndex(leeway ?? 5n)) return s
      const head = between(asText(s), 0, asIndex(max) - lengthOf(end))
      return add(like(s, isTrue(cutsWords) ? head : (rightSplit(head, ' ', 1n)[0] ?? '')), end)
    },
  ),
  wordcount: native('s', (s) => BigInt(str(s).match(/[\p{L}\p{N}_]+/gu)?.length ?? 0)),
  safe: native('value', (value) => new Markup(str(value))),
  escape: escapeFilter,
  e: escapeFilter,
  forceescape: native('value', (value) => new Markup(escapeHtml(str(value)))),

  int: native(
    'value default base',
    (value, otherwise = 0n, base = 10n) => toInt(value, asIndex(base)) ?? otherwise,
  ),
  float: native('value default', (value, otherwise = 0) => toFloat(value) ?? otherwise),
  abs: native('x', (x) => {
    const number = asNumber(x)
    return number < 0 || Object.is(number, -0) ? -number : number
  }),
  round: native('value precision method', (value, places = 0n, method = 'common') => {
    if (method === 'common') return round(asNumber(value), asIndex(places))
    if (method !== 'ceil' && method !== 'floor') fail('round takes common, ceil or floor')
    const scale = Number(`1e${asIndex(places)}`)
    return (Math[method](Number(asNumber(value)) * scale) + 0) / scale
  }),

  length,
  count: length,
  list: native('value', listOf),
  first: native('seq', (seq) => {
    const [item] = iterate(seq)
    return orUndefined(item)
  }),
  last: native('seq', (seq) =>
    seq instanceof Lazy
      ? wrongType('last cannot take a', seq)
      : like(seq, orUndefined(listOf(seq).at(-1))),
  ),
  reverse: native('value', (value) => {
    if (textOf(value) !== undefined) return getSlice(value, [null, null, -1n])
    const items = listOf(value).reverse()
    return value instanceof Lazy ? items : new Lazy(items.values())
  }),
  join: native('value d attribute', (value, separator = '', path = null) =>
    listOf(value).map(getter(path)).map(str).join(str(separator)),
  ),
  sum: native('iterable attribute start', (value, path = null, start = 0n) =>
    listOf(value).map(getter(path)).reduce(add, start),
  ),
  min: extreme(false),
  max: extreme(true),
  sort: native(
    'value reverse case_sensitive attribute',
    (value, isReversed = false, isCaseSensitive = false, paths = null) => {
      const keys = (textOf(paths)?.split(',') ?? [paths]).map((path) =>
        sortKey(getter(path), isCaseSensitive),
      )
      return sorted(listOf(value), (item) => keys.map((key) => key(item)), isReversed)
    },
  ),
  dictsort: native(
    'value case_sensitive by reverse',
    (value, isCaseSensitive = false, by = 'key', isReversed = false) => {
      if (by !== 'key' && by !== 'value') fail('dictsort sorts by key or by value')
      const key = sortKey(getter(by === 'key' ? 0n : 1n), isCaseSensitive)
      return sorted(entriesOf(value).map(tuple), key, isReversed)
    },
  ),
  groupby: native(
    'value attribute default case_sensitive',
    (value, path, otherwise = null, isCaseSensitive = false) => {
      const get = getter(path, otherwise)
      const key = sortKey(get, isCaseSensitive)
      const groups: [Value, ...Value[]][] = []
      for (const item of sorted(listOf(value), key)) {
        const group = groups.at(-1)
        if (group && isEqual(key(group[0]), key(item))) group.push(item)
        else groups.push([item])
      }
      return groups.map(
        (group) => new Sequence('tuple', [get(group[0]), group], ['grouper', 'list']),
      )
    },
  ),
  unique: native('value case_sensitive attribute', (value, isCaseSensitive = false, path = null) =>
    lazy(function* () {
      const key = sortKey(getter(path), isCaseSensitive)
      const seen = new Set<string>()
      for (const item of iterate(value)) {
        if (seen.size < seen.add(hashOf(key(item))).size) yield item
      }
    }),
  ),
  items: native('value', (value) =>
    lazy(function* () {
      if (!(value instanceof Undefined)) yield* entriesOf(value).map(tuple)
    }),
  ),
  batch: native('value linecount fill_with', (value, count, fill = null) =>
    lazy(function* () {
      const size = asIndex(count) > 0 ? asIndex(count) : fail('a batch needs a size above zero')
      for (const items = listOf(value); items.length > 0; ) {
        const batch = items.splice(0, size)
        yield fill === null ? batch : [...batch, ...Array<Value>(size - batch.length).fill(fill)]
      }
    }),
  ),
  map,
  select: selecting(true, false),
  reject: selecting(false, false),
  selectattr: selecting(true, true),
  rejectattr: selecting(false, true),
})
