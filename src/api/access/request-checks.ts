// The checks that a request must pass before any of its body is read.

import type { IncomingHttpHeaders } from 'node:http'
import { isIP } from 'node:net'
import { hostname } from 'node:os'
import { type Address, isLoopback } from '../../base/config/address.js'
import type { ServerValues } from '../../base/config/server-keys.js'
import type { Failure } from '../../base/core/errors.js'
import type { ApiName } from '../routing.js'
import type { Access, KeyName } from './keys.js'

/** Gives the reason to reject a request, if there is one. */
export type RequestCheck = (headers: IncomingHttpHeaders, method?: string) => Failure | undefined

export const allowAll: RequestCheck = () => undefined

export function keyCheck(access: Access, key: KeyName): RequestCheck {
  return ({ authorization }) => {
    if (access.allows(key, authorization)) return undefined
    return invalidKey(key, `Send "Authorization: Bearer KEY", with ${access.whereToFind(key)}.`)
  }
}

export function invalidKey(key: KeyName, detail: string): Failure {
  const failed = key === 'API' ? 'Authentication' : 'Authorization'
  const message = `Token ${failed} failed. Token either incorrect, expired, or not provided correctly`
  return { code: 'INVALID_KEY', message, detail }
}

/** For a call that cannot be a job. Its client would retry in the belief that it runs only once. */
export const cannotBeJob: Failure = {
  code: 'BAD_REQUEST',
  message: 'This call cannot honour an Idempotency-Key.',
  detail:
    'Leave the header out. Only one input to a model or a workflow, over HTTP, can be kept as a job.',
}

/** Also rejects an `Idempotency-Key`, unless the method is safe to repeat anyway. */
export function rejectingIdempotencyKeys(check: RequestCheck): RequestCheck {
  return (headers, method) =>
    check(headers, method) ??
    (method === 'POST' && headers['idempotency-key'] ? cannotBeJob : undefined)
}

/**
 * For routes that take no token. A page on another site can make a browser send them requests, which
 * then name that site. Or it points its own name at this machine, and then they carry that name as
 * `Host`.
 */
export function browserCheck(
  address: Address,
  config: Pick<ServerValues, 'allowed_hosts' | 'cors_allowed_origin'>,
  api: ApiName = 'management',
): RequestCheck {
  const { allowed_hosts: hosts = [], cors_allowed_origin: origins = [] } = config
  if (api !== 'management' && origins.includes('*')) return allowAll
  const listed = hosts.map((host) => nameOf(host) ?? host)
  const own = ['localhost', hostname(), 'host' in address ? address.host : 'localhost']
  const known = new Set([...listed, ...own.map((it) => it.toLowerCase()), ...origins.map(nameOf)])
  const isKnown = (name: string): boolean =>
    known.has(name) || isIP(name.replace(/^\[|\]$/g, '')) !== 0 || name.endsWith('.localhost')
  // Elsewhere, programs call by names that only the network knows: a proxy's, or a Kubernetes service's.
  const checksEveryClient = api === 'management' && 'host' in address && isLoopback(address)
  const forbidden = (client: string, fix: string): Failure => ({
    code: 'FORBIDDEN',
    message: `The ${api} API does not respond to ${client}${api === 'metrics' ? '' : ' while tokens are off'}.`,
    detail: `If it is yours, ${fix}${api === 'metrics' ? '' : ', or turn tokens on'}.`,
  })

  return (headers, method) => {
    const { host } = headers
    // A link to the metrics changes nothing, and the page cannot read where it leads.
    const origin = headers.origin ?? (api === 'metrics' ? undefined : linkingSiteOf(headers))
    if (origin !== undefined && origins.includes(origin)) return undefined
    const isHostChecked = checksEveryClient || origin !== undefined || isBrowsing(headers, method)
    if (isHostChecked && host !== undefined && !isKnown(nameOf(host) ?? '')) {
      return forbidden(`the host name ${host}`, 'add that name to allowed_hosts')
    }
    if (origin === undefined) return undefined
    const page = URL.canParse(origin) ? new URL(origin) : undefined
    const isOwnPage = page !== undefined && page.host === host?.toLowerCase()
    if (isOwnPage || listed.includes(page?.hostname ?? '')) return undefined
    return forbidden(`a web page at ${origin}`, 'add that origin to cors_allowed_origin')
  }
}

function nameOf(host: string): string | undefined {
  const url = host.includes('://') ? host : `http://${host}`
  return URL.canParse(url) ? new URL(url).hostname : undefined
}

/** The GET for another site's link or image has no `Origin`, and a GET can predict. */
function linkingSiteOf(headers: IncomingHttpHeaders): string | undefined {
  const { 'sec-fetch-site': site, referer = '' } = headers
  if (site !== 'cross-site' && site !== 'same-site') return undefined
  return URL.canParse(referer) ? new URL(referer).origin : 'null'
}

/** Browsers send `Origin` with every other method. */
function isBrowsing(headers: IncomingHttpHeaders, method: string | undefined): boolean {
  if (method !== 'GET' && method !== 'HEAD') return false
  const agent = headers['user-agent'] ?? ''
  return agent.startsWith('Mozilla/') && !agent.includes('PowerShell')
}
