// Reranking as vLLM, Cohere and Text Embeddings Inference take it. See docs/openai.md.

import { isRecord } from '../../base/core/collections.js'
import { badRequest } from '../../base/core/errors.js'
import type { Payload } from '../../base/core/inference.js'
import { anything, count, flag, numberType, text } from '../../base/core/values.js'
import { jsonType } from '../../base/formats/body.js'
import { clientFields, truncationFields } from '../../base/formats/client-fields.js'
import { only, readFields } from '../../base/formats/fields.js'
import { routeOptionsField } from '../../base/formats/route-options.js'
import type { Listing } from '../../serving/catalog.js'
import { type ItemList, jsonItem } from '../../serving/list-requests.js'
import type { Exchange } from '../http/exchange.js'
import type { Route } from '../http/route.js'
import { anyOf, json, object, optional, type Shape } from '../openapi/schemas.js'
import { predict } from '../predictions.js'
import type { ApiContext } from '../routing.js'
import { chooseModel, handlerNameFor } from './models.js'
import { fieldsFor, findWithin, readResult } from './results.js'
import { openAiRoute, textOptions } from './route.js'

const schema = {
  model: text,
  query: anything,
  documents: anything,
  texts: anything,
  top_n: numberType('a whole number, or 0 for all', (n) => Number.isInteger(n) && n >= 0),
  return_documents: flag,
  return_text: flag,
  raw_scores: flag,
  prompt_name: text,
  max_tokens_per_doc: count,
  max_chunks_per_doc: only(1),
  rank_fields: only(['text']),
  ...truncationFields,
  ...clientFields,
}

type Rerank = ReturnType<typeof readRerank>

type Scored = readonly [index: number, score: number]

const scoreNames = ['relevance_score', 'score']

const ranked = object({ results: [object({ index: 'integer', relevance_score: 'number' })] })
const bare = object({ index: 'integer', score: 'number' })

export const rerankOperation = {
  description: 'Puts documents in order of their relevance to a query.',
  fields: {
    query: 'string',
    ...optional({ documents: ['string'], texts: ['string'], top_n: 'integer' }),
    ...optional({ return_documents: 'boolean', return_text: 'boolean' }),
    ...optional({ raw_scores: 'boolean', max_tokens_per_doc: 'integer' }),
    ...textOptions,
  } satisfies Record<string, Shape>,
  response: json('The best first. For texts, a bare list.', anyOf(ranked, [bare])),
}

export function rerankRoute(context: ApiContext): Route {
  return openAiRoute(['/v1/rerank', '/v2/rerank'], {
    ...rerankOperation,
    handle(exchange, request, body) {
      const model = chooseModel(context.catalog, request.model, 'rerank')
      rerank(context, exchange, { request, body, model, isTei: false })
    },
  })
}

interface RerankCall {
  readonly request: unknown
  readonly body: Buffer
  readonly model: Listing
  /** It came to a route of Text Embeddings Inference. */
  readonly isTei: boolean
}

export function rerank(context: ApiContext, exchange: Exchange, call: RerankCall): void {
  const { target } = call.model
  const asked = readRerank(call, exchange.id)
  if (asked.documents.length === 0) {
    exchange.send(200, responseTo(asked, [], 0))
    return
  }
  const list = target.kind === 'workflow' ? asOneRun(asked) : asPairs(asked)
  predict(context, exchange, target, call.body, { list })
}

/** TEI's scores are a sigmoid, whatever the model's files say. Only a handler setting outranks that. */
export function teiScoreOptions({ target, servable }: Listing): Record<string, unknown> {
  const { builtInHandler, settings } = servable.first
  const { handler } = settings.document
  const isSet = isRecord(handler) && handler.activation !== undefined
  if (target.kind !== 'model' || builtInHandler?.output !== 'score' || isSet) return {}
  return { [routeOptionsField]: { function_to_apply: 'sigmoid' } }
}

function readRerank({ request: fields, model, isTei }: RerankCall, id: string) {
  const request = readFields('The request', fields, schema)
  const { query, texts, return_documents, return_text } = request
  // As for Text Embeddings Inference, the response to `texts` is a bare list.
  const isBare = isTei || texts !== undefined
  if (isBare && request.documents !== undefined)
    throw badRequest('The request has both "documents" and "texts". Send one of them.')
  if ((return_text ?? return_documents) !== (return_documents ?? return_text))
    throw badRequest('"return_text" and "return_documents" disagree. Send one of them.')
  const given = isBare ? texts : request.documents
  const documents = Array.isArray(given)
    ? given.map((it: unknown) => (isRecord(it) ? it.text : it))
    : undefined
  if (typeof query !== 'string') throw badRequest('"query" must be a text.')
  if (!documents?.every((it) => typeof it === 'string'))
    throw badRequest(
      `"${isBare ? 'texts' : 'documents'}" must be a list of texts, or of objects with a "text".`,
    )
  return {
    id,
    model,
    query,
    documents,
    topN: request.top_n || documents.length,
    isBare,
    returnsText: return_text ?? return_documents ?? !isBare,
    wantsRawScores: request.raw_scores === true,
    fields: fieldsFor(model, {
      truncate: request.truncate,
      truncation_direction: request.truncation_direction,
      prompt_name: request.prompt_name,
      max_tokens_per_doc: request.max_tokens_per_doc,
      // A workflow gets it in its body.
      raw_scores: (model.target.kind === 'model' && request.raw_scores) || undefined,
      ...(isTei && teiScoreOptions(model)),
    }),
  }
}

function asPairs(rerank: Rerank): ItemList {
  const { model, query, documents, fields } = rerank
  // With a topK of 1, its result would pass for one score, whichever class that is for.
  const classes = Number(model.servable.first.status().handlerSettings?.classes)
  const scores: Scored[] = []
  let tokens = 0
  return {
    count: documents.length,
    nameAt: (position) => `Document ${position}`,
    itemAt: (position) => ({
      ...jsonItem({ text: query, text_pair: documents[position] }),
      fields,
    }),
    keep(position, payload) {
      const result = readResult(payload)
      const score = findWithin(result.value, scoreNames, isScore)
      if (score === undefined || classes > 1) {
        throw badRequest(
          `${model.target.name} is no reranker: its response to a pair of texts is not one score. If it is a cross-encoder, serve it with --handler ${handlerNameFor('rerank')}.`,
        )
      }
      scores.push([position, score])
      tokens += result.tokens
    },
    join: () => responseTo(rerank, scores, tokens),
  }
}

/** A workflow sees all the documents, so that it can choose which of them to score. */
function asOneRun(rerank: Rerank): ItemList {
  const { model, query, documents, topN, wantsRawScores, fields } = rerank
  // A built-in handler scores them all.
  const top_n = model.servable.first.builtInHandler ? undefined : topN
  let scores: Scored[] = []
  return {
    count: 1,
    nameAt: () => 'The request',
    itemAt: () => ({
      ...jsonItem({ query, documents, top_n, raw_scores: wantsRawScores }),
      fields,
    }),
    keep(_, payload) {
      const entries = findWithin(readResult(payload).value, ['results'], Array.isArray) ?? [
        undefined,
      ]
      scores = entries.map((entry: unknown, position): Scored => {
        const place = entries.length === documents.length ? position : undefined
        const index = isRecord(entry) ? (entry.index ?? place) : place
        const score = findWithin(entry, scoreNames, isScore)
        if (score !== undefined && typeof index === 'number' && index in documents)
          return [index, score]
        throw badRequest(
          `${model.target.name} is no reranker: it must respond with a score for each document, or with a list of {"index", "score"}.`,
        )
      })
    },
    join: () => responseTo(rerank, scores, 0),
  }
}

function isScore(value: unknown): value is number {
  return Number.isFinite(value)
}

function responseTo(rerank: Rerank, scores: readonly Scored[], tokens: number): Payload {
  const best = scores
    .toSorted((one, other) => other[1] - one[1] || one[0] - other[0])
    .slice(0, rerank.topN)
  const textAt = (index: number) => rerank.returnsText && { text: rerank.documents[index] }
  const response = rerank.isBare
    ? best.map(([index, score]) => ({ index, score, ...textAt(index) }))
    : {
        id: rerank.id,
        model: rerank.model.target.name,
        usage: { prompt_tokens: tokens, total_tokens: tokens },
        results: best.map(([index, score]) => ({
          index,
          relevance_score: score,
          document: textAt(index) || undefined,
        })),
      }
  return { contentType: jsonType, data: JSON.stringify(response) }
}
