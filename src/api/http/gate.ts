import type { IncomingHttpHeaders } from 'node:http'
import { isIP } from 'node:net'
import { hostname } from 'node:os'
import type { Access, KeyName } from '../../access/access.js'
import { type Address, isLoopback } from '../../config/address.js'
import type { ServerValues } from '../../config/server-keys.js'
import type { Failure } from '../../core/errors.js'

/** Gives the reason to turn a request away, if there is one. */
export type Gate = (headers: IncomingHttpHeaders) => Failure | undefined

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

/**
 * For the management API while tokens are off. A page on another site can make a browser send it
 * requests, which then carry that site's `Origin`. Or it points its own name at this machine, and
 * then they carry that name as `Host`.
 */
export function browserGate(
  address: Address,
  config: Pick<ServerValues, 'allowed_hosts' | 'cors_allowed_origin'>,
): Gate {
  const listed = (config.allowed_hosts ?? []).map((host) => nameOf(host) ?? host)
  const own = ['localhost', hostname(), 'host' in address ? address.host : 'localhost']
  const known = new Set([...listed, ...own.map((name) => name.toLowerCase())])
  const isKnown = (name: string): boolean =>
    known.has(name) || isIP(name.replace(/^\[|\]$/g, '')) !== 0 || name.endsWith('.localhost')
  // Elsewhere, programs call by names that only the network knows, such as a Kubernetes service's.
  const checksEveryCaller = 'host' in address && isLoopback(address)

  return (headers) => {
    const { host, origin } = headers
    const isHostChecked = host !== undefined && (checksEveryCaller || isFromBrowser(headers))
    if (isHostChecked && !isKnown(nameOf(host) ?? '')) {
      return forbidden(`the host name ${host}`, 'add that name to allowed_hosts')
    }
    if (origin === undefined || config.cors_allowed_origin?.includes(origin)) return undefined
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

/** A page can change its `User-Agent` only by calls that would also send `Origin` to change anything. */
function isFromBrowser({ origin, 'user-agent': agent = '' }: IncomingHttpHeaders): boolean {
  return origin !== undefined || (agent.startsWith('Mozilla/') && !agent.includes('PowerShell'))
}

function forbidden(caller: string, remedy: string): Failure {
  return {
    code: 'FORBIDDEN',
    message: `The management API does not answer to ${caller} while tokens are off.`,
    detail: `If it is yours, ${remedy}, or turn tokens on.`,
  }
}
