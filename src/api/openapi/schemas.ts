// The vocabulary in which routes describe themselves for OpenAPI.

import type { Schema } from '../../base/core/schema.js'

export interface Operation {
  /** Set if TorchServe's own document lists it. */
  readonly operationId?: string | undefined
  readonly description: string
  readonly query?: Readonly<Record<string, Schema & { readonly isRequired?: true }>>
  readonly headers?: Readonly<Record<string, Schema>>
  /** A function is called only for the document. */
  readonly body?: Content | (() => Promise<Content>)
  /** By status. Text alone describes an error. Those that any route can give are added. */
  readonly responses: Readonly<Partial<Record<number | 'default', Content | string>>>
  /** The default follows from the route's `errorFormat`. */
  readonly errorSchema?: Schema
  readonly isDeprecated?: true
}

export interface Content {
  readonly description: string
  /** The default is JSON. */
  readonly mediaType?: string
  readonly schema: Schema
}

type TypeName = NonNullable<Schema['type']>

/** A schema, or short for one: a type's name, or `[ITEM]` for an array. */
export type Shape = Schema | TypeName | 'date-time' | [Shape]

function schemaOf(shape: Shape): Schema {
  if (shape === 'date-time') return { type: 'string', format: shape }
  if (typeof shape === 'string') return { type: shape }
  return Array.isArray(shape) ? { type: 'array', items: schemaOf(shape[0]) } : shape
}

/** An object that has at least these fields. A name that ends in `?` is optional. */
export function object(fields: Readonly<Record<string, Shape>>): Schema {
  const required = Object.keys(fields).filter((name) => !name.endsWith('?'))
  const properties = Object.fromEntries(
    Object.entries(fields).map(([name, shape]) => [name.replace(/\?$/, ''), schemaOf(shape)]),
  )
  return { type: 'object', ...(required.length > 0 && { required }), properties }
}

/** For `object`: the same fields, each of them optional. */
export function optional(fields: Readonly<Record<string, Shape>>): Record<string, Shape> {
  return Object.fromEntries(Object.entries(fields).map(([name, shape]) => [`${name}?`, shape]))
}

export function field(type: TypeName, description: string, more?: Schema): Schema {
  return { type, description, ...more }
}

export function enumOf(values: readonly string[]): Schema {
  return { type: 'string', enum: values }
}

export function mapOf(value: Shape): Schema {
  return { type: 'object', additionalProperties: schemaOf(value) }
}

export function anyOf(...shapes: Shape[]): Schema {
  return { anyOf: shapes.map(schemaOf) }
}

export function orNull(shape: Shape): Schema {
  return { ...schemaOf(shape), nullable: true }
}

export function json(description: string, shape: Shape): Content {
  return { description, schema: schemaOf(shape) }
}

/** Of any media type, JSON included. */
export function anyContent(description: string, schema: Schema = {}): Content {
  return { description, mediaType: '*/*', schema }
}

export const openAiErrorSchema = object({
  error: object({ message: 'string', type: 'string', code: orNull('string') }),
})

/** What the routes that predict have in common, whatever their protocol. */
export const prediction = {
  body: anyContent("The input, in a form that the model's handler reads.", {
    type: 'string',
    format: 'binary',
  }),
  headers: { 'X-Timeout-Ms': field('number', 'No response is wanted later than this.') },
  responses: {
    200: anyContent("The handler's response."),
    400: 'The input is wrong, or the key is.',
    404: 'There is no such model or version.',
    413: 'The body is over max_request_size.',
    500: 'The worker died or timed out, or the response is over max_response_size.',
    503: 'The queue is full, there are no workers, the server is stopping, or the handler failed.',
    504: 'A deadline has passed.',
    507: 'The worker ran out of memory.',
    default: anyContent('A status that the handler chose.'),
  },
}
