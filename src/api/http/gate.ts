import type { IncomingHttpHeaders } from 'node:http'
import { isIP } from 'node:net'
import { hostname } from 'node:os'
import { type Address, isLoopback } from '../../base/config/address.js'
import type { ServerValues } from '../../base/config/server-keys.js'
import type { Failure } from '../../base/core/errors.js'
import type { Access, KeyName } from '../access/access.js'

/** Gives the reason to turn a request away, if there is one. */
export type Gate = (headers: IncomingHttpHeaders, method?: string) => Failure | undefined

export const openGate: Gate = () => undefined

export function keyGate(access: Access, key: KeyName): Gate {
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
export const idempotencyKeyRefused: Failure = {
  code: 'BAD_REQUEST',
  message: 'This call cannot honour an Idempotency-Key.',
  detail:
    'Leave the header out. Only one input to a model or a workflow, over HTTP, can be kept as a job.',
}

/** Also refuses an `Idempotency-Key`, unless the method is safe to repeat anyway. */
export function refusingIdempotencyKeys(gate: Gate): Gate {
  return (headers, method) =>
    gate(headers, method) ??
    (method === 'POST' && headers['idempotency-key'] ? idempotencyKeyRefused : undefined)
}

/**
 * For routes that take no token. A page on another site can make a browser send them requests, which
 * then name that site. Or it points its own name at this machine, and then they carry that name as
 * `Host`.
 */
export function browserGate(
  address: Address,
  config: Pick<ServerValues, 'allowed_hosts' | 'cors_allowed_origin'>,
  api: 'inference' | 'management' | 'metrics' = 'management',
): Gate {
  const { allowed_hosts: hosts = [], cors_allowed_origin: origins = [] } = config
  if (api !== 'management' && origins.includes('*')) return openGate
  const listed = hosts.map((host) => nameOf(host) ?? host)
  const own = ['localhost', hostname(), 'host' in address ? address.host : 'localhost']
  const known = new Set([...listed, ...own.map((it) => it.toLowerCase()), ...origins.map(nameOf)])
  const isKnown = (name: string): boolean =>
    known.has(name) || isIP(name.replace(/^\[|\]$/g, '')) !== 0 || name.endsWith('.localhost')
  // Elsewhere, programs call by names that only the network knows: a proxy's, or a Kubernetes service's.
  const checksEveryClient = api === 'management' && 'host' in address && isLoopback(address)
  const forbidden = (client: string, remedy: string): Failure => ({
    code: 'FORBIDDEN',
    message: `The ${api} API does not answer to ${client}${api === 'metrics' ? '' : ' while tokens are off'}.`,
    detail: `If it is yours, ${remedy}${api === 'metrics' ? '' : ', or turn tokens on'}.`,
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
