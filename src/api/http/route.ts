import type { KeyName } from '../access/access.js'
import type { About } from '../openapi/operation.js'
import type { ErrorForm } from './error-body.js'
import type { Exchange } from './exchange.js'

export const methods = ['GET', 'HEAD', 'POST', 'PUT', 'PATCH', 'DELETE', 'OPTIONS'] as const

type Method = (typeof methods)[number]

/** It needs the key of its API, unless `routing.ts` lists its path as open. */
export interface Route {
  readonly methods: readonly Method[]
  readonly paths: readonly string[]
  /** If it is not that of its API. */
  readonly key?: KeyName
  readonly errorForm?: ErrorForm | undefined
  /** A function is called only for the document. A route that only refuses or serves files is `unlisted`. */
  readonly about: About | (() => Promise<About>) | 'unlisted'
  handle(exchange: Exchange): unknown
}

/** One with its API's key, and the usual error body. */
export function route(
  method: Method | readonly Method[],
  path: string | readonly string[],
  about: Route['about'],
  handle: Route['handle'],
): Route {
  return { methods: [method].flat(), paths: [path].flat(), about, handle }
}
