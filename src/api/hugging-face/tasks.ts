// Hugging Face's Inference API: one URL, and the request and response of the model's own task.

import { isRecord } from '../../base/core/collections.js'
import type { BuiltInHandler } from '../../base/core/handler-description.js'
import type { Payload } from '../../base/core/inference.js'
import {
  jsonType,
  mediaTypeOf,
  startsAsJson,
  textOf,
  urlEncodedType,
} from '../../base/formats/body.js'
import { pickFields } from '../../base/formats/fields.js'
import { routeOptionsField, routeOptionsSchema } from '../../base/formats/route-options.js'
import type { Listing } from '../../serving/catalog.js'
import { type Item, type ItemList, jsonItem } from '../../serving/list-requests.js'
import { readJsonObject } from '../http/body-decoding.js'
import type { Exchange } from '../http/exchange.js'
import { labelled, type Scores } from './classify.js'
import { asksForSimilarity, embedders, embeddingsOf, similaritiesOf } from './embed.js'
import { listOfEach } from './results.js'
import { handlerOf, type Request, withQuery } from './route.js'

export const zeroShot = 'zero-shot-classification'

const { top_k, function_to_apply } = routeOptionsSchema

/** A request as it arrived. */
export interface Call {
  readonly exchange: Exchange
  readonly body: Buffer
  /** Undefined unless the body is a JSON object. */
  readonly json: Request | undefined
}

export function readCall(exchange: Exchange, body: Buffer): Call {
  const type = mediaTypeOf(exchange.raw.headers['content-type'])
  const start = body.toString('utf8', 0, 64)
  const mayBeJson = [jsonType, urlEncodedType, ''].includes(type) && startsAsJson(start)
  const isObject = mayBeJson && start.trimStart().startsWith('{')
  return { exchange, body, json: isObject ? readJsonObject(body, exchange) : undefined }
}

/** The version of Python's `huggingface_hub`, if that is the client. */
export function hubClientOf({ raw }: Exchange): string | undefined {
  return /\bhf_hub\/(\d[\d.]*)/.exec(raw.headers['user-agent'] ?? '')?.[1]
}

/** Whether its requests or responses on `/predictions` differ from the Inference API's. */
export function needsAdapting(handler: BuiltInHandler): boolean {
  return embedders.fits(handler) || handler.output === 'classes' || handler.tasks[0] === zeroShot
}

/** The call as the model takes it. Undefined if it passes both ways as it is. */
export function adapt(call: Call, model: Listing, asPrediction: boolean): ItemList | undefined {
  const { exchange, body, json } = call
  const handler = handlerOf(model)
  if (handler === undefined || !needsAdapting(handler)) return undefined
  if (embedders.fits(handler)) {
    if (json === undefined) return undefined
    const request = withQuery(json, exchange)
    return asksForSimilarity(request)
      ? similaritiesOf(request, model)
      : embeddingsOf(request, model, asPrediction)
  }
  const item = { body, contentType: exchange.raw.headers['content-type'] ?? '' }
  if (handler.output === 'classes') {
    const write = (response: Payload): string => {
      const result: Scores | Scores[] = JSON.parse(textOf(response))
      const lists = [result].flat().map(labelled)
      // For one text there is a list of one list, and for one image just the list.
      return JSON.stringify(handler.input === 'text' || Array.isArray(result) ? lists : lists[0])
    }
    return listOfEach([withClassOptions(call) ?? item], (it) => it, { write, isBare: true })
  }
  // Before 1.1.5, the client read the pipeline's own result.
  if (/^(0\.|1\.0\.|1\.1\.[0-4]\b)/.test(hubClientOf(exchange) ?? '')) return undefined
  return listOfEach([item], (it) => it, { write: zeroShotLabels, isBare: true })
}

/** The fields that the handler gets from the URL. */
export function queryOf({ queryFields }: Exchange): Request {
  const { model: _, ...others } = queryFields
  return others
}

/** Undefined if there are no `parameters`. */
function withClassOptions({ exchange, json }: Call): Item | undefined {
  if (!isRecord(json?.parameters)) return undefined
  const options = pickFields('"parameters"', json.parameters, { top_k, function_to_apply })
  const { top_k: _, function_to_apply: __, ...parameters } = json.parameters
  const fields = { ...queryOf(exchange), [routeOptionsField]: options }
  return { ...jsonItem({ ...json, parameters }), fields }
}

interface ZeroShotResult {
  readonly labels: readonly string[]
  readonly scores: readonly number[]
}

function zeroShotLabels(response: Payload): string {
  const result: ZeroShotResult | ZeroShotResult[] = JSON.parse(textOf(response))
  const lists = [result]
    .flat()
    .map(({ labels, scores }) => labels.map((label, at) => ({ label, score: scores[at] })))
  return JSON.stringify(Array.isArray(result) ? lists : lists[0])
}
