// Reranking as vLLM, Cohere and Text Embeddings Inference take it. See docs/openai.md.

import type { Payload } from '../../core/inference.js'
import { isRecord } from '../../core/records.js'
import { badRequest } from '../../formats/bad-request.js'
import { jsonType } from '../../formats/payload.js'
import type { Catalog, Listing } from '../../service/catalog.js'
import type { ItemList } from '../../service/list-calls.js'
import { jsonItem } from '../calls/items.js'
import { readJsonObject } from '../calls/json-body.js'
import type { Predictor } from '../calls/predictor.js'
import type { Route } from '../http/route.js'
import { aboutOpenAi } from './about.js'
import { openAiError } from './errors.js'
import { chooseModel } from './models.js'
import { findWithin, readResult, usageFields } from './results.js'

interface Order {
  readonly id: string
  readonly model: Listing
  readonly query: string
  readonly documents: readonly string[]
  readonly topN: number
  /** The body has `texts`, as for Text Embeddings Inference, whose answer is a bare list. */
  readonly isBare: boolean
  readonly returnsText: boolean
  readonly wantsRawScores: boolean
}

type Scored = readonly [index: number, score: number]

const scoreNames = ['relevance_score', 'score']

export function rerankRoute(catalog: Catalog, predict: Predictor): Route {
  return {
    methods: ['POST'],
    paths: ['/v1/rerank', '/v2/rerank', '/rerank'],
    about: aboutOpenAi.rerank,
    errorForm: openAiError,
    handle: (exchange) =>
      exchange.withBody((body) => {
        const order = readOrder(readJsonObject(body), exchange.id, catalog)
        const { target } = order.model
        const isWhole = target.kind === 'workflow'
        if (order.documents.length === 0) return exchange.send(200, answerTo(order, [], 0))
        predict(exchange, target, body, { list: isWhole ? asOneRun(order) : asPairs(order) })
      }),
  }
}

function readOrder(request: Record<string, unknown>, id: string, catalog: Catalog): Order {
  const { query, texts, return_documents, return_text } = request
  const model = chooseModel(catalog, request.model, 'cross_encoder')
  const isBare = request.documents === undefined && texts !== undefined
  const given = isBare ? texts : request.documents
  const documents = Array.isArray(given)
    ? given.map((it: unknown) => (isRecord(it) ? it.text : it))
    : undefined
  const topN = request.top_n ?? 0
  if (typeof query !== 'string') throw badRequest('"query" must be a text.')
  if (!documents?.every((it) => typeof it === 'string'))
    throw badRequest(
      `"${isBare ? 'texts' : 'documents'}" must be a list of texts, or of objects with a "text".`,
    )
  if (typeof topN !== 'number' || !Number.isInteger(topN) || topN < 0)
    throw badRequest('"top_n" must be a whole number. 0 is all.')
  return {
    id,
    model,
    query,
    documents,
    topN: topN || documents.length,
    isBare,
    returnsText: isBare ? return_text === true : return_documents !== false,
    wantsRawScores: request.raw_scores === true,
  }
}

function asPairs(order: Order): ItemList {
  const { model, query, documents } = order
  const counted = usageFields(model)
  const fields = counted && { ...counted, raw_scores: String(order.wantsRawScores) }
  const scores: Scored[] = []
  let tokens = 0
  return {
    count: documents.length,
    nameAt: (position) => `Document ${position}`,
    itemAt: (position) => ({
      ...jsonItem({ text: query, text_pair: documents[position] }),
      fields,
    }),
    keep(position, answer) {
      const result = readResult(answer)
      const score = findWithin(result.value, scoreNames, isScore)
      if (score === undefined) {
        throw badRequest(
          `${model.target.name} is no reranker: it does not answer a pair of texts with one score. If it is a cross-encoder, serve it with --handler cross_encoder.`,
        )
      }
      scores.push([position, score])
      tokens += result.tokens
    },
    join: () => answerTo(order, scores, tokens),
  }
}

/** A workflow sees all the documents, so that it can choose which of them to score. */
function asOneRun(order: Order): ItemList {
  const { model, query, documents, topN, wantsRawScores } = order
  let scores: Scored[] = []
  return {
    count: 1,
    nameAt: () => 'The request',
    itemAt: () => jsonItem({ query, documents, top_n: topN, raw_scores: wantsRawScores }),
    keep(_, answer) {
      const entries = findWithin(readResult(answer).value, ['results'], Array.isArray) ?? [
        undefined,
      ]
      scores = entries.map((entry: unknown, position): Scored => {
        const index = isRecord(entry) ? (entry.index ?? position) : position
        const score = findWithin(entry, scoreNames, isScore)
        if (score !== undefined && typeof index === 'number' && index in documents)
          return [index, score]
        throw badRequest(
          `${model.target.name} is no reranker: it must answer with a score for each document, or with a list of {"index", "score"}.`,
        )
      })
    },
    join: () => answerTo(order, scores, 0),
  }
}

function isScore(value: unknown): value is number {
  return Number.isFinite(value)
}

function answerTo(order: Order, scores: readonly Scored[], tokens: number): Payload {
  const best = scores
    .toSorted((one, other) => other[1] - one[1] || one[0] - other[0])
    .slice(0, order.topN)
  const textAt = (index: number) => order.returnsText && { text: order.documents[index] }
  const answer = order.isBare
    ? best.map(([index, score]) => ({ index, score, ...textAt(index) }))
    : {
        id: order.id,
        model: order.model.target.name,
        usage: { prompt_tokens: tokens, total_tokens: tokens },
        results: best.map(([index, score]) => ({
          index,
          relevance_score: score,
          document: textAt(index) || undefined,
        })),
      }
  return { contentType: jsonType, data: JSON.stringify(answer) }
}
