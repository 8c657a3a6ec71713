// The options that a protocol's route sends along with a request.

import { isRecord } from '../../src/base/core/collections.js'
import type { HandlerRequest } from '../../src/base/core/handler.js'
import { readFields } from '../../src/base/formats/fields.js'
import {
  type RouteOptions,
  routeOptionsField,
  routeOptionsSchema,
} from '../../src/base/formats/route-options.js'

/** The first call takes them out of the request's fields, where its reader would reject them. */
export function takeRouteOptions({ fields, parents, state }: HandlerRequest): RouteOptions {
  const given = fields[routeOptionsField]
  if (parents.length === 0 && isRecord(given)) {
    state[routeOptionsField] = readFields('The request', given, routeOptionsSchema)
    Reflect.deleteProperty(fields, routeOptionsField)
  }
  return state[routeOptionsField] ?? {}
}
