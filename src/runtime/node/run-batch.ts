import type { HandlerRequest } from '../../base/core/handler.js'
import type { ArrivedRequest } from '../wire/batch.js'
import type { RunLimits, RunReport, WorkerSpec } from '../wire/messages.js'
import { Answers } from './answers.js'
import { allAttempts, attempt, type BatchDriver, type Client } from './handler-call.js'
import type { ServerLink } from './link.js'
import { decodeRequest } from './request.js'
import type { OnnxSession } from './session.js'
import { TensorRequest } from './tensor-request.js'

export interface BatchSetting {
  readonly drive: BatchDriver
  readonly session: OnnxSession | undefined
  readonly spec: WorkerSpec
  readonly link: ServerLink
}

/** Decodes the requests, has the handler answer those that it can read, and times it. */
export async function runBatch(
  requests: readonly ArrivedRequest[],
  limits: RunLimits,
  { drive, session, spec, link }: BatchSetting,
): Promise<RunReport> {
  const startedAt = performance.now()
  const answers = new Answers(link, requests, spec)
  const clients: Client[] = []
  await allAttempts(
    requests.map((arrived, index) =>
      attempt(
        () => decodeFor(answers, arrived, index, { spec, session }),
        (request) => clients.push({ index, request }),
        (error) => answers.fail(index, error),
      ),
    ),
  )
  clients.sort((one, other) => one.index - other.index)
  const decodedAt = performance.now()
  if (clients.length > 0) await drive(clients, answers, limits)
  const outcomes = await answers.finish()
  const endedAt = performance.now()
  const model = session?.takeUse(startedAt)
  return { outcomes, handlerMs: endedAt - decodedAt, workerMs: endedAt - startedAt, model }
}

/** Decodes a request, and tells `answers` of the form that its answer must have. */
export function decodeFor(
  answers: Answers,
  given: ArrivedRequest,
  index: number,
  { spec, session }: Pick<BatchSetting, 'spec' | 'session'>,
): HandlerRequest | Promise<HandlerRequest> {
  const arrived = withIntent(given, spec)
  if (arrived.protocol === undefined) return decodeRequest(arrived, spec)
  const request = new TensorRequest(arrived, {
    signature: spec.takesTensors ? session?.inputMetadata : undefined,
    parsesJson: spec.decodeBodies && !spec.isBuiltInHandler,
  })
  answers.heed(index, TensorRequest.wishesOf(request))
  return request
}

/** As in TorchServe, a handler learns from a header that an explanation is wanted. */
function withIntent(request: ArrivedRequest, { isBuiltInHandler }: WorkerSpec): ArrivedRequest {
  if (request.intent !== 'explain') return request
  if (!isBuiltInHandler) return { ...request, headers: { ...request.headers, explain: 'True' } }
  const message = 'The built-in handlers for ONNX give no explanations. Use a handler of your own.'
  throw Object.assign(new Error(message), { statusCode: 501 })
}
