// Python's values, and what every one of them can be asked.

/** A bigint is Python's int, and a number its float. */
export type Value =
  | null
  | boolean
  | bigint
  | number
  | string
  | readonly Value[]
  | Sequence
  | Dict
  | Markup
  | Undefined
  | Lazy
  | Instance
  | Callable

export type Keywords = ReadonlyMap<string, Value>
export type Callable = (args: readonly Value[], keywords: Keywords) => Value

export class Undefined {
  constructor(readonly reason: string) {}
}

/** What `safe` and `escape` give. It escapes any text that is added to it. */
export class Markup {
  constructor(readonly text: string) {}
}

/** A tuple, a range, or a view of a dict. */
export class Sequence {
  constructor(
    readonly type: 'tuple' | 'range' | 'dict_keys' | 'dict_values' | 'dict_items',
    readonly items: readonly Value[],
    /** Those of a named tuple. */
    readonly names: readonly string[] = [],
  ) {}
}

/** A generator, as `map` and `select` give: always true, with no length, and read only once. */
export class Lazy {
  constructor(readonly iterator: Iterator<Value>) {}
}

/** An object that has only attributes, such as `loop` or a namespace. */
export class Instance {
  constructor(
    readonly type: string,
    readonly get: (name: string) => Value | undefined,
    readonly hooks: { set?(name: string, value: Value): void; call?: Callable } = {},
  ) {}
}

export class Dict {
  readonly #entries = new Map<string, readonly [Value, Value]>()

  constructor(entries: Iterable<readonly [Value, Value]>) {
    for (const [key, value] of entries) {
      const hash = hashOf(key)
      this.#entries.set(hash, [this.#entries.get(hash)?.[0] ?? key, value])
    }
  }

  get(key: Value): Value | undefined {
    return this.#entries.get(hashOf(key))?.[1]
  }

  get entries(): (readonly [Value, Value])[] {
    return [...this.#entries.values()]
  }
}

export const tuple = (items: readonly Value[]): Sequence => new Sequence('tuple', items)
export const isList = (value: Value): value is readonly Value[] => Array.isArray(value)
export const isTuple = (value: Value): value is Sequence & { type: 'tuple' } =>
  value instanceof Sequence && value.type === 'tuple'

export function fail(message: string): never {
  throw new Error(message)
}

/** An undefined value's own reason says more than `message` would. */
export function wrongType(message: string, ...values: Value[]): never {
  const missing = values.find((value) => value instanceof Undefined)
  return fail(missing?.reason ?? `${message} ${values.map(typeOf).join(' and ')}`)
}

export function typeOf(value: Value): string {
  if (value === null) return 'None'
  if (isList(value)) return 'list'
  if (value instanceof Sequence || value instanceof Instance) return value.type
  if (value instanceof Dict) return 'dict'
  if (value instanceof Lazy) return 'generator'
  if (textOf(value) !== undefined) return 'str'
  const names: Record<string, string> = { boolean: 'bool', bigint: 'int', number: 'float' }
  return value instanceof Undefined ? 'undefined' : (names[typeof value] ?? 'function')
}

export function fromJson(json: unknown): Value {
  if (Array.isArray(json)) return json.map(fromJson)
  if (typeof json === 'number') return Number.isSafeInteger(json) ? BigInt(json) : json
  if (typeof json !== 'object' || json === null) return (json ?? null) as Value
  return new Dict(Object.entries(json).map(([key, value]) => [key, fromJson(value)]))
}

export function textOf(value: Value): string | undefined {
  if (value instanceof Markup) return value.text
  return typeof value === 'string' ? value : undefined
}

export function numberOf(value: Value): bigint | number | undefined {
  if (typeof value === 'boolean') return BigInt(value)
  return typeof value === 'bigint' || typeof value === 'number' ? value : undefined
}

export const asText = (value: Value): string =>
  textOf(value) ?? wrongType('expected a str, not', value)

export const asNumber = (value: Value): bigint | number =>
  numberOf(value) ?? wrongType('expected a number, not', value)

export function asIndex(value: Value): number {
  const number = numberOf(value)
  return typeof number === 'bigint' ? Number(number) : wrongType('expected an int, not', value)
}

/** Python counts code points. Most texts need no copy for that. */
export function pointsOf(text: string): string | string[] {
  return /[\ud800-\udfff]/.test(text) ? [...text] : text
}

/** Undefined for a value with no length. */
export function itemsOf(value: Value): (ArrayLike<Value> & Iterable<Value>) | undefined {
  if (isList(value)) return value
  if (value instanceof Sequence) return value.items
  if (value instanceof Dict) return value.entries.map(([key]) => key)
  if (value instanceof Undefined) return []
  const text = textOf(value)
  return text === undefined ? undefined : pointsOf(text)
}

export function iterate(value: Value): Iterable<Value> {
  // Without `return`, so that a loop which ends early leaves the rest to be read.
  if (value instanceof Lazy) {
    return { [Symbol.iterator]: () => ({ next: () => value.iterator.next() }) }
  }
  return itemsOf(value) ?? wrongType('cannot loop over', value)
}

export const listOf = (value: Value): Value[] => [...iterate(value)]

export const lengthOf = (value: Value): number =>
  (itemsOf(value) ?? wrongType('there is no length of', value)).length

export function isTrue(value: Value): boolean {
  if (typeof value === 'number') return value !== 0
  return typeof value === 'object' && value !== null ? itemsOf(value)?.length !== 0 : !!value
}

/** The same for equal keys, as 1, 1.0 and True are. */
export function hashOf(value: Value): string {
  const text = textOf(value)
  if (text !== undefined) return `'${text}`
  if (isTuple(value)) return JSON.stringify(value.items.map(hashOf))
  if (value === null || value instanceof Undefined) return typeOf(value)
  const number = numberOf(value) ?? wrongType('a key cannot be a', value)
  return String(Number.isInteger(number) ? BigInt(number) : number)
}

export function isEqual(left: Value, right: Value): boolean {
  if (typeof left === 'string' && typeof right === 'string') return left === right
  const [one, other] = [numberOf(left), numberOf(right)]
  if (one !== undefined && other !== undefined) return one <= other && one >= other
  if (typeOf(left) !== typeOf(right)) return false
  if (left instanceof Dict && right instanceof Dict) {
    const has = ([key, value]: readonly [Value, Value]): boolean => {
      const found = right.get(key)
      return found !== undefined && isEqual(value, found)
    }
    return left.entries.length === right.entries.length && left.entries.every(has)
  }
  if (itemsOf(left) === undefined || typeOf(left) === 'dict_values') return left === right
  const [these, those] = [listOf(left), listOf(right)]
  const isSet = typeOf(left).startsWith('dict_')
  const matches = (item: Value, at: number): boolean =>
    isSet ? those.some((it) => isEqual(item, it)) : isEqual(item, those[at] ?? null)
  return these.length === those.length && these.every(matches)
}

/** Below, at or above zero; NaN if either is. */
export function compare(left: Value, right: Value): number {
  const [one, other] = [numberOf(left), numberOf(right)]
  if (one !== undefined && other !== undefined) {
    if (one <= other) return one < other ? -1 : 0
    return one > other ? 1 : Number.NaN
  }
  const type = typeOf(left)
  if (type !== typeOf(right) || !['str', 'list', 'tuple'].includes(type)) {
    return wrongType('cannot order', left, right)
  }
  // UTF-8 sorts by code point, and UTF-16 does not.
  if (type === 'str') return Buffer.compare(Buffer.from(asText(left)), Buffer.from(asText(right)))
  const [these, those] = [listOf(left), listOf(right)]
  const at = these.findIndex((it, at) => at < those.length && !isEqual(it, those[at] ?? null))
  return at < 0 ? these.length - those.length : compare(these[at] ?? null, those[at] ?? null)
}

/** Binds arguments to `parameters`, given with spaces between. Those with no default are needed. */
export function native(parameters: string, body: (...args: Value[]) => Value): Callable {
  const names = parameters.split(' ').filter(Boolean)
  return (args, keywords) => {
    if (args.length > names.length) fail(`too many arguments for (${names.join(', ')})`)
    const bound = [...args]
    for (const [name, value] of keywords) {
      if (names.indexOf(name) < args.length) fail(`unexpected argument ${name}`)
      bound[names.indexOf(name)] = value
    }
    const absent = names.find((_, at) => at < body.length && bound[at] === undefined)
    return absent === undefined ? body(...bound) : fail(`the argument ${absent} is missing`)
  }
}

/** A table that has no inherited keys, since templates choose what to look up. */
export const table = <Entry>(entries: Record<string, Entry>): ReadonlyMap<string, Entry> =>
  new Map(Object.entries(entries))
