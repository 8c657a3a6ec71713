// The routes that SageMaker calls to predict. See docs/sagemaker.md.

import { badRequest } from '../../base/core/errors.js'
import { mediaTypeOf, multipartType, urlEncodedType } from '../../base/formats/body.js'
import { isUrlEncodedForm, parseUrlEncoded } from '../../base/formats/forms.js'
import { parseMultipart } from '../../base/formats/multipart.js'
import type { Listing } from '../../serving/catalog.js'
import type { Exchange } from '../http/exchange.js'
import { anyMethod, type Route, route } from '../http/route.js'
import { jobPrediction } from '../jobs.js'
import { field, json, object } from '../openapi/schemas.js'
import { predict } from '../predictions.js'
import type { ApiContext } from '../routing.js'
import { noModelName } from '../torchserve/management.js'
import { holdsRecords, recordsIn, requireRoomToSplit } from './records.js'

/** SageMaker's limit on a job's concurrency times its payload. */
const maxTotalMb = 100
const defaultPayloadMb = 6

export function invocationRoutes(context: ApiContext): Route[] {
  const { catalog, config } = context
  const settings = config.invocations

  function invoke(exchange: Exchange, { target, servable }: Listing, body: Buffer): void {
    const { headers, method } = exchange.raw
    const isPassedOn = servable.first.handlerKind === 'python' && settings.splitsFor !== 'all'
    const reading = { splits: settings.splitsFor !== 'none', accept: settings.defaultAccept }
    const hasRecords = holdsRecords(headers) && !isPassedOn && method !== 'OPTIONS'
    if (hasRecords && reading.splits) requireRoomToSplit(body, exchange.reservation)
    const list = hasRecords ? recordsIn(body, headers, servable, reading) : undefined
    const storedAs = headers['x-amzn-sagemaker-target-model']
    if (storedAs !== undefined) exchange.logFields = { targetModel: storedAs }
    predict(context, exchange, target, body, { fields: exchange.queryFields, list })
  }

  async function choose(exchange: Exchange, body: Buffer): Promise<Listing> {
    const named = exchange.query.model_name
    const only = named ? catalog.find(named) : catalog.findOnly()
    if (only !== undefined && (named || only.target.kind === 'model')) return only
    const inForm = await modelNameField(exchange, body)
    const chosen = inForm ? catalog.find(inForm) : only
    if (chosen === undefined) throw badRequest(noModelName)
    return chosen
  }

  const query = { model_name: field('string', 'Needed unless one model was named at start.') }
  const plan = object({
    MaxConcurrentTransforms: 'integer',
    BatchStrategy: 'string',
    MaxPayloadInMB: 'integer',
  })
  return [
    route(anyMethod, '/invocations', {
      ...jobPrediction,
      description: "SageMaker's call. JSON Lines and CSV are split into records.",
      query,
      handle: (it) => it.withBody(async (body) => invoke(it, await choose(it, body), body)),
    }),
    route(anyMethod, '/models/:model/invoke', {
      ...jobPrediction,
      description: "SageMaker's call for one model of several.",
      handle: (it) => it.withBody((body) => invoke(it, catalog.find(it.param('model')), body)),
    }),
    route('GET', '/execution-parameters', {
      description: 'Tells a batch transform how to fill the batches.',
      query,
      responses: { 200: json('For SageMaker.', plan) },
      respond: async (exchange) =>
        executionParameters(await choose(exchange, Buffer.alloc(0)), config.max_request_size),
    }),
  ]
}

/** Enough requests at once to fill every worker's batch, even if each holds one record. */
function executionParameters({ servable }: Listing, maxRequestBytes: number): object {
  const { builtInHandler, settings } = servable.first
  // More at once would leave each request too few megabytes for a photo or a recording.
  const takesFiles = builtInHandler?.input === 'image' || builtInHandler?.input === 'audio'
  const maxConcurrency = takesFiles ? Math.floor(maxTotalMb / defaultPayloadMb) : maxTotalMb
  const concurrency = Math.min(
    servable.capacity,
    maxConcurrency,
    settings.jobQueueSize + servable.first.capacity,
  )
  const payloadMb = Math.min(defaultPayloadMb, maxTotalMb / concurrency, maxRequestBytes / 2 ** 20)
  return {
    MaxConcurrentTransforms: concurrency,
    // Any other handler could need longer for a megabyte of records than SageMaker waits.
    BatchStrategy: builtInHandler?.input === 'tensors' ? 'MULTI_RECORD' : 'SINGLE_RECORD',
    MaxPayloadInMB: Math.max(1, Math.floor(payloadMb)),
  }
}

async function modelNameField({ raw }: Exchange, body: Buffer): Promise<string | undefined> {
  const contentType = raw.headers['content-type'] ?? ''
  const mediaType = mediaTypeOf(contentType)
  let parts = mediaType === urlEncodedType && isUrlEncodedForm(body) ? parseUrlEncoded(body) : []
  if (mediaType === multipartType) parts = await parseMultipart(body, contentType)
  return parts.findLast(({ name }) => name === 'model_name')?.bytes.toString()
}
