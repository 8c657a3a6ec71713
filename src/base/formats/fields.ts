// The one validator of settings, model files and requests. A key that no schema lists is refused, so
// none can be dropped by being forgotten.
import * as z from 'zod/mini'
import { isRecord } from '../core/records.js'
import { suggest } from './messages.js'

/** What one key may hold. Its issue's message completes "KEY must be ...". */
export type Kind<Value> = z.ZodMiniType<Value>

export type Schema = Readonly<Record<string, Kind<unknown>>>

export type Fields<Kinds extends Schema> = {
  readonly [Key in keyof Kinds]?: z.output<Kinds[Key]>
}

/** Fails a load, or a request with status 400. */
export class FieldError extends Error {
  readonly statusCode = 400

  constructor(
    message: string,
    readonly key?: string,
  ) {
    super(message)
  }
}

/** Refuses each key that `schema` does not list. One that is null counts as absent. */
export function readFields<Kinds extends Schema>(
  source: string,
  content: unknown,
  schema: Kinds,
): Fields<Kinds> {
  if (content === undefined || content === null) return {}
  if (!isRecord(content)) throw new FieldError(`${source} must be a map, not ${preview(content)}.`)
  const given = Object.entries(content).filter(([, value]) => value !== undefined && value !== null)
  const result = objectOf(schema).safeParse(Object.fromEntries(given))
  if (result.success) return result.data as Fields<Kinds>
  const issue = result.error.issues[0] as z.core.$ZodIssue
  if (issue.code === 'unrecognized_keys') throw unknownKey(source, issue.keys[0] ?? '', schema)
  const key = String(issue.path[0])
  throw new FieldError(
    `${source}: ${key} must be ${issue.message}, not ${preview(content[key])}.`,
    key,
  )
}

/**
 * Reads some keys and leaves the rest. It is for a file whose other keys the graph has already
 * applied, such as config.json, or that `readFields` judges elsewhere.
 */
export function pickFields<Kinds extends Schema>(
  source: string,
  content: unknown,
  schema: Kinds,
): Fields<Kinds> {
  const picked = isRecord(content)
    ? Object.fromEntries(Object.entries(content).filter(([key]) => Object.hasOwn(schema, key)))
    : content
  return readFields(source, picked, schema)
}

const objects = new WeakMap<Schema, Kind<unknown>>()

function objectOf(schema: Schema): Kind<unknown> {
  const object = objects.get(schema) ?? z.partial(z.strictObject(schema))
  objects.set(schema, object)
  return object
}

function unknownKey(source: string, key: string, schema: Schema): FieldError {
  const applied = Object.keys(schema).filter((name) => !inert.has(schema[name] as Kind<unknown>))
  const nearest = suggest(key, applied)
  const keys = applied.length > 0 ? ` The keys are ${applied.join(', ')}.` : ''
  const fix = nearest === undefined ? `Remove it.${keys}` : `Did you mean ${nearest}?`
  return new FieldError(`${source} has an unknown key, ${preview(key)}. ${fix}`, key)
}

export function preview(value: unknown): string {
  if (typeof value === 'number') return String(value)
  const json =
    JSON.stringify(value, (_, it: unknown) => (typeof it === 'bigint' ? String(it) : it)) ??
    String(value)
  return json.length > 60 ? `${json.slice(0, 60)}...` : json
}

/** `parse` gives undefined for a value that is not as `expected`. */
export function kind<Value>(
  expected: string,
  parse: (value: unknown) => Value | undefined,
): Kind<Value> {
  return z.transform((input: unknown, { issues }) => {
    const value = parse(input)
    if (value === undefined) issues.push({ code: 'custom', message: expected, input })
    return value as Value
  })
}

/** Undefined if `value` is not of that kind. */
export function parsed<Value>(of: Kind<Value>, value: unknown): Value | undefined {
  return of.safeParse(value).data
}

export const anything: Kind<unknown> = z.unknown()

/** For a key that cannot change the answer. */
export const ignored: Kind<unknown> = z.unknown()

/** The kinds of the keys that pass but do nothing, which no message should offer. */
const inert = new WeakSet<Kind<unknown>>([ignored])

/** For a key that is not supported: it passes only with a value that asks for nothing. */
export function only(...neutral: readonly unknown[]): Kind<unknown> {
  const texts = neutral.map((value) => JSON.stringify(value))
  const made = kind(`${[...texts, 'left out'].join(' or ')}, since it is not supported`, (value) =>
    texts.includes(preview(value)) ? value : undefined,
  )
  inert.add(made)
  return made
}

export const text: Kind<string> = z.string('a string')

export const flag = kind('true or false', (value) => {
  if (typeof value !== 'string') return typeof value === 'boolean' ? value : undefined
  const word = value.trim().toLowerCase()
  return word === 'true' || word === 'false' ? word === 'true' : undefined
})

/** A number in quotes counts too. */
const numeral = /^[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?$/i

export function numberKind(expected: string, accepts: (value: number) => boolean): Kind<number> {
  return kind(expected, (value) => {
    const isNumeral = typeof value === 'string' && numeral.test(value.trim())
    const given = isNumeral || typeof value === 'bigint' ? Number(value) : value
    return typeof given === 'number' && accepts(given) ? given : undefined
  })
}

export const number = numberKind('a number', Number.isFinite)
export const positive = numberKind('a number above 0', (n) => Number.isFinite(n) && n > 0)
export const fraction = numberKind('a number from 0 to 1', (n) => n >= 0 && n <= 1)
export const count = numberKind('a whole number above 0', (n) => Number.isInteger(n) && n > 0)

export function oneOf<const Name extends string>(...names: readonly Name[]): Kind<Name> {
  return kind(`one of ${names.join(', ')}`, (value) =>
    names.find(
      (name) => name.toLowerCase() === (typeof value === 'string' && value.trim().toLowerCase()),
    ),
  )
}

/** One value counts as a list of one. */
export function oneOrMore<Value>(of: Kind<Value>): Kind<Value[]> {
  const expected = of.safeParse(undefined).error?.issues[0]?.message ?? 'a value'
  return kind(`${expected}, or a list of them`, (value) => {
    const items = (Array.isArray(value) ? value : [value]).map((item) => parsed(of, item))
    return items.length > 0 && items.every((item) => item !== undefined) ? items : undefined
  })
}
