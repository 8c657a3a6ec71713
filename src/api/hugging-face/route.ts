// What Hugging Face's routes have in common: their paths, their errors, and which model they mean.

import { badRequest } from '../../base/core/errors.js'
import type { BuiltInHandler } from '../../base/core/handler-description.js'
import { ignored } from '../../base/core/values.js'
import { clientFields, serviceOptions, truncationFields } from '../../base/formats/client-fields.js'
import { preview } from '../../base/formats/messages.js'
import type { Catalog, Listing } from '../../serving/catalog.js'
import type { ItemList } from '../../serving/list-requests.js'
import { readJsonObject } from '../http/body-decoding.js'
import type { Exchange } from '../http/exchange.js'
import { type Route, route } from '../http/route.js'
import { findNamed } from '../openai/models.js'
import { type Content, field, json, object, prediction, type Shape } from '../openapi/schemas.js'
import { predict } from '../predictions.js'
import type { ApiContext } from '../routing.js'
import { TeiError, teiError, teiErrorResponses, teiErrorSchema } from './errors.js'

/** A base URL that names a model, as on Hugging Face's own service. */
export const modelPath = '/hf-inference/models/:model'

export type Request = Readonly<Record<string, unknown>>

/** Which models a route takes. */
export interface Fit {
  /** Completes "It is no ...". */
  readonly kind: string
  fits(handler: BuiltInHandler): boolean
  /** Of those, the ones to choose from when none is named, if there are any. */
  prefers?(handler: BuiltInHandler, model: Listing): boolean
  /** A handler of the user's, or a workflow, may be named too. */
  readonly takesOwn?: true
}

/** The fields that any of the routes takes. */
export const commonFields = { model: ignored, options: serviceOptions, ...clientFields }

export const textFields = { ...commonFields, ...truncationFields }

export const teiOperation = {
  query: { model: field('string', 'It may be left out if only one fits.') },
  errorFormat: teiError,
  errorSchema: teiErrorSchema,
}

interface ListRoute {
  readonly description: string
  readonly fit: Fit
  readonly fields: Readonly<Record<string, Shape>>
  readonly response: Content
  listOf(request: Request, model: Listing): ItemList
  /** The default version takes it, since it would tell a canary nothing. */
  readonly runsNoModel?: true
}

export function listRoute(context: ApiContext, path: string, given: ListRoute): Route {
  return route('POST', [path, modelPath + path], {
    ...teiOperation,
    description: given.description,
    headers: prediction.headers,
    body: json('The request.', object({ 'model?': 'string', ...given.fields })),
    responses: { ...prediction.responses, ...teiErrorResponses, 200: given.response },
    handle: (exchange) =>
      exchange.withBody((body) => {
        const request = withQuery(readJsonObject(body, exchange), exchange)
        const model = chooseFitting(context.catalog, nameIn(exchange, request), given.fit)
        const target = given.runsNoModel
          ? { ...model.target, version: model.version }
          : model.target
        predict(context, exchange, target, body, { list: given.listOf(request, model) })
      }),
  })
}

/** Some clients can be given nothing but a URL. */
export function withQuery(request: Request, { queryFields }: Exchange): Request {
  for (const [key, value] of Object.entries(queryFields)) {
    if (String(request[key] ?? value) !== String(value))
      throw badRequest(`The query and the body give ${preview(key)} different values.`)
  }
  return { ...request, ...queryFields }
}

export function nameIn({ params }: Exchange, { model }: Request): string | undefined {
  const name = params.model ?? model ?? undefined
  if (name !== undefined && typeof name !== 'string')
    throw badRequest(`"model" must be a model's name, not ${preview(name)}.`)
  if (name === (model ?? name)) return name
  throw badRequest(`The path names ${preview(name)}, and "model" names ${preview(model)}.`)
}

/** Those with a built-in handler that `fits`. */
export function modelsThat(catalog: Catalog, fits: Fit['fits']): Listing[] {
  return catalog.list().filter((model) => {
    const handler = handlerOf(model)
    return handler !== undefined && fits(handler)
  })
}

export function chooseFitting(catalog: Catalog, name: string | undefined, fit: Fit): Listing {
  const all = name ? [] : modelsThat(catalog, fit.fits)
  const preferred = all.filter((it) => {
    const handler = handlerOf(it)
    return handler && fit.prefers?.(handler, it)
  })
  const fitting = preferred.length > 0 ? preferred : all
  if (fitting.length > 1) {
    const names = fitting.slice(0, 20).map(({ target }) => target.name)
    throw badRequest(
      `Several models fit: ${names.join(', ')}. Name one with "model", in the body or the query, or with the base URL ${modelPath.replace(':model', 'NAME')}.`,
    )
  }
  const model = name ? findNamed(catalog, name) : (fitting[0] ?? catalog.findOnly())
  if (model === undefined)
    throw new TeiError('Backend', `No ${fit.kind} is served. GET /v1/models lists the models.`)
  const handler = handlerOf(model)
  if (handler === undefined ? fit.takesOwn : fit.fits(handler)) return model
  const has = handler ? `the ${handler.name} handler` : 'a handler or a workflow of its own'
  throw new TeiError('Backend', `${model.target.name} is no ${fit.kind}: it has ${has}.`)
}

/** Undefined for a workflow, whose first node says nothing of its response. */
export function handlerOf({ target, servable }: Listing): BuiltInHandler | undefined {
  return target.kind === 'model' ? servable.first.builtInHandler : undefined
}

export function requireSome(inputs: unknown, name = 'inputs'): void {
  if (Array.isArray(inputs) && inputs.length === 0)
    throw new TeiError('Empty', `"${name}" cannot be empty.`)
}
