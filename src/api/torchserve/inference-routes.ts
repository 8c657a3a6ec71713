import { ServeError } from '../../core/errors.js'
import type { InferenceRequest, Timing } from '../../core/inference.js'
import {
  mediaTypeOf,
  multipartType,
  parseMultipart,
  parseUrlEncoded,
  urlEncodedType,
} from '../../formats/forms.js'
import type { InferenceService } from '../../service/inference-service.js'
import type { Exchange } from '../http/exchange.js'
import { methods, type Route } from '../http/listener.js'

export function inferenceRoutes(service: InferenceService): Route[] {
  function predict(
    exchange: Exchange,
    model: string,
    body: Buffer,
    fields?: InferenceRequest['fields'],
  ): void {
    const { id, raw } = exchange
    const request = { id, headers: raw.headers, body, fields, version: exchange.param('version') }
    const cancel = service.infer(model, request, (outcome, timing) => {
      if (outcome.kind === 'done') exchange.send(200, outcome.payload, serverTiming(timing))
      else if (outcome.kind === 'chunk') exchange.sendChunk(outcome.payload, serverTiming(timing))
      else exchange.fail(outcome.failure, serverTiming(timing))
    })
    exchange.onClose(cancel)
  }

  return [
    {
      methods,
      paths: ['/ping'],
      key: 'none',
      handle(exchange) {
        const health = service.health()
        if (health.isHealthy) exchange.sendJson(200, { status: 'Healthy' })
        else exchange.sendJson(500, { status: 'Unhealthy', detail: health.cause })
      },
    },
    {
      methods,
      paths: [
        '/predictions/:model',
        '/predictions/:model/:version',
        '/predictions/:model/:version/*',
      ],
      key: 'inference',
      handle: (exchange) =>
        exchange.withBody((body) => predict(exchange, exchange.param('model') ?? '', body)),
    },
    {
      methods,
      paths: ['/models/:model/invoke', '/:model/predict', '/:model/:version/predict'],
      key: 'inference',
      handle: (exchange) =>
        exchange.withBody((body) =>
          predict(exchange, exchange.param('model') ?? '', body, exchange.query),
        ),
    },
    {
      methods,
      paths: ['/invocations'],
      key: 'inference',
      handle: (exchange) =>
        exchange.withBody(async (body) => {
          const { query } = exchange
          const model =
            query.model_name || service.onlyStartupModel() || (await modelNameField(exchange, body))
          if (!model) throw new ServeError('BAD_REQUEST', 'Parameter model_name is required.')
          predict(exchange, model, body, query)
        }),
    },
  ]
}

function serverTiming({ queueMs, runMs, batchSize }: Timing): string | undefined {
  if (batchSize === 0) return undefined
  return `queue;dur=${toHundredths(queueMs)}, run;dur=${toHundredths(runMs)}, batch;desc="${batchSize}"`
}

function toHundredths(ms: number): number {
  return Math.round(ms * 100) / 100
}

async function modelNameField({ raw }: Exchange, body: Buffer): Promise<string | undefined> {
  const contentType = raw.headers['content-type'] ?? ''
  const mediaType = mediaTypeOf(contentType)
  let parts = mediaType === urlEncodedType ? parseUrlEncoded(body) : []
  if (mediaType === multipartType) parts = await parseMultipart(body, contentType).catch(() => [])
  return parts.findLast(({ name }) => name === 'model_name')?.bytes.toString()
}
