// OpenAI's /v1/models, and which model a request to its other routes means.

import { badRequest, ServeError, unknownPath } from '../../base/core/errors.js'
import type { OpenAiRoute } from '../../base/core/handler-description.js'
import { builtInHandlers } from '../../base/system/built-in-handlers.js'
import type { Catalog, Listing } from '../../serving/catalog.js'
import { type Route, route } from '../http/route.js'
import { json, object } from '../openapi/schemas.js'
import type { ApiContext } from '../routing.js'
import { openAiError } from './route.js'

/** KServe's first protocol has the same paths, so each body serves both. */
export function modelListRoutes({ catalog }: ApiContext): Route[] {
  const created = Math.floor(performance.timeOrigin / 1000)
  const describe = ({ target: { name }, isReady }: Listing): object => ({
    id: name,
    object: 'model',
    created,
    owned_by: 'ortserve',
    name,
    ready: isReady,
  })
  const schema = object({
    id: 'string',
    object: 'string',
    created: 'integer',
    owned_by: 'string',
    name: 'string',
    ready: 'boolean',
  })
  return [
    route('GET', '/v1/models', {
      description: 'Lists the models and workflows.',
      responses: { 200: json('By name.', object({ data: [schema] })) },
      errorFormat: openAiError,
      respond() {
        const all = catalog.list()
        return { object: 'list', data: all.map(describe), models: all.map((it) => it.target.name) }
      },
    }),
    route('GET', '/v1/models/:model', {
      description: 'Says whether a model or a workflow is ready.',
      responses: { 200: json('It is served.', schema) },
      errorFormat: openAiError,
      respond: (exchange) => describe(findNamed(catalog, exchange.param('model'))),
    }),
    // A misspelt `:predict` lands here. As in TorchServe, its path is what is wrong, not its method.
    route('POST', '/v1/models/:model', { handle: (exchange) => exchange.fail(unknownPath) }),
  ]
}

/** Clients often give a hub model's whole name, of which only the last part is its name here. */
export function findNamed(catalog: Catalog, name: string): Listing {
  const found = [name, name.slice(name.lastIndexOf('/') + 1)].find((it) => catalog.has(it))
  if (found !== undefined) return catalog.find(found)
  const message = `Model not found: ${name.slice(0, 200)}`
  throw new ServeError('MODEL_NOT_FOUND', message, 'GET /v1/models lists those that are served.')
}

/** With no name, the only model whose built-in handler is for this route, else the only one of all. */
export function chooseModel(catalog: Catalog, name: unknown, route: OpenAiRoute): Listing {
  if (typeof name === 'string' && name !== '') return requireInput(findNamed(catalog, name), route)
  const fitting = catalog
    .list()
    .filter(
      ({ target, servable }) =>
        target.kind === 'model' && servable.first.builtInHandler?.openAiRoute === route,
    )
  const only = fitting.length === 1 ? fitting[0] : catalog.findOnly()
  if (only !== undefined && (name ?? '') === '') return requireInput(only, route)
  throw badRequest('"model" must name a model. GET /v1/models lists them.')
}

function requireInput(listing: Listing, route: OpenAiRoute): Listing {
  const { builtInHandler } = listing.servable.first
  const input = route === 'transcriptions' ? 'audio' : 'text'
  // An answer or an entity has a score too, which is no relevance.
  const isOtherTask = input === 'text' && builtInHandler?.output === 'json'
  if (builtInHandler === undefined || (builtInHandler.input === input && !isOtherTask))
    return listing
  const problem = builtInHandler.input === input ? 'is for another task' : `takes no ${input}`
  throw badRequest(
    `${listing.target.name} has the ${builtInHandler.name} handler, which ${problem}. Serve it with --handler ${handlerNameFor(route)}, or name another model.`,
  )
}

export function handlerNameFor(route: OpenAiRoute): string | undefined {
  return builtInHandlers.find(({ openAiRoute }) => openAiRoute === route)?.name
}
