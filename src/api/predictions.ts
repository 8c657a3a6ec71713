// Predictions over HTTP: TorchServe's routes, and `predict`, which the other protocols' routes call too.

import { badRequest } from '../base/core/errors.js'
import type {
  InferenceRequest,
  OutcomeListener,
  ResponseListener,
  Target,
} from '../base/core/inference.js'
import { duration } from '../base/core/values.js'
import type { ItemList } from '../serving/list-requests.js'
import { shortIdOf } from '../storage/job-store.js'
import { scopeSequenceId } from './access/keys.js'
import type { Exchange } from './http/exchange.js'
import { anyMethod, type Route, route } from './http/route.js'
import { jobPrediction, readJobOptions, runAsJob } from './jobs.js'
import type { ApiContext } from './routing.js'
import { describePredictions } from './torchserve/api-description.js'

/** Gives true if it has taken the call, for a client that needs other shapes than the handler's. */
type Adapter = (exchange: Exchange, target: Target, body: Buffer) => boolean

export function predictionRoutes(context: ApiContext, adapt: Adapter): Route[] {
  const predictWith = (exchange: Exchange, intent?: 'explain'): void =>
    exchange.withBody((body) => {
      const target = modelIn(exchange)
      if (intent === undefined && adapt(exchange, target, body)) return
      // TorchServe keeps the query from a handler. A built-in one takes its parameters there.
      const fields = exchange.raw.url?.includes('?')
        ? context.catalog.parametersIn(target, exchange.queryFields)
        : undefined
      predict(context, exchange, target, body, { intent, urlPath: exchange.param('*'), fields })
    })
  const kserveExplain = ['/v1/models/:model(^.+)::explain', '/v2/models/:model/explain']
  return [
    route(anyMethod, pathsUnder('/predictions'), {
      ...jobPrediction,
      description: 'Predicts with a model.',
      handle: predictWith,
    }),
    route(anyMethod, [...pathsUnder('/explanations'), ...kserveExplain], {
      ...jobPrediction,
      description: "Asks a model's handler to explain its prediction.",
      responses: { ...jobPrediction.responses, 501: 'The handler gives no explanations.' },
      handle: (exchange) => predictWith(exchange, 'explain'),
    }),
    route(anyMethod, ['/:model/predict', '/:model/:version/predict'], {
      ...jobPrediction,
      description: "TorchServe's older path for a prediction.",
      isDeprecated: true,
      handle: (it) =>
        it.withBody((body) => predict(context, it, modelIn(it), body, { fields: it.queryFields })),
    }),
    route(anyMethod, '/wfpredict/:name', {
      ...jobPrediction,
      description: 'Runs a workflow.',
      handle(exchange) {
        const name = exchange.param('name')
        const target: Target = { kind: 'workflow', name, version: undefined }
        exchange.withBody((body) => predict(context, exchange, target, body, {}))
      },
    }),
  ]
}

/** A model's paths, of which the last hands its rest to the handler. */
function pathsUnder(prefix: string): string[] {
  return [`${prefix}/:model`, `${prefix}/:model/:version`, `${prefix}/:model/:version/*`]
}

function modelIn(exchange: Exchange): Target {
  return { kind: 'model', name: exchange.param('model'), version: exchange.params.version }
}

/** What a route has read from the request. With a `list` or a `relay`, it cannot be a job. */
interface PredictOptions
  extends Pick<InferenceRequest, 'fields' | 'intent' | 'urlPath' | 'protocol'> {
  /** Its items take the place of the body. */
  readonly list?: ItemList | undefined
  /** The body is JSON that the route wrote, and the outcomes go here and not to the client. */
  readonly relay?: OutcomeListener | undefined
}

/** Calls a model or a workflow, and sends the response. It is a job if the headers ask for one. */
export function predict(
  context: ApiContext,
  exchange: Exchange,
  target: Target,
  body: Buffer,
  { fields, intent, urlPath, protocol, list, relay }: PredictOptions,
): void {
  const { config, access, inference } = context
  const { id, raw, reservation } = exchange
  if (raw.method === 'OPTIONS') {
    exchange.guard(() => describePredictions(context, exchange, target))
    return
  }
  const headers = relay ? { ...raw.headers, 'content-type': 'application/json' } : raw.headers
  const request = {
    id,
    headers: access
      ? scopeSequenceId(headers, config.ts_header_key_sequence_id, access, headers.authorization)
      : headers,
    rawHeaders: relay ? undefined : raw.rawHeaders,
    body,
    fields,
    intent,
    urlPath,
    protocol,
    version: target.version,
    arrivedAt: exchange.startedAt,
    timeoutMs: readTimeout(headers['x-timeout-ms']),
    reservation,
  }
  const mayBeJob = (headers.prefer ?? headers['idempotency-key']) !== undefined
  const job = mayBeJob ? readJobOptions(headers, (list ?? relay) === undefined) : undefined
  if (job !== undefined) {
    runAsJob(context, exchange, target, request, job, lossReporter.bind(null, context, id, target))
    return
  }
  const onOutcome: ResponseListener = (outcome, timing, version) => {
    exchange.modelVersion = version
    if (relay === undefined) exchange.sendOutcome(outcome, timing)
    else relay(outcome, timing)
  }
  const cancel = inference.infer(target, request, onOutcome, list)
  exchange.watchDelivery(lossReporter(context, id, target), cancel)
}

/** Made apart from the request, whose body it would keep for as long as a reset may come. */
function lossReporter(context: ApiContext, requestId: string, target: Target, jobId?: string) {
  return (cause: string): void => {
    context.metrics.countUndelivered(target)
    const advice =
      jobId === undefined
        ? 'With an Idempotency-Key or "Prefer: respond-async", the response would have been kept.'
        : 'The job keeps it.'
    context.logger.warn(
      { requestId, jobId: jobId && shortIdOf(jobId) },
      `The response of ${target.kind} ${target.name} could not be delivered: ${cause}. ${advice}`,
    )
  }
}

const milliseconds = duration('milliseconds', { zero: true })

function readTimeout(header: string | string[] | undefined): number | undefined {
  if (header === undefined) return undefined
  const timeoutMs = milliseconds.parse(header)
  if (timeoutMs !== undefined) return timeoutMs
  throw badRequest(`X-Timeout-Ms must be ${milliseconds.expected}, not ${JSON.stringify(header)}.`)
}
