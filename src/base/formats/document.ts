// Tables of keys that both read a YAML or JSON document and describe it for OpenAPI.
import { ServeError } from '../core/errors.js'
import type { Schema } from '../core/schema.js'
import type { ValueType } from '../core/values.js'
import { decodeSource } from './text-file.js'
import { parseYaml } from './yaml.js'
import type { YamlValue } from './yaml-value.js'

export interface Reader<Value> {
  (given: YamlValue): Value
  readonly schema?: Schema | undefined
  readonly isRequired?: boolean | undefined
}

export async function readDocument<Value>(
  bytes: Uint8Array,
  name: string,
  read: Reader<Value>,
): Promise<Value> {
  const valueError = (origin: string, problem: string, fix?: string) =>
    new ServeError('BAD_REQUEST', `${origin}: ${problem}`, fix)
  const syntaxError = (origin: string, problem: string) =>
    valueError(origin, 'not valid YAML or JSON', problem)
  return read(await parseYaml(decodeSource(bytes), name, syntaxError, valueError))
}

export function described<Value>(
  schema: Schema | undefined,
  read: (given: YamlValue) => Value,
  isRequired = false,
): Reader<Value> {
  return Object.assign(read, { schema, isRequired })
}

export function required<Value>(type: ValueType<Value>): Reader<Value> {
  const read = (given: YamlValue): Value => {
    if (given.kind === 'blank') throw given.error('is missing', `It must be ${type.expected}.`)
    return given.read(type)
  }
  return described({ ...type.schema, description: `It is ${type.expected}.` }, read, true)
}

export function optional<Value>(type: ValueType<Value>): Reader<Value | undefined>
export function optional<Value>(type: ValueType<Value>, byDefault: Value): Reader<Value>
export function optional<Value>(
  type: ValueType<Value>,
  byDefault?: Value,
): Reader<Value | undefined> {
  return described({ ...required(type).schema, default: byDefault }, (given) =>
    given.kind === 'blank' ? byDefault : given.read(type),
  )
}

/** A map with these keys and no others. A blank one has only the defaults. */
export function section<Keys extends Readonly<Record<string, Reader<unknown>>>>(
  keys: Keys,
): Reader<{ readonly [Key in keyof Keys]: ReturnType<Keys[Key]> }> {
  const known = Object.keys(keys)
  const needed = known.filter((key) => keys[key]?.isRequired)
  const schema: Schema = {
    type: 'object',
    properties: Object.fromEntries(known.map((key) => [key, keys[key]?.schema ?? {}])),
    additionalProperties: false,
    ...(needed.length > 0 && { required: needed }),
  }
  const read = (given: YamlValue) => {
    const fields = given.fields(known)
    const values = known.map((key) => [key, keys[key]?.(fields.get(key) ?? given.child(key))])
    return Object.fromEntries(values)
  }
  return described(schema, read, needed.length > 0)
}

/** `false` turns it off, and `true` turns it on with its defaults. */
export function switchable<Value>(
  read: Reader<Value>,
  isOnByDefault: boolean,
): Reader<Value | undefined> {
  return described({ anyOf: [{ type: 'boolean' }, read.schema ?? {}] }, (given) => {
    const { data = isOnByDefault } = given
    if (data === false) return undefined
    if (typeof data === 'string' && /^(false|no|none|off)$/i.test(data))
      throw given.error(`is the text "${data}"`, 'To turn it off, write false, with no quotes.')
    return read(data === true ? given.asBlank() : given)
  })
}
