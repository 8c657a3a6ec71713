// What the routes that embed have in common: their inputs, and the vector in a response.

import { isRecord } from '../../base/core/collections.js'
import { badRequest } from '../../base/core/errors.js'
import type { InferenceRequest, Payload } from '../../base/core/inference.js'
import { type RouteOptions, routeOptionsField } from '../../base/formats/route-options.js'
import type { Listing } from '../../serving/catalog.js'
import { type Item, jsonItem, textItem } from '../../serving/list-requests.js'
import { anyOf } from '../openapi/schemas.js'
import { findWithin, isNumbers, readResult } from './results.js'

/** A text, or its token ids, which the worker checks. */
type Input = string | unknown[]

export const textsOrIds = anyOf('string', ['string'], ['integer'], [['integer']])

export function inputsIn(given: unknown, name: string): Input[] {
  const items: unknown[] = Array.isArray(given) && typeof given[0] !== 'number' ? given : [given]
  if (items.length > 0 && items.every((it) => typeof it === 'string' || Array.isArray(it)))
    return items
  throw badRequest(`"${name}" must be a text, or a list of one or more texts, or their token ids.`)
}

/** `ids` says whose the token ids are, if an input has some. */
export function itemsFor(
  { target, servable }: Listing,
  fields: InferenceRequest['fields'],
  ids: RouteOptions['ids'],
  options: RouteOptions,
): (input: Input) => Item {
  const ofText =
    options.normalize === undefined ? fields : { ...fields, [routeOptionsField]: options }
  const ofIds = { ...fields, [routeOptionsField]: { ...options, ids } }
  return (input) => {
    if (typeof input === 'string') return { ...textItem(input), fields: ofText }
    if (servable.first.builtInHandler?.openAiRoute === 'embeddings')
      return { ...jsonItem(input), fields: ofIds }
    throw badRequest(
      `Only the built-in embedding handler can check token ids, and ${target.name} has another. Send the texts; in LangChain, set check_embedding_ctx_length=False.`,
    )
  }
}

export function vectorIn(response: Payload, { target }: Listing) {
  const { value, tokens } = readResult(response)
  const vector = findWithin(value, ['embedding', 'embeddings'], isNumbers)
  if (vector !== undefined) return { vector, tokens }
  throw badRequest(
    `${target.name} is no embedding model: its response to a text is not a list of numbers.`,
  )
}

/** Only a model that was trained for it keeps its meaning when its vector is cut. */
export function cutterFor(
  dimensions: number | undefined,
  { target, servable }: Listing,
): (vector: number[]) => number[] {
  if (dimensions === undefined) return (vector) => vector
  const { handler } = (servable.last ?? servable.first).settings.document
  const mayCut = isRecord(handler) && String(handler.matryoshka).toLowerCase() === 'true'
  return (vector) => {
    if (dimensions === vector.length) return vector
    if (dimensions < vector.length && mayCut) return vector.slice(0, dimensions)
    const advice =
      dimensions > vector.length
        ? ''
        : ' If it was trained to be shortened, set the handler setting "matryoshka".'
    throw badRequest(
      `${target.name} gives ${vector.length} dimensions, not ${dimensions}.${advice}`,
    )
  }
}

/** Scaled to length 1. */
export function unit(vector: readonly number[]): number[] {
  const length = Math.sqrt(vector.reduce((sum, value) => sum + value * value, 0)) || 1
  return vector.map((value) => Math.fround(value / length))
}
