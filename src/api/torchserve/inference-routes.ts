import { errorFrom } from '../../core/errors.js'
import type { Target } from '../../core/inference.js'
import {
  mediaTypeOf,
  multipartType,
  parseMultipart,
  parseUrlEncoded,
  urlEncodedType,
} from '../../formats/forms.js'
import type { InferenceService } from '../../service/inference-service.js'
import type { Predictor } from '../calls/predictor.js'
import type { Exchange } from '../http/exchange.js'
import { methods, type Route } from '../http/route.js'
import { describeHealth, noModelName } from './inference-texts.js'

export function inferenceRoutes(service: InferenceService, predict: Predictor): Route[] {
  const modelRoute = (paths: string[], intent: 'explain' | undefined): Route => ({
    methods,
    paths,
    handle: (exchange) =>
      exchange.withBody((body) =>
        predict(exchange, modelOf(exchange), body, { intent, urlPath: exchange.param('*') ?? '' }),
      ),
  })
  return [
    {
      methods,
      paths: ['/ping'],
      handle(exchange) {
        const health = service.health()
        exchange.sendJson(health.isHealthy ? 200 : 500, describeHealth(health))
      },
    },
    modelRoute(
      [
        '/predictions/:model',
        '/predictions/:model/:version',
        '/predictions/:model/:version/*',
        '/v1/models/:model(^.+)::predict',
        '/v2/models/:model/infer',
      ],
      undefined,
    ),
    modelRoute(
      [
        '/explanations/:model',
        '/explanations/:model/:version',
        '/explanations/:model/:version/*',
        '/v1/models/:model(^.+)::explain',
        '/v2/models/:model/explain',
      ],
      'explain',
    ),
    {
      methods,
      paths: ['/models/:model/invoke', '/:model/predict', '/:model/:version/predict'],
      handle: (exchange) =>
        exchange.withBody((body) =>
          predict(exchange, modelOf(exchange), body, { fields: queryFields(exchange) }),
        ),
    },
    {
      methods,
      paths: ['/wfpredict/:name'],
      handle: (exchange) =>
        exchange.withBody((body) =>
          predict(
            exchange,
            { kind: 'workflow', name: exchange.param('name') ?? '', version: undefined },
            body,
          ),
        ),
    },
    {
      methods,
      paths: ['/invocations'],
      handle: (exchange) =>
        exchange.withBody(async (body) => {
          const model =
            exchange.query.model_name ||
            service.onlyStartupModel() ||
            (await modelNameField(exchange, body))
          if (!model) throw errorFrom(noModelName)
          predict(exchange, { kind: 'model', name: model, version: undefined }, body, {
            fields: queryFields(exchange),
          })
        }),
    },
  ]
}

function modelOf(exchange: Exchange): Target {
  return { kind: 'model', name: exchange.param('model') ?? '', version: exchange.param('version') }
}

/** For a handler, the last value of a repeated name counts, as in a form. */
function queryFields(exchange: Exchange): Record<string, string> {
  const names = Object.keys(exchange.query)
  return Object.fromEntries(names.map((name) => [name, exchange.queryValues(name).at(-1) ?? '']))
}

async function modelNameField({ raw }: Exchange, body: Buffer): Promise<string | undefined> {
  const contentType = raw.headers['content-type'] ?? ''
  const mediaType = mediaTypeOf(contentType)
  let parts = mediaType === urlEncodedType ? parseUrlEncoded(body) : []
  if (mediaType === multipartType) parts = await parseMultipart(body, contentType)
  return parts.findLast(({ name }) => name === 'model_name')?.bytes.toString()
}
