// A port's whole OpenAPI document, from what its routes say of themselves.

import type { Schema } from '../../base/core/schema.js'
import type { KeyName } from '../access/access.js'
import { type ErrorForm, toErrorBody } from '../http/error-body.js'
import type { Route } from '../http/route.js'
import { documentOf, errorBody, type Info, type PortOperation, readPath } from './document.js'
import { aText, objectOf, orNull } from './operation.js'

export interface ListedRoute extends Pick<Route, 'methods' | 'about' | 'errorForm'> {
  readonly path: string
  /** Undefined if it needs none. */
  readonly key: KeyName | undefined
}

const anyRoutesErrors = {
  400: 'The request is wrong, or its key is.',
  403: 'Tokens are off, and a page of another site has sent the request.',
  404: 'Nothing has that name.',
  408: 'The request arrived too slowly.',
  413: 'The body is over max_request_size.',
  503: 'The server is stopping or overloaded, or its database is away.',
}

export async function portDocument(info: Info, routes: readonly ListedRoute[]): Promise<object> {
  const operations: PortOperation[] = []
  for (const { path, methods, about: given, errorForm, key } of routes) {
    // What follows a `*` cannot be written in OpenAPI, and the route has the same path without it.
    if (given === 'unlisted' || path.endsWith('*')) continue
    const about = typeof given === 'function' ? await given() : given
    const { method = methods[0] ?? 'GET' } = about
    const refusal = refusalIn(errorForm)
    const words = readPath(path).template.match(/\w+/g) ?? []
    operations.push({
      ...about,
      id: [method.toLowerCase(), ...words].join('_'),
      method,
      path,
      responses: { ...anyRoutesErrors, [refusal.status]: anyRoutesErrors[400], ...about.responses },
      errorSchema: refusal.schema,
      more: { security: key === undefined ? [] : [{ [key]: [] }] },
    })
  }
  const keys = new Set(routes.flatMap(({ key }) => key ?? []))
  const schemes = [...keys].map((key) => [
    key,
    { type: 'http', scheme: 'bearer', description: `The ${key} key.` },
  ])
  const components = { securitySchemes: Object.fromEntries(schemes), schemas: { Error: errorBody } }
  return { ...documentOf(info, operations), components }
}

/** How the route's protocol words a wrong key. Its other errors have the same fields. */
function refusalIn(form: ErrorForm | undefined): { status: number; schema: Schema } {
  const failure = { code: 'INVALID_KEY', message: '' } as const
  const usual = { $ref: '#/components/schemas/Error' } as Schema
  const { status = 400, json } = form?.(toErrorBody(failure), failure) ?? {}
  if (json === undefined || 'type' in json) return { status, schema: usual }
  const error = objectOf({ message: aText, type: aText, code: orNull(aText) })
  return { status, schema: objectOf({ error }) }
}
