import type { ErrorForm } from './error-body.js'
import type { Exchange } from './exchange.js'

export const methods = ['GET', 'HEAD', 'POST', 'PUT', 'PATCH', 'DELETE', 'OPTIONS'] as const

/** It needs the key of its API, unless `routing.ts` lists its path as open. */
export interface Route {
  readonly methods: readonly (typeof methods)[number][]
  readonly paths: readonly string[]
  /** If it is not that of its API. */
  readonly key?: 'API' | 'management'
  readonly errorForm?: ErrorForm | undefined
  handle(exchange: Exchange): unknown
}
