// What the web console needs of the management port: its files, a server's totals, and predictions.

import { readFile } from 'node:fs/promises'
import type { Failure } from '../../base/core/errors.js'
import { assetPath } from '../../base/system/package.js'
import type { Exchange } from '../http/exchange.js'
import { type Route, route } from '../http/route.js'
import { readPreferences } from '../jobs.js'
import { json, mapOf, object } from '../openapi/schemas.js'
import type { ApiContext } from '../routing.js'

/** Each is a route of its own, so no part of a request ever names a file. */
const assetTypes = {
  'main.js': 'text/javascript; charset=utf-8',
  'main.css': 'text/css; charset=utf-8',
  'icon.svg': 'image/svg+xml',
  'licenses.txt': 'text/plain; charset=utf-8',
}

const fileHeaders = {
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
  route(methods, '/console', { handle: sendPage }),
  ...Object.entries(assetTypes).map(([name, type]) =>
    route(methods, `/console/${name}`, { handle: (it) => sendFile(it, name, type) }),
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
  for (const [header, value] of Object.entries(fileHeaders)) exchange.addHeader(header, value)
  exchange.send(200, { contentType, data })
}

export function statsRoute({ metrics }: ApiContext): Route {
  const histogram = object({ bounds: ['number'], counts: ['integer'], sum: 'number' })
  const timed = { name: 'string', durationSeconds: histogram } as const
  const served = { ...timed, outcomes: mapOf('integer'), running: 'integer' } as const
  const node = object({ ...timed, attempts: 'integer', errors: 'integer', skips: 'integer' })
  const queue = { batchSize: histogram, queued: 'integer', workers: 'integer' } as const
  const stats = object({
    models: [object({ ...served, version: 'string', ...queue })],
    workflows: [object({ ...served, nodes: [node] })],
  })
  return route('GET', '/stats', {
    description: "Gives this server's totals, each since its model or workflow was loaded.",
    responses: {
      200: json("A histogram's counts are by bucket, and its last bucket has no bound.", stats),
    },
    // Indented, each bucket would take a line.
    handle: (it) =>
      it.send(200, { contentType: 'application/json', data: JSON.stringify(metrics.stats()) }),
  })
}

const offered = ['/predictions/:model', '/predictions/:model/:version', '/wfpredict/:name']

const noJobRoutes: Failure = {
  code: 'BAD_REQUEST',
  message: 'The routes under /inference do not take "Prefer: respond-async".',
  detail:
    "A job's result is not served here. Send it to the inference port, or wait with an Idempotency-Key.",
}

/**
 * The inference API's predictions for the management port, which may be the only one that a browser
 * reaches. They have a prefix because TorchServe gives 404 there. So that no link can open a
 * model's response as a page of the console's origin, they take only POST, and leave out a job's routes.
 */
export function consolePredictionRoutes(predictionRoutes: readonly Route[]): Route[] {
  return predictionRoutes.map((original) => {
    const paths = original.paths.filter((it) => offered.includes(it)).map((it) => `/inference${it}`)
    const { Prefer: _prefer, ...headers } = original.headers ?? {}
    const { 202: _accepted, ...responses } = original.responses ?? {}
    return route('POST', paths, {
      ...original,
      key: 'inference',
      headers,
      responses,
      handle: (exchange) =>
        readPreferences(exchange.raw.headers.prefer).respondAsync
          ? exchange.fail(noJobRoutes)
          : original.handle(exchange),
    })
  })
}
