// TEI's /rerank. With `documents` in place of `texts`, it is the same as /v1/rerank.

import { readJsonObject } from '../http/body-decoding.js'
import { type Route, route } from '../http/route.js'
import { chooseModel } from '../openai/models.js'
import { rerank, rerankOperation } from '../openai/rerank.js'
import { openAiError } from '../openai/route.js'
import { anyOf, json, object, openAiErrorSchema, prediction } from '../openapi/schemas.js'
import type { ApiContext } from '../routing.js'
import { teiErrorResponses, teiErrorSchema } from './errors.js'
import { chooseFitting, type Fit, modelPath, nameIn, teiOperation, withQuery } from './route.js'

/** A classifier with one class is one too. */
const rerankers: Fit = {
  kind: 'reranker',
  fits: ({ input, output }) => input === 'text' && (output === 'score' || output === 'classes'),
  prefers: ({ output }) => output === 'score',
  takesOwn: true,
}

export function rerankRoute(context: ApiContext): Route {
  const { catalog } = context
  const { description, fields, response } = rerankOperation
  return route('POST', ['/rerank', `${modelPath}/rerank`], {
    ...teiOperation,
    description,
    headers: prediction.headers,
    body: json('The request.', object({ 'model?': 'string', ...fields })),
    responses: { ...prediction.responses, ...teiErrorResponses, 200: response },
    errorSchema: anyOf(teiErrorSchema, openAiErrorSchema),
    handle: (exchange) =>
      exchange.withBody((body) => {
        const given = readJsonObject(body, exchange)
        const isTei = (given.documents ?? undefined) === undefined
        if (!isTei) exchange.errorFormat = openAiError
        const request = withQuery(given, exchange)
        const name = nameIn(exchange, request)
        const model = isTei
          ? chooseFitting(catalog, name, rerankers)
          : chooseModel(catalog, name, 'rerank')
        rerank(context, exchange, { request, body, model, isTei })
      }),
  })
}
