// Reads a YAML or JSON document against a table of its keys.
import { ServeError } from '../core/errors.js'
import type { Schema } from '../core/schema.js'
import { didYouMean, redactUrlsIn } from './messages.js'
import { decodeSource } from './text-file.js'
import type { ValueType } from './values.js'
import { parseYaml } from './yaml.js'
import type { YamlValue } from './yaml-value.js'

/** A value, and where it stands. */
export interface Given {
  readonly data: unknown
  /** A number as it was written, so that version `2.0` is not `2`. Otherwise the same as `data`. */
  readonly written: unknown
  /** Such as `rollout.canary`. */
  readonly path: string
  /** Undefined unless it is a map. */
  entries(): [key: string, value: Given][] | undefined
  /** Undefined unless it is a list. */
  items?(): Given[] | undefined
  refuse(fault: string, fix?: string): ServeError
}

export interface Reader<Value> {
  (given: Given): Value
  /** What it takes, for the OpenAPI document. */
  readonly schema?: Schema | undefined
  readonly isRequired?: boolean | undefined
}

export function described<Value>(
  schema: Schema | undefined,
  read: (given: Given) => Value,
  isRequired = false,
): Reader<Value> {
  return Object.assign(read, { schema, isRequired })
}

type Shape = Readonly<Record<string, Reader<unknown>>>
export type ValuesOf<Keys extends Shape> = { readonly [Key in keyof Keys]: ReturnType<Keys[Key]> }

export async function readDocument<Value>(
  bytes: Uint8Array,
  name: string,
  read: Reader<Value>,
): Promise<Value> {
  const { YamlValue } = await import('./yaml-value.js')
  const file = await parseYaml(decodeSource(bytes), name, (origin, fault) =>
    refusal(`${origin}: not valid YAML or JSON`, fault),
  )
  try {
    return read(givenOf(new YamlValue(file), '', name))
  } catch (error) {
    if (error instanceof ServeError || !(error instanceof Error)) throw error
    // The library throws for a merge key whose value is no map.
    throw refusal(`${name}: not valid YAML or JSON`, error.message)
  }
}

function givenOf(value: YamlValue, path: string, origin: string): Given {
  return {
    get data() {
      return value.toJS()
    },
    get written() {
      const data = value.toJS()
      return typeof data === 'number' ? value.text : data
    },
    path,
    refuse: (fault, fix) => refusal(`${origin}: ${path || 'it'} ${fault}`, fix),
    items() {
      if (value.kind !== 'list') return undefined
      return value.items().map((it, index) => givenOf(it, `${path}[${index}]`, it.origin))
    },
    entries() {
      if (value.kind !== 'map') return undefined
      const prefix = path && `${path}.`
      return value.entries().map((it) => [it.key, givenOf(it.value, prefix + it.key, it.origin)])
    },
  }
}

function refusal(message: string, detail: string | undefined): ServeError {
  return new ServeError('BAD_REQUEST', redactUrlsIn(message), detail)
}

export function required<Value>(type: ValueType<Value>): Reader<Value> {
  const schema = { ...type.schema, description: `It is ${type.expected}.` }
  const read = (given: Given): Value => {
    const { written } = given
    if (written === undefined) throw given.refuse('is missing', `It must be ${type.expected}.`)
    const value = type.parse(written)
    if (value !== undefined) return value
    throw given.refuse(`must be ${type.expected}, not ${JSON.stringify(given.data).slice(0, 80)}`)
  }
  return described(schema, read, true)
}

export function optional<Value>(type: ValueType<Value>): Reader<Value | undefined>
export function optional<Value>(type: ValueType<Value>, fallback: Value): Reader<Value>
export function optional<Value>(
  type: ValueType<Value>,
  fallback?: Value,
): Reader<Value | undefined> {
  const read = required(type)
  return described({ ...read.schema, default: fallback }, (given) =>
    given.data === undefined ? fallback : read(given),
  )
}

/** A map with these keys and no others. A blank one has only the defaults. */
export function section<Keys extends Shape>(keys: Keys): Reader<ValuesOf<Keys>> {
  const known = Object.keys(keys)
  const needed = known.filter((key) => keys[key]?.isRequired)
  const schema: Schema = {
    type: 'object',
    properties: Object.fromEntries(known.map((key) => [key, keys[key]?.schema ?? {}])),
    additionalProperties: false,
    ...(needed.length > 0 && { required: needed }),
  }
  const names = known.join(', ')
  const read = (given: Given): ValuesOf<Keys> => {
    const listed = given.data === undefined ? [] : given.entries()
    if (listed === undefined)
      throw given.refuse('must be a map', `Its keys are ${names}. Put a space after each colon.`)
    const entries = new Map(listed)
    for (const [key, entry] of entries) {
      const hint = didYouMean(key, known).trim() || `The keys here are ${names}.`
      if (!known.includes(key)) throw entry.refuse('is not a known key', hint)
    }
    const values = known.map((key) => [key, keys[key]?.(entries.get(key) ?? absent(given, key))])
    return Object.fromEntries(values)
  }
  return described(schema, read, needed.length > 0)
}

/** `false` turns it off, and `true` on with its defaults. Left out or blank, it is as `isUsual` says. */
export function switchable<Value>(
  read: Reader<Value>,
  isUsual: boolean,
): Reader<Value | undefined> {
  return described({ anyOf: [{ type: 'boolean' }, read.schema ?? {}] }, (given) => {
    const { data = isUsual } = given
    if (data === false) return undefined
    if (typeof data === 'string' && /^(false|no|none|off)$/i.test(data))
      throw given.refuse(`is the text "${data}"`, 'To turn it off, write false, with no quotes.')
    return read(data === true ? { ...given, data: undefined, written: undefined } : given)
  })
}

function absent(parent: Given, key: string): Given {
  return {
    data: undefined,
    written: undefined,
    path: parent.path ? `${parent.path}.${key}` : key,
    entries: () => undefined,
    refuse: (fault, fix) =>
      parent.refuse(fault === 'is missing' ? `needs ${key}` : `${key} ${fault}`, fix),
  }
}
