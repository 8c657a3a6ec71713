// The routes with which SageMaker loads and evicts the models of a multi-model endpoint.

import { isAbsolute } from 'node:path'
import { badRequest } from '../../base/core/errors.js'
import type { ModelStatus } from '../../base/core/servable.js'
import { anything, readFields } from '../../base/formats/fields.js'
import type { ManagementService } from '../../control/management-service.js'
import type { RepositoryService } from '../../control/repository-service.js'
import { readJsonObject } from '../calls/json-body.js'
import type { Exchange } from '../http/exchange.js'
import { type Route, route } from '../http/route.js'
import { aText, json, objectOf } from '../openapi/operation.js'
import { aboutCall, report } from '../torchserve/management-operations.js'
import { ModelCalls } from '../torchserve/model-calls.js'

const loadSchema = { model_name: anything, url: anything }

const about = {
  load: {
    description: 'Loads a model for SageMaker.',
    body: json('The url is a path on this machine.', objectOf({ model_name: aText, url: aText })),
    responses: {
      200: report('It is warm.'),
      409: 'It is loaded already.',
      507: 'There is no room for it.',
    },
  },
  read: {
    description: 'Says that a model is loaded.',
    responses: { 200: json('It is.', objectOf({ modelName: aText, modelUrl: aText })) },
  },
  unload: { description: 'Unloads a model.', responses: { 200: report('It is unloaded.') } },
}

export function multiModelRoutes(
  service: ManagementService,
  repository: RepositoryService,
): Route[] {
  const calls = new ModelCalls(service)
  const nameIn = (exchange: Exchange): string => exchange.param('model') ?? ''
  const describe = ({ name, url }: ModelStatus): object => ({ modelName: name, modelUrl: url })

  async function load(exchange: Exchange, body: Buffer): Promise<void> {
    const given = { ...exchange.query, ...readJsonObject(body, exchange) }
    const { model_name: name, url } = readFields('The request', given, loadSchema)
    if (typeof name !== 'string' || typeof url !== 'string' || !isAbsolute(url))
      throw badRequest(
        'The body must be {"model_name", "url"}, where the url is an absolute path on this machine.',
      )
    await repository.loadIfRoom(name, url)
    exchange.sendJson(200, { status: `Model "${name}" is loaded.` })
  }

  async function unload(exchange: Exchange): Promise<void> {
    await service.unregister(nameIn(exchange), undefined)
    exchange.sendJson(200, { status: `Model "${nameIn(exchange)}" is unloaded.` })
  }

  return [
    route('POST', '/models', about.load, (it) => it.withBody((body) => load(it, body))),
    route('GET', '/models', aboutCall('listModels'), (it) =>
      it.sendJson(200, calls.list(it.query)),
    ),
    route('GET', '/models/:model', about.read, (exchange) =>
      exchange.sendJson(200, service.describe(nameIn(exchange), undefined).map(describe)[0]),
    ),
    route('DELETE', '/models/:model', about.unload, unload),
  ].map((it) => ({ ...it, key: 'management' }))
}
