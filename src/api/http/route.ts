// A route is declared once: its method and path, its OpenAPI description, and what it does.

import type { KeyName } from '../access/keys.js'
import type { RequestCheck } from '../access/request-checks.js'
import type { Operation } from '../openapi/schemas.js'
import type { ErrorFormat } from './errors.js'
import type { Exchange } from './exchange.js'

export const anyMethod = ['GET', 'HEAD', 'POST', 'PUT', 'PATCH', 'DELETE', 'OPTIONS'] as const

export type Method = (typeof anyMethod)[number]

/** With no `description`, it is left out of `/openapi.json`. */
interface RouteOptions extends Partial<Operation> {
  /** The default is the key of its API. Only a path that `routing.ts` lists as open needs none. */
  readonly key?: KeyName | undefined
  /** The default is TorchServe's. */
  readonly errorFormat?: ErrorFormat | undefined
  /** Any other route rejects an `Idempotency-Key`. */
  readonly canBeJob?: boolean
}

/** What it throws or rejects with is sent as an error. */
type Handle = (exchange: Exchange) => unknown

export interface Route extends RouteOptions {
  readonly methods: readonly Method[]
  readonly paths: readonly string[]
  readonly handle: Handle
}

/** A route at one of its paths on a port. Its `key` is undefined if it needs none. */
export interface MountedRoute extends Route {
  readonly path: string
  readonly check: RequestCheck
  /** A shutdown does not wait for it, since a load can take minutes and would be thrown away. */
  readonly mayBeCutShort: boolean
}

/** `handle` sends the response itself. What `respond` returns is sent as JSON, with status 200. */
export function route(
  method: Method | readonly Method[],
  path: string | readonly string[],
  options: RouteOptions & ({ handle: Handle } | { respond: Handle }),
): Route {
  const handle: Handle =
    'respond' in options
      ? async (exchange) => exchange.sendJson(200, await options.respond(exchange))
      : options.handle
  return { ...options, methods: [method].flat(), paths: [path].flat(), handle }
}
