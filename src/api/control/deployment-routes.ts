import { isAbsolute } from 'node:path'
import { ServeError } from '../../core/errors.js'
import type { Deployments } from '../../deploy/deployments.js'
import type { Exchange } from '../http/exchange.js'
import type { Route } from '../http/route.js'
import { aboutDeployments } from './about.js'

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
    {
      methods: ['POST'],
      paths: ['/deployments'],
      about: aboutDeployments.submit,
      handle: (exchange) => exchange.withBody((body) => submit(exchange, body)),
    },
    {
      methods: ['GET'],
      paths: ['/deployments'],
      about: aboutDeployments.list,
      handle: async (exchange) =>
        exchange.sendJson(200, { deployments: await deployments.list(exchange.query.model) }),
    },
    {
      methods: ['GET'],
      paths: ['/deployments/:id'],
      about: aboutDeployments.read,
      handle: async (exchange) => exchange.sendJson(200, await deployments.get(idOf(exchange))),
    },
    {
      methods: ['DELETE'],
      paths: ['/deployments/:id'],
      about: aboutDeployments.cancel,
      handle: async (exchange) => exchange.sendJson(200, await deployments.cancel(idOf(exchange))),
    },
  ]
}
