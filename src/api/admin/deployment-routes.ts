// Starts, lists and cancels deployments. See docs/deploying.md.

import { isAbsolute } from 'node:path'
import { badRequest } from '../../base/core/errors.js'
import { stageNames } from '../../control/deploy/record.js'
import { type Route, route } from '../http/route.js'
import { enumOf, field, json, object, optional } from '../openapi/schemas.js'
import type { ApiContext } from '../routing.js'
import { trafficFields, versionStatuses } from './traffic-routes.js'

const stage = object({
  name: enumOf(stageNames),
  state: 'string',
  attempts: 'integer',
  durationMs: 'number',
  ...optional({ summary: 'string', result: 'object' }),
})

const deployment = object({
  id: 'string',
  name: 'string',
  version: 'string',
  status: enumOf(['running', 'failed', 'cancelled', ...versionStatuses]),
  createdAt: 'date-time',
  source: 'string',
  stages: [stage],
  spec: 'object',
  ...optional({
    error: 'string',
    finishedAt: 'date-time',
    commit: 'string',
    architecture: 'string',
    parameters: 'integer',
    archive: object({ url: 'string', sha256: 'string', bytes: 'integer' }),
    settings: 'object',
    hardware: 'object',
    traffic: object(trafficFields),
  }),
})

export function deploymentRoutes({ deployments }: ApiContext): Route[] {
  return [
    route('POST', '/deployments', {
      description: 'Takes a model from its source to live traffic.',
      query: {
        base: field('string', 'The folder on the server at which relative paths start.'),
        file: field('string', "The spec's name in messages."),
      },
      async body() {
        const { specSchema } = await import('../../control/deploy/spec.js')
        return json('The spec, which may be YAML too.', specSchema)
      },
      responses: {
        200: json('The same spec was sent before.', deployment),
        202: json('It has begun.', deployment),
        405: 'The model API is off.',
        409: 'The version is taken, or the model is being deployed.',
        507: 'It cannot be saved.',
      },
      async handle(exchange) {
        const body = await exchange.body()
        const { file, base } = exchange.query
        if (base !== undefined && !isAbsolute(base))
          throw badRequest('base must be the absolute path of a folder on the server')
        const { report, isNew } = await deployments.submit(body, file || 'body', base)
        exchange.addHeader('location', `/deployments/${report.id}`)
        exchange.sendJson(isNew ? 202 : 200, report)
      },
    }),
    route('GET', '/deployments', {
      description: 'Lists the deployments.',
      query: { model: field('string', "Keeps only this model's.") },
      responses: { 200: json('The newest first.', object({ deployments: [deployment] })) },
      respond: async ({ query }) => ({ deployments: await deployments.list(query.model) }),
    }),
    route('GET', '/deployments/:id', {
      description: "Gives a deployment's stages and figures.",
      responses: { 200: json('Its record.', deployment) },
      respond: (exchange) => deployments.get(exchange.param('id')),
    }),
    route('DELETE', '/deployments/:id', {
      description: 'Rolls a running deployment back.',
      responses: { 200: json('Its record.', deployment) },
      respond: (exchange) => deployments.cancel(exchange.param('id')),
    }),
  ]
}
