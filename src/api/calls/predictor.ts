import type { IncomingHttpHeaders } from 'node:http'
import { badRequest, errorFrom, serverStopping } from '../../base/core/errors.js'
import {
  type InferenceRequest,
  type OutcomeListener,
  pastDeadline,
  type ResponseListener,
  type Target,
} from '../../base/core/inference.js'
import type { Logger } from '../../base/core/logger.js'
import { duration } from '../../base/formats/values.js'
import type { InferenceService } from '../../serving/inference-service.js'
import type { Jobs } from '../../serving/jobs/jobs.js'
import type { ItemList } from '../../serving/list-requests.js'
import { type Job, shortIdOf } from '../../storage/job-store.js'
import type { Access } from '../access/access.js'
import type { SequenceScope } from '../access/sequence-scope.js'
import type { Exchange } from '../http/exchange.js'
import { idempotencyKeyRefused } from '../http/gate.js'
import { sendOutcome } from './answer.js'
import { sendAccepted, sendResult } from './job-routes.js'
import { type Preferences, readPreferences } from './prefer.js'

export interface PredictorOptions {
  readonly access: Access | undefined
  readonly scopeSequence: SequenceScope
  readonly inference: InferenceService
  readonly jobs: Jobs
  readonly logger: Logger
  countUndelivered(target: Target): void
}

/** Calls a model or a workflow for one request: as a job if its headers ask for one. */
export type Predictor = (
  exchange: Exchange,
  target: Target,
  body: Buffer,
  route?: RouteReading,
) => void

/** What a route has made of the request. */
export interface RouteReading
  extends Pick<InferenceRequest, 'fields' | 'intent' | 'urlPath' | 'protocol'> {
  /** It is never a job. */
  readonly list?: ItemList | undefined
  /** The body is JSON that the route wrote, and its outcomes go here. It is never a job. */
  readonly relay?: OutcomeListener | undefined
}

export function createPredictor({
  access,
  scopeSequence,
  inference,
  jobs,
  logger,
  countUndelivered,
}: PredictorOptions): Predictor {
  /** Made apart from the request, whose body it would keep for as long as a reset may come. */
  function lossReporter({ id }: Exchange, target: Target, jobId?: string): (cause: string) => void {
    return (cause) => {
      countUndelivered(target)
      const advice =
        jobId === undefined
          ? 'With an Idempotency-Key or "Prefer: respond-async", the answer would have been kept.'
          : 'The job keeps it.'
      logger.warn(
        { requestId: id, jobId: jobId && shortIdOf(jobId) },
        `The answer of ${target.kind} ${target.name} could not be delivered: ${cause}. ${advice}`,
      )
    }
  }

  /** The body counts until it is stored, even if its client leaves first. */
  async function submit(
    { raw, reservation }: Exchange,
    target: Target,
    request: InferenceRequest,
    key: string | undefined,
  ): Promise<Job> {
    const client = access?.clientOf?.(raw.headers.authorization)
    const chosen = inference.choose(target, request.headers)
    reservation.retain()
    try {
      return await jobs.submit(target, request, key, chosen, client)
    } finally {
      reservation.release('body')
      reservation.close()
    }
  }

  /** It is not given the request, so that a client who waits keeps no body. */
  async function answerAsJob(
    exchange: Exchange,
    target: Target,
    submitted: Promise<Job>,
    timeoutMs: number | undefined,
    { respondAsync, waitMs }: Preferences,
  ): Promise<void> {
    const job = await submitted
    if (respondAsync && waitMs === 0) {
      exchange.addHeader('preference-applied', 'respond-async')
      sendAccepted(exchange, job)
      return
    }
    exchange.watchDelivery(lossReporter(exchange, target, job.id))
    // The client's time limit ends its wait, and not the job.
    const deadline = exchange.startedAt + (timeoutMs ?? Number.POSITIVE_INFINITY)
    const remainingMs = Math.max(0, deadline - performance.now())
    const limitMs = Math.min(remainingMs, respondAsync ? waitMs : remainingMs)
    const unfinished = await sendResult(exchange, jobs, job.id, limitMs)
    if (unfinished === undefined) return
    if (respondAsync) return sendAccepted(exchange, unfinished)
    const failure = jobs.isParked ? serverStopping : pastDeadline({ timeoutMs })
    exchange.fail({ ...failure, detail: 'The job is kept. Send the same request again.' })
  }

  return (exchange, target, body, route) => {
    const { id, startedAt: arrivedAt, raw } = exchange
    const { headers, rawHeaders } = route?.relay === undefined ? raw : asJson(raw.headers)
    const timeoutMs = readTimeout(headers['x-timeout-ms'])
    const request = {
      id,
      headers: scopeSequence(headers, raw.headers.authorization),
      rawHeaders,
      body,
      fields: route?.fields,
      intent: route?.intent,
      urlPath: route?.urlPath,
      protocol: route?.protocol,
      version: target.version,
      arrivedAt,
      timeoutMs,
      reservation: exchange.reservation,
    }
    const mayBeJob = (headers.prefer ?? headers['idempotency-key']) !== undefined
    if (mayBeJob) {
      const canBeJob = route?.list === undefined && route?.relay === undefined
      const preferences = readPreferences(headers.prefer)
      // The key's standard puts it in quotes, and most clients do not.
      const key = String(headers['idempotency-key'] ?? '').replace(/^"(.*)"$/, '$1') || undefined
      if (key !== undefined && !canBeJob) throw errorFrom(idempotencyKeyRefused)
      if (canBeJob && (preferences.respondAsync || key !== undefined)) {
        const submitted = submit(exchange, target, request, key)
        exchange.guard(() => answerAsJob(exchange, target, submitted, timeoutMs, preferences))
        return
      }
    }
    const hear: ResponseListener = (outcome, timing, version) => {
      exchange.modelVersion = version
      if (route?.relay === undefined) sendOutcome(exchange, outcome, timing)
      else route.relay(outcome, timing)
    }
    const cancel = inference.infer(target, request, hear, route?.list)
    exchange.watchDelivery(lossReporter(exchange, target), cancel)
  }
}

function asJson(given: IncomingHttpHeaders): Pick<InferenceRequest, 'headers' | 'rawHeaders'> {
  return { headers: { ...given, 'content-type': 'application/json' }, rawHeaders: undefined }
}

const milliseconds = duration('milliseconds', { zero: true })

function readTimeout(header: string | string[] | undefined): number | undefined {
  if (header === undefined) return undefined
  const timeoutMs = milliseconds.parse(header)
  if (timeoutMs !== undefined) return timeoutMs
  const message = `X-Timeout-Ms must be ${milliseconds.expected}, not ${JSON.stringify(header)}.`
  throw badRequest(message)
}
