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
  return embedders.fits(handler) || handler.output === 'classes'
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
  // Before 1.1.5, the client read the zero-shot pipeline's own result.
  const readsPipeline = /^(0\.|1\.0\.|1\.1\.[0-4]\b)/.test(hubClientOf(exchange) ?? '')
  const write = (response: Payload): string => {
    const result: Classes | Classes[] = JSON.parse(textOf(response))
    const results = [result].flat()
    const isZeroShot = results.some(isZeroShotResult)
    if (isZeroShot && readsPipeline) return textOf(response)
    const lists = results.map((it) => (isZeroShotResult(it) ? zeroShotLabels(it) : labelled(it)))
    // Text classification alone has a list of lists for one input too.
    const isNested = Array.isArray(result) || (handler.input === 'text' && !isZeroShot)
    return JSON.stringify(isNested ? lists : lists[0])
  }
  return listOfEach([withClassOptions(call) ?? item], (it) => it, { write, isBare: true })
}

export function asksForZeroShot({ exchange, json }: Call): boolean {
  const places = [json, json?.parameters, exchange.queryFields]
  return places.some((it) => isRecord(it) && 'candidate_labels' in it)
}

/** The fields that the handler gets from the URL. */
export function queryOf({ queryFields }: Exchange): Request {
  const { model: _, ...others } = queryFields
  return others
}

/** Undefined if there are no `parameters` of a classifier's. */
function withClassOptions(call: Call): Item | undefined {
  const { exchange, json } = call
  if (!isRecord(json?.parameters) || asksForZeroShot(call)) return undefined
  const options = pickFields('"parameters"', json.parameters, { top_k, function_to_apply })
  const { top_k: _, function_to_apply: __, ...parameters } = json.parameters
  const fields = { ...queryOf(exchange), [routeOptionsField]: options }
  return { ...jsonItem({ ...json, parameters }), fields }
}

interface ZeroShotResult {
  readonly labels: readonly string[]
  readonly scores: readonly number[]
}

type Classes = Scores | ZeroShotResult

function isZeroShotResult(result: Classes): result is ZeroShotResult {
  return Array.isArray(result.labels)
}

function zeroShotLabels({ labels, scores }: ZeroShotResult): object[] {
  return labels.map((label, at) => ({ label, score: scores[at] }))
}
