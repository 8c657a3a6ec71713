import { isAbsolute } from 'node:path'
import { ServeError } from '../../base/core/errors.js'
import type { Deployments } from '../../control/deploy/deployments.js'
import type { Exchange } from '../http/exchange.js'
import { type Route, route } from '../http/route.js'
import { aboutDeployments as about } from './about.js'

export function deploymentRoutes(deployments: Deployments): Route[] {
  async function submit(exchange: Exchange, body: Buffer): Promise<void> {
    const { file, base } = exchange.query
    if (base !== undefined && !isAbsolute(base))
      throw new ServeError(
        'BAD_REQUEST',
        'base must be the absolute path of a folder on the server',
      )
    const { report, isNew } = await deployments.submit(body, file || 'body', base)
    exchange.addHeader('location', `/deployments/${report.id}`)
    exchange.sendJson(isNew ? 202 : 200, report)
  }

  const idOf = (exchange: Exchange): string => exchange.param('id') ?? ''
  return [
    route('POST', '/deployments', about.submit, (it) => it.withBody((body) => submit(it, body))),
    route('GET', '/deployments', about.list, async (exchange) =>
      exchange.sendJson(200, { deployments: await deployments.list(exchange.query.model) }),
    ),
    route('GET', '/deployments/:id', about.read, async (exchange) =>
      exchange.sendJson(200, await deployments.get(idOf(exchange))),
    ),
    route('DELETE', '/deployments/:id', about.cancel, async (exchange) =>
      exchange.sendJson(200, await deployments.cancel(idOf(exchange))),
    ),
  ]
}
