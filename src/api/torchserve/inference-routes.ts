import type { Target } from '../../core/inference.js'
import type { Catalog } from '../../service/catalog.js'
import type { InferenceService } from '../../service/inference-service.js'
import { predicting } from '../calls/about.js'
import { queryFields } from '../calls/fields.js'
import type { Predictor } from '../calls/predictor.js'
import type { Exchange } from '../http/exchange.js'
import { methods, type Route } from '../http/route.js'
import { ping } from './inference-operations.js'
import { describeHealth } from './inference-texts.js'

const explaining = predicting("Asks a model's handler to explain its prediction.", undefined, {
  501: 'The handler gives no explanations.',
})

export function inferenceRoutes(
  service: InferenceService,
  catalog: Catalog,
  predict: Predictor,
): Route[] {
  /** TorchServe keeps the query from a handler. A built-in text handler takes its parameters there. */
  const fieldsFor = (exchange: Exchange, target: Target): Record<string, unknown> | undefined =>
    exchange.raw.url?.includes('?') && catalog.readsText(target) ? queryFields(exchange) : undefined
  const modelRoute = (paths: string[], intent: 'explain' | undefined): Route => ({
    methods,
    paths,
    about: intent === undefined ? predicting('Predicts with a model.') : explaining,
    handle: (exchange) =>
      exchange.withBody((body) => {
        const [target, urlPath] = [modelOf(exchange), exchange.param('*') ?? '']
        predict(exchange, target, body, { intent, urlPath, fields: fieldsFor(exchange, target) })
      }),
  })
  return [
    {
      methods,
      paths: ['/ping'],
      about: ping,
      handle(exchange) {
        const health = service.health()
        exchange.sendJson(health.isHealthy ? 200 : 500, describeHealth(health))
      },
    },
    modelRoute(
      ['/predictions/:model', '/predictions/:model/:version', '/predictions/:model/:version/*'],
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
      paths: ['/:model/predict', '/:model/:version/predict'],
      about: { ...predicting("TorchServe's older path for a prediction."), isDeprecated: true },
      handle: (exchange) =>
        exchange.withBody((body) =>
          predict(exchange, modelOf(exchange), body, { fields: queryFields(exchange) }),
        ),
    },
    {
      methods,
      paths: ['/wfpredict/:name'],
      about: predicting('Runs a workflow.'),
      handle: (exchange) =>
        exchange.withBody((body) =>
          predict(
            exchange,
            { kind: 'workflow', name: exchange.param('name') ?? '', version: undefined },
            body,
          ),
        ),
    },
  ]
}

function modelOf(exchange: Exchange): Target {
  return { kind: 'model', name: exchange.param('model') ?? '', version: exchange.param('version') }
}
