import type { Target } from '../../base/core/inference.js'
import type { Catalog } from '../../serving/catalog.js'
import type { InferenceService } from '../../serving/inference-service.js'
import { predicting } from '../calls/about.js'
import type { Predictor } from '../calls/predictor.js'
import type { Exchange } from '../http/exchange.js'
import { methods, type Route, route } from '../http/route.js'
import type { About } from '../openapi/operation.js'
import { ping } from './inference-operations.js'
import { describeHealth } from './inference-texts.js'

const explaining = predicting("Asks a model's handler to explain its prediction.", undefined, {
  501: 'The handler gives no explanations.',
})
const older: About = {
  ...predicting("TorchServe's older path for a prediction."),
  isDeprecated: true,
}

/** A model's paths, of which the last hands its rest to the handler. */
function pathsUnder(prefix: string): string[] {
  return [`${prefix}/:model`, `${prefix}/:model/:version`, `${prefix}/:model/:version/*`]
}

export function inferenceRoutes(
  service: InferenceService,
  catalog: Catalog,
  predict: Predictor,
): Route[] {
  /** TorchServe keeps the query from a handler. A built-in text handler takes its parameters there. */
  const fieldsFor = (exchange: Exchange, target: Target): Record<string, unknown> | undefined =>
    exchange.raw.url?.includes('?') && catalog.readsText(target) ? exchange.queryFields : undefined
  const modelRoute = (paths: string[], about: About, intent?: 'explain'): Route =>
    route(methods, paths, about, (exchange) =>
      exchange.withBody((body) => {
        const [target, urlPath] = [modelOf(exchange), exchange.param('*') ?? '']
        predict(exchange, target, body, { intent, urlPath, fields: fieldsFor(exchange, target) })
      }),
    )
  const kservePaths = ['/v1/models/:model(^.+)::explain', '/v2/models/:model/explain']
  return [
    route(methods, '/ping', ping, (exchange) => {
      const health = service.health()
      exchange.sendJson(health.isHealthy ? 200 : 500, describeHealth(health))
    }),
    modelRoute(pathsUnder('/predictions'), predicting('Predicts with a model.')),
    modelRoute([...pathsUnder('/explanations'), ...kservePaths], explaining, 'explain'),
    route(methods, ['/:model/predict', '/:model/:version/predict'], older, (it) =>
      it.withBody((body) => predict(it, modelOf(it), body, { fields: it.queryFields })),
    ),
    route(methods, '/wfpredict/:name', predicting('Runs a workflow.'), (exchange) => {
      const name = exchange.param('name') ?? ''
      const target: Target = { kind: 'workflow', name, version: undefined }
      exchange.withBody((body) => predict(exchange, target, body))
    }),
  ]
}

function modelOf(exchange: Exchange): Target {
  return { kind: 'model', name: exchange.param('model') ?? '', version: exchange.param('version') }
}
