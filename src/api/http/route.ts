import type { Exchange } from './exchange.js'

export const methods = ['GET', 'HEAD', 'POST', 'PUT', 'PATCH', 'DELETE', 'OPTIONS'] as const

/** It needs the key of its API, unless `ports.ts` lists its path as open. */
export interface Route {
  readonly methods: readonly (typeof methods)[number][]
  readonly paths: readonly string[]
  /** For the one route that has a key of its own. */
  readonly key?: 'API'
  handle(exchange: Exchange): unknown
}
