import type { Route } from '../http/route.js'

/** The part of OpenAPI's schemas that is used. */
export interface Schema {
  readonly type: 'array' | 'boolean' | 'integer' | 'number' | 'object' | 'string'
  readonly description?: string
  readonly default?: boolean | number
  readonly enum?: readonly string[]
  readonly format?: string
  readonly items?: Schema
  readonly properties?: Readonly<Record<string, Schema>>
  readonly required?: readonly string[]
}

export type QueryParameters = Readonly<Record<string, Schema & { readonly isRequired?: true }>>

export interface Content {
  readonly description: string
  /** The default is JSON. */
  readonly mediaType?: string
  readonly schema: Schema
}

/** One method of one route, as its callers should know it. */
export interface Operation {
  readonly id: string
  readonly method: Route['methods'][number]
  /** As the route spells it, such as `/models/:model`. */
  readonly path: string
  readonly description: string
  readonly query?: QueryParameters
  readonly body?: Content
  /** By status. Text alone describes an error, which has the usual body. */
  readonly responses: Readonly<Record<number, Content | string>>
  readonly isDeprecated?: true
}

export function field(type: Schema['type'], description: string): Schema {
  return { type, description }
}

/** An object that has at least these fields, but for those that are `optional`. */
export function objectOf(properties: Record<string, Schema>, optional: string[] = []): Schema {
  const required = Object.keys(properties).filter((name) => !optional.includes(name))
  return { type: 'object', required, properties }
}
