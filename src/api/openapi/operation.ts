import type { Schema } from '../../base/core/schema.js'
import type { methods } from '../http/route.js'

export type QueryParameters = Readonly<Record<string, Schema & { readonly isRequired?: true }>>

export interface Content {
  readonly description: string
  /** The default is JSON. */
  readonly mediaType?: string
  readonly schema: Schema
}

/** One method of one route, as its clients should know it. */
export interface Operation {
  readonly id: string
  readonly method: (typeof methods)[number]
  /** As the route spells it, such as `/models/:model`. */
  readonly path: string
  readonly description: string
  readonly query?: QueryParameters
  readonly body?: Content
  /** By status. Text alone describes an error, which has the usual body. */
  readonly responses: Readonly<Partial<Record<number | 'default', Content | string>>>
  readonly headers?: Readonly<Record<string, Schema>>
  readonly isDeprecated?: true
}

/** What a route says of itself in `/openapi.json`. The errors that any route can give are added. */
export interface About extends Omit<Operation, 'id' | 'method' | 'path'> {
  /** The one to list, of a route that takes several. The default is its first. */
  readonly method?: Operation['method']
}

export function field(type: NonNullable<Schema['type']>, description: string): Schema {
  return { type, description }
}

/** An object that has at least these fields, but for those that are `optional`. */
export function objectOf(properties: Record<string, Schema>, optional: string[] = []): Schema {
  const required = Object.keys(properties).filter((name) => !optional.includes(name))
  return { type: 'object', ...(required.length > 0 && { required }), properties }
}

export function arrayOf(items: Schema): Schema {
  return { type: 'array', items }
}

export function orNull(schema: Schema): Schema {
  return { ...schema, nullable: true }
}

export function json(description: string, schema: Schema): Content {
  return { description, schema }
}

export function anyBytes(description: string): Content {
  return { description, mediaType: '*/*', schema: { type: 'string', format: 'binary' } }
}

/** An answer that may be JSON too. */
export function anything(description: string): Content {
  return { description, mediaType: '*/*', schema: {} }
}

export const aText: Schema = { type: 'string' }
export const aNumber: Schema = { type: 'number' }
export const aCount: Schema = { type: 'integer' }
export const aFlag: Schema = { type: 'boolean' }
export const anObject: Schema = { type: 'object' }
export const aTime: Schema = { type: 'string', format: 'date-time' }
