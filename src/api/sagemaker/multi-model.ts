// The routes with which SageMaker loads and evicts the models of a multi-model endpoint.

import { isAbsolute } from 'node:path'
import { badRequest } from '../../base/core/errors.js'
import { anything } from '../../base/core/values.js'
import { readFields } from '../../base/formats/fields.js'
import { readJsonObject } from '../http/body-decoding.js'
import { type Route, route } from '../http/route.js'
import { json, object } from '../openapi/schemas.js'
import type { ApiContext } from '../routing.js'
import { ModelManagement } from '../torchserve/management.js'
import { listing, report } from '../torchserve/model-routes.js'

const loadSchema = { model_name: anything, url: anything }

export function multiModelRoutes({ management, repository }: ApiContext): Route[] {
  const models = new ModelManagement(management)
  return [
    route('POST', '/models', {
      description: 'Loads a model for SageMaker.',
      body: json(
        'The url is a path on this machine.',
        object({ model_name: 'string', url: 'string' }),
      ),
      responses: {
        200: report('It is warm.'),
        409: 'It is loaded already.',
        507: 'There is no room for it.',
      },
      async respond(exchange) {
        const given = { ...exchange.query, ...readJsonObject(await exchange.body(), exchange) }
        const { model_name: name, url } = readFields('The request', given, loadSchema)
        if (typeof name !== 'string' || typeof url !== 'string' || !isAbsolute(url))
          throw badRequest(
            'The body must be {"model_name", "url"}, where the url is an absolute path on this machine.',
          )
        await repository.loadIfRoom(name, url)
        return { status: `Model "${name}" is loaded.` }
      },
    }),
    route('GET', '/models', { ...listing, respond: ({ query }) => models.list(query) }),
    route('GET', '/models/:model', {
      description: 'Says that a model is loaded.',
      responses: { 200: json('It is.', object({ modelName: 'string', modelUrl: 'string' })) },
      respond(exchange) {
        const [model] = management.describe(exchange.param('model'), undefined)
        return { modelName: model?.name, modelUrl: model?.url }
      },
    }),
    route('DELETE', '/models/:model', {
      description: 'Unloads a model.',
      responses: { 200: report('It is unloaded.') },
      async respond(exchange) {
        const name = exchange.param('model')
        await management.unregister(name, undefined)
        return { status: `Model "${name}" is unloaded.` }
      },
    }),
  ].map((it) => ({ ...it, key: 'management' }))
}
