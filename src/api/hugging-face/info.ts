// TEI's /info and /health.

import { isRecord } from '../../base/core/collections.js'
import { ServeError } from '../../base/core/errors.js'
import { ownPackage } from '../../base/system/package.js'
import type { Listing } from '../../serving/catalog.js'
import type { Exchange } from '../http/exchange.js'
import { type Route, route } from '../http/route.js'
import { findNamed } from '../openai/models.js'
import { anyContent, json, object } from '../openapi/schemas.js'
import type { ApiContext } from '../routing.js'
import { rerankerLabel } from './classify.js'
import { teiError, teiErrorSchema } from './errors.js'
import { chooseFitting, handlerOf, modelPath, nameIn, teiOperation } from './route.js'
import { teiModels } from './tokenize.js'

export function infoRoutes({ catalog, inference }: ApiContext): Route[] {
  const probe = (
    path: string,
    description: string,
    causeOf: (it: Exchange) => string | undefined,
  ) =>
    route(['GET', 'HEAD'], path, {
      description,
      responses: { 200: anyContent('An empty body.'), 503: 'It cannot.' },
      errorFormat: teiError,
      errorSchema: teiErrorSchema,
      handle(exchange) {
        const health = inference.health()
        const error = health.isHealthy ? causeOf(exchange) : health.cause
        if (error === undefined) exchange.send(200, { contentType: 'text/plain', data: '' })
        else exchange.sendJson(503, { error, error_type: 'Unhealthy' })
      },
    })
  const info = object({
    model_id: 'string',
    model_type: 'object',
    max_input_length: 'integer',
    max_client_batch_size: 'integer',
    auto_truncate: 'boolean',
    version: 'string',
  })
  return [
    probe(
      '/health',
      'Says whether the server can take requests. It needs no key.',
      () => undefined,
    ),
    probe(`${modelPath}/health`, 'Says whether a model can take requests.', (exchange) =>
      findNamed(catalog, exchange.param('model')).isReady ? undefined : 'The model is not ready.',
    ),
    route('GET', ['/info', `${modelPath}/info`], {
      ...teiOperation,
      description: "Gives a text model's kind and limits.",
      responses: {
        200: json("In Text Embeddings Inference's terms.", info),
        422: 'Several models fit.',
        424: 'No model fits.',
      },
      respond: (it) => infoOf(chooseFitting(catalog, nameIn(it, it.query), teiModels)),
    }),
  ]
}

function infoOf(model: Listing): object {
  const { name, handlerSettings, outputs, settings, batchSize, workers } =
    model.servable.first.status()
  if (handlerSettings === undefined) {
    const detail = 'Its limits are known once a worker has loaded it.'
    throw new ServeError('UNAVAILABLE', `Model ${name} has not been loaded yet`, detail)
  }
  return {
    model_id: name,
    served_model_name: name,
    model_sha: null,
    model_dtype: outputs?.find((it) => it.name === handlerSettings.output)?.type,
    model_type: typeOf(model, handlerSettings),
    max_concurrent_requests: settings.jobQueueSize + model.servable.capacity,
    max_input_length: handlerSettings.maxLength,
    max_batch_tokens: settings.maxBatchTokens,
    max_batch_requests: batchSize,
    max_client_batch_size: handlerSettings.maxTexts,
    auto_truncate: handlerSettings.truncate,
    tokenization_workers: workers.length,
    version: ownPackage.version,
    sha: null,
    docker_label: null,
  }
}

function typeOf(
  model: Listing,
  { pooling, id2label: labels }: Readonly<Record<string, unknown>>,
): object {
  const output = handlerOf(model)?.output
  if (output === 'embedding')
    return { embedding: { pooling: String(pooling).replace('lasttoken', 'last_token') } }
  const id2label = isRecord(labels) ? labels : { 0: rerankerLabel }
  const label2id = Object.fromEntries(
    Object.entries(id2label).map(([id, name]) => [name, Number(id)]),
  )
  return { [output === 'score' ? 'reranker' : 'classifier']: { id2label, label2id } }
}
