// Reads a parsed map, such as a request or a model's JSON file, against a table of its keys. A key
// that the table lacks is rejected by name, so none is ever dropped unnoticed.
import * as z from 'zod/mini'
import { isRecord } from '../core/collections.js'
import { ServeError } from '../core/errors.js'
import type { ValueOf, ValueType } from '../core/values.js'
import { preview, unknownKeyHint } from './messages.js'

export type Schema = Readonly<Record<string, ValueType<unknown>>>

export type Fields<Types extends Schema> = { readonly [Key in keyof Types]?: ValueOf<Types[Key]> }

/** Fails a load, or a request. It has a `statusCode` for the same reason as `badRequest`. */
export class FieldError extends ServeError {
  readonly statusCode = 400

  constructor(
    message: string,
    readonly key?: string,
  ) {
    super('BAD_REQUEST', message)
  }
}

/** A key whose value is null counts as absent. `source` names the map in errors. */
export function readFields<Types extends Schema>(
  source: string,
  content: unknown,
  schema: Types,
): Fields<Types> {
  if (content === undefined || content === null) return {}
  if (!isRecord(content)) throw new FieldError(`${source} must be a map, not ${preview(content)}.`)
  const given = Object.entries(content).filter(([, value]) => value !== undefined && value !== null)
  const result = (compiled.get(schema) ?? compile(schema)).safeParse(Object.fromEntries(given))
  if (result.success) return result.data as Fields<Types>
  const issue = result.error.issues[0] as z.core.$ZodIssue
  if (issue.code === 'unrecognized_keys') {
    const [key = ''] = issue.keys
    const hint = unknownKeyHint(
      key,
      Object.keys(schema).filter((it) => !schema[it]?.isInert),
    )
    throw new FieldError(`${source} has an unknown key, ${preview(key)}. ${hint}`, key)
  }
  const key = String(issue.path[0])
  const message = `${source}: ${key} must be ${issue.message}, not ${preview(content[key])}.`
  throw new FieldError(message, key)
}

/**
 * Reads some keys and leaves the rest. It is for a file whose other keys the graph has already
 * applied, such as config.json, or that `readFields` checks elsewhere.
 */
export function pickFields<Types extends Schema>(
  source: string,
  content: unknown,
  schema: Types,
): Fields<Types> {
  const picked = isRecord(content)
    ? Object.fromEntries(Object.entries(content).filter(([key]) => Object.hasOwn(schema, key)))
    : content
  return readFields(source, picked, schema)
}

/** For a key that is not supported: it passes only with a value that asks for nothing. */
export function only(...neutral: readonly unknown[]): ValueType<unknown> {
  const texts = neutral.map((value) => JSON.stringify(value))
  return {
    expected: `${[...texts, 'left out'].join(' or ')}, since it is not supported`,
    isInert: true,
    parse: (raw) => (texts.includes(preview(raw)) ? raw : undefined),
  }
}

const compiled = new WeakMap<Schema, z.ZodMiniType>()

function compile(schema: Schema): z.ZodMiniType {
  const shape = Object.entries(schema).map(([key, type]) => {
    const field = z.transform((input: unknown, { issues }) => {
      const value = type.parse(input)
      if (value === undefined) issues.push({ code: 'custom', message: type.expected, input })
      return value
    })
    return [key, z.optional(field)]
  })
  const object = z.strictObject(Object.fromEntries(shape))
  compiled.set(schema, object)
  return object
}
