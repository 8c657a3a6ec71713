// The routes of Text Embeddings Inference (TEI) and Hugging Face's Inference API. See docs/hugging-face.md.

import { wrongMethod } from '../../base/core/errors.js'
import type { Target } from '../../base/core/inference.js'
import type { Listing } from '../../serving/catalog.js'
import { kserveErrors } from '../http/errors.js'
import type { Exchange } from '../http/exchange.js'
import { type Route, route } from '../http/route.js'
import { findNamed } from '../openai/models.js'
import { rerank } from '../openai/rerank.js'
import { json, prediction } from '../openapi/schemas.js'
import { predict } from '../predictions.js'
import type { ApiContext } from '../routing.js'
import { predictRoute } from './classify.js'
import { embedRoutes } from './embed.js'
import { teiErrorResponses } from './errors.js'
import { infoRoutes } from './info.js'
import { rerankRoute } from './rerank.js'
import {
  chooseFitting,
  handlerOf,
  modelPath,
  modelsThat,
  nameIn,
  teiOperation,
  withQuery,
} from './route.js'
import { fitOf, hasTask } from './task-choice.js'
import { adapt, type Call, hubClientOf, needsAdapting, queryOf, readCall } from './tasks.js'
import { tokenizeRoute } from './tokenize.js'

export function huggingFaceRoutes(context: ApiContext): Route[] {
  return [
    ...embedRoutes(context),
    predictRoute(context),
    rerankRoute(context),
    tokenizeRoute(context),
    ...infoRoutes(context),
    taskRoute(context),
  ]
}

function taskRoute(context: ApiContext): Route {
  const { catalog } = context
  return route('POST', ['/', modelPath], {
    ...teiOperation,
    ...prediction,
    description: "Predicts as Hugging Face's Inference API does for the model's task.",
    responses: {
      ...prediction.responses,
      ...teiErrorResponses,
      405: json("No model has one of the hub's tasks. The error is TorchServe's.", 'object'),
    },
    handle(exchange) {
      const isNamed = (exchange.params.model ?? exchange.query.model) !== undefined
      if (!isNamed && modelsThat(catalog, hasTask).length === 0) {
        exchange.errorFormat = undefined
        return exchange.fail(wrongMethod)
      }
      return exchange.withBody((body) => {
        const call = readCall(exchange, body)
        const name = nameIn(exchange, { model: exchange.query.model ?? call.json?.model })
        const model = name ? findNamed(catalog, name) : chooseFitting(catalog, name, fitOf(call))
        if (handlerOf(model)?.output === 'score' && call.json?.texts !== undefined)
          rerank(context, exchange, {
            request: withQuery(call.json, exchange),
            body,
            model,
            isTei: true,
          })
        else predictTask(context, call, model, false)
      })
    },
  })
}

function predictTask(context: ApiContext, call: Call, model: Listing, asPrediction: boolean): void {
  const { exchange, body } = call
  const list = adapt(call, model, asPrediction)
  predict(context, exchange, model.target, body, { list, fields: queryOf(exchange) })
}

/**
 * For `/predictions`: takes the call if it is `huggingface_hub`'s, and the handler's own shapes are
 * not the ones that this client needs.
 */
export function hubPredictions(context: ApiContext) {
  const { catalog } = context
  return (exchange: Exchange, { name, version }: Target, body: Buffer): boolean => {
    if (hubClientOf(exchange) === undefined) return false
    // This client too shows only `error`.
    exchange.errorFormat = kserveErrors
    const { method, headers } = exchange.raw
    const mayBeJob = (headers.prefer ?? headers['idempotency-key']) !== undefined
    if (method !== 'POST' || mayBeJob || !catalog.has(name)) return false
    const model = catalog.find(name, version)
    const handler = handlerOf(model)
    if (handler === undefined || !needsAdapting(handler)) return false
    predictTask(context, readCall(exchange, body), model, true)
    return true
  }
}
