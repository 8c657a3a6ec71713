import type { IncomingMessage } from 'node:http'
import type { ServerValues } from '../../base/config/server-keys.js'

type CorsSettings = Pick<
  ServerValues,
  'cors_allowed_origin' | 'cors_allowed_methods' | 'cors_allowed_headers'
>

/** The headers to add to a request's answer, as a flat list of names and values. */
export type Cors = (request: IncomingMessage) => string[]

const exposed =
  'x-request-id, x-job-id, x-model-version, x-error-code, location, retry-after, server-timing'

export function isPreflight({ method, headers }: IncomingMessage): boolean {
  return method === 'OPTIONS' && headers['access-control-request-method'] !== undefined
}

/** As in TorchServe, what is set goes on every answer. Undefined if nothing is. */
export function createCors(settings: CorsSettings): Cors | undefined {
  const { cors_allowed_origin: origins = [] } = settings
  const methods = settings.cors_allowed_methods?.join(', ')
  const headers = settings.cors_allowed_headers?.join(', ')
  if (origins.length === 0 && (methods ?? headers) === undefined) return undefined
  return (request) => {
    const asked = isPreflight(request) ? request.headers : {}
    // A browser takes only one origin, so of several it gets its own.
    const origin = origins.find((it) => it === request.headers.origin) ?? origins[0]
    const all = {
      'access-control-allow-origin': origins.includes('*') ? '*' : origin,
      'access-control-allow-methods': methods ?? asked['access-control-request-method'],
      'access-control-allow-headers': headers ?? asked['access-control-request-headers'],
      'access-control-expose-headers': origin && exposed,
      vary: origins.length > 1 ? 'origin' : undefined,
    }
    return Object.entries(all).flatMap(([name, value]) => (value ? [name, value] : []))
  }
}
