// The addresses that the server listens on.
import { isIPv4 } from 'node:net'
import { unquote, type ValueType } from '../core/values.js'

export type Address =
  | { readonly host: string; readonly port: number; readonly isSecure?: true }
  | { readonly path: string }

export function listenAddress(plainPort: number, securePort: number): ValueType<Address> {
  return {
    expected: 'http://HOST:PORT, https://HOST:PORT or unix:/PATH',
    parse(raw) {
      const address = unquote(String(raw))
      if (/^unix:./.test(address)) return { path: address.slice('unix:'.length) }
      const parts = /^(?:https?:\/\/)?(?:\[([\da-f:.]+)\]|([\w.-]+))(?::(\d+))?\/?$/i.exec(address)
      const isHttps = /^https:/i.test(address)
      const host = parts?.[1] ?? parts?.[2]
      const port = Number(parts?.[3] ?? (isHttps ? securePort : plainPort))
      if (host === undefined || /^\d+$/.test(host) || port > 65535) return undefined
      return isHttps ? { host, port, isSecure: true } : { host, port }
    },
  }
}

export function isSecure(address: Address): boolean {
  return 'isSecure' in address
}

export function formatAddress(address: Address): string {
  if ('path' in address) return `unix:${address.path}`
  const host = address.host.includes(':') ? `[${address.host}]` : address.host
  return `${isSecure(address) ? 'https' : 'http'}://${host}:${address.port}`
}

export function isLoopback(address: Address): boolean {
  if ('path' in address) return true
  const { host } = address
  return host === 'localhost' || host === '::1' || (isIPv4(host) && host.startsWith('127.'))
}

/** Port 0 asks for any free port, so two such addresses never share a listener. */
export function isSameAddress(one: Address, other: Address): boolean {
  return formatAddress(one) === formatAddress(other) && !('port' in one && one.port === 0)
}
