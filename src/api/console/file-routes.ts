import { readFile } from 'node:fs/promises'
import { assetPath } from '../../base/system/package.js'
import type { Exchange } from '../http/exchange.js'
import { type Route, route } from '../http/route.js'

/** Each is a route of its own, so no part of a request ever names a file. */
const assetTypes = {
  'main.js': 'text/javascript; charset=utf-8',
  'main.css': 'text/css; charset=utf-8',
  'icon.svg': 'image/svg+xml',
  'licenses.txt': 'text/plain; charset=utf-8',
}

const headers = {
  'content-security-policy': [
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "connect-src 'self'",
    "img-src 'self' blob:",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
  ].join('; '),
  'x-content-type-options': 'nosniff',
  'referrer-policy': 'no-referrer',
  'cache-control': 'no-cache',
}

const methods = ['GET', 'HEAD'] as const

export const consoleFileRoutes: readonly Route[] = [
  route(methods, '/console', 'unlisted', sendPage),
  ...Object.entries(assetTypes).map(([name, type]) =>
    route(methods, `/console/${name}`, 'unlisted', (it) => sendFile(it, name, type)),
  ),
]

/** The router ignores a last slash, but the page's relative links need it. */
async function sendPage(exchange: Exchange): Promise<void> {
  if (exchange.raw.url?.split('?')[0]?.endsWith('/'))
    return sendFile(exchange, 'index.html', 'text/html; charset=utf-8')
  // Relative, so that it holds behind a proxy that adds a prefix.
  exchange.addHeader('location', 'console/')
  exchange.send(302, { contentType: 'text/plain', data: '' })
}

async function sendFile(exchange: Exchange, name: string, contentType: string): Promise<void> {
  const data = await readFile(assetPath(`src/api/console/ui/${name}`))
  for (const [header, value] of Object.entries(headers)) exchange.addHeader(header, value)
  exchange.send(200, { contentType, data })
}
