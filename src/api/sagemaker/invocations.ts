// The routes that SageMaker calls to predict. See docs/sagemaker.md.

import type { InvocationSettings } from '../../base/config/sagemaker.js'
import { errorFrom } from '../../base/core/errors.js'
import { mediaTypeOf, multipartType, urlEncodedType } from '../../base/formats/body.js'
import { isUrlEncodedForm, parseUrlEncoded } from '../../base/formats/forms.js'
import { parseMultipart } from '../../base/formats/multipart.js'
import type { Catalog, Listing } from '../../serving/catalog.js'
import { predicting } from '../calls/about.js'
import type { Predictor } from '../calls/predictor.js'
import type { Exchange } from '../http/exchange.js'
import { methods, type Route, route } from '../http/route.js'
import { aCount, aText, field, json, objectOf } from '../openapi/operation.js'
import { noModelName } from '../torchserve/inference-texts.js'
import { holdsRecords, recordsIn, requireRoomToSplit } from './records.js'

export interface InvocationOptions {
  readonly catalog: Catalog
  readonly predict: Predictor
  readonly settings: InvocationSettings
  readonly maxRequestBytes: number
}

/** SageMaker's limit on a job's concurrency times its payload. */
const mostMegabytes = 100
const usualPayloadMb = 6
const whichModel = { model_name: field('string', 'Needed unless one model was named at start.') }

const aboutInvoking = {
  ...predicting("SageMaker's call. JSON Lines and CSV are split into records."),
  query: whichModel,
}
const aboutInvokingOne = predicting("SageMaker's call for one model of several.")
const plan = objectOf({
  MaxConcurrentTransforms: aCount,
  BatchStrategy: aText,
  MaxPayloadInMB: aCount,
})
const aboutParameters = {
  description: 'Tells a batch transform how to fill the batches.',
  query: whichModel,
  responses: { 200: json('For SageMaker.', plan) },
}

export function invocationRoutes(options: InvocationOptions): Route[] {
  const { catalog, predict, settings, maxRequestBytes } = options

  function invoke(exchange: Exchange, { target, callable }: Listing, body: Buffer): void {
    const { headers, method } = exchange.raw
    const isPassedOn = callable.first.handlerKind === 'python' && settings.splitsFor !== 'all'
    const reading = { splits: settings.splitsFor !== 'none', accept: settings.defaultAccept }
    const hasRecords = holdsRecords(headers) && !isPassedOn && method !== 'OPTIONS'
    if (hasRecords && reading.splits) requireRoomToSplit(body, exchange.reservation)
    const list = hasRecords ? recordsIn(body, headers, callable, reading) : undefined
    const storedAs = headers['x-amzn-sagemaker-target-model']
    if (storedAs !== undefined) exchange.logAlso({ targetModel: storedAs })
    predict(exchange, target, body, { fields: exchange.queryFields, list })
  }

  async function choose(exchange: Exchange, body: Buffer): Promise<Listing> {
    const named = exchange.query.model_name
    const only = named ? catalog.find(named) : catalog.findOnly()
    if (only !== undefined && (named || only.target.kind === 'model')) return only
    const field = await modelNameField(exchange, body)
    const chosen = field ? catalog.find(field) : only
    if (chosen === undefined) throw errorFrom(noModelName)
    return chosen
  }

  return [
    route(methods, '/invocations', aboutInvoking, (exchange) =>
      exchange.withBody(async (body) => invoke(exchange, await choose(exchange, body), body)),
    ),
    route(methods, '/models/:model/invoke', aboutInvokingOne, (it) =>
      it.withBody((body) => invoke(it, catalog.find(it.param('model') ?? ''), body)),
    ),
    route('GET', '/execution-parameters', aboutParameters, async (exchange) => {
      const listing = await choose(exchange, Buffer.alloc(0))
      exchange.sendJson(200, executionParameters(listing, maxRequestBytes))
    }),
  ]
}

/** Enough requests at once to fill every worker's batch, even if each holds one record. */
function executionParameters({ callable }: Listing, maxRequestBytes: number): object {
  const { builtInHandler, settings } = callable.first
  // More at once would leave each request too few megabytes for a photo.
  const most =
    builtInHandler?.input === 'image' ? Math.floor(mostMegabytes / usualPayloadMb) : mostMegabytes
  const concurrency = Math.min(
    callable.capacity,
    most,
    settings.jobQueueSize + callable.first.capacity,
  )
  const payloadMb = Math.min(usualPayloadMb, mostMegabytes / concurrency, maxRequestBytes / 2 ** 20)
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
