// TorchServe's InferenceAPIsService.

import { type Failure, ServeError } from '../../base/core/errors.js'
import {
  buffered,
  failureIn,
  type InferenceRequest,
  type ResponseListener,
} from '../../base/core/inference.js'
import type { InferenceService } from '../../serving/inference-service.js'
import { describeHealth, noModelName } from '../torchserve/inference-texts.js'
import type { Call } from './call.js'
import { inferenceMessages, type PredictionsRequest } from './inference-messages.js'
import type { Service } from './service.js'
import {
  missingParameter,
  pastGrpcDeadline,
  queuedStatusOf,
  type Status,
  statusOf,
} from './status.js'

const name = 'org.pytorch.serve.grpc.inference.InferenceAPIsService'
export const pingPath = `/${name}/Ping`

const noBytes = new Uint8Array()

export function inferenceService(service: InferenceService, sequenceHeader: string): Service {
  /** Resolves once the request has had all its answers, with the status if it failed. */
  async function predict(
    message: PredictionsRequest,
    call: Call,
    answers: 'joined' | 'as they come',
  ): Promise<Status | undefined> {
    if (!message.model_name) return missingParameter(noModelName.message)
    const stickyHeader = service.stickyHeaderOf(message.model_name)
    const request = requestFrom(message, call, sequenceHeader, stickyHeader)
    const target = { kind: 'model', name: message.model_name, version: request.version } as const
    try {
      return await new Promise((resolve) => {
        const send = answer(call, resolve)
        const listener = answers === 'joined' ? buffered(send, call.reservation) : send
        call.onClose(service.infer(target, request, listener))
      })
    } catch (error) {
      if (error instanceof ServeError) return queuedStatusOf(error)
      throw error
    }
  }

  const predicting = { request: 'PredictionsRequest', response: 'PredictionResponse' }
  return {
    name,
    messages: inferenceMessages,
    methods: {
      Ping: {
        request: 'Empty',
        response: 'TorchServeHealthResponse',
        async handle(_, call) {
          call.send({ health: JSON.stringify(describeHealth(service.health()), null, 2) })
          return undefined
        },
      },
      Predictions: { ...predicting, handle: (message, call) => predict(message, call, 'joined') },
      StreamPredictions: {
        ...predicting,
        handle: (message, call) => predict(message, call, 'as they come'),
      },
      StreamPredictions2: {
        ...predicting,
        takesStream: true,
        async handle(message: PredictionsRequest, call) {
          const status = message.sequence_id
            ? await predict(message, call, 'as they come')
            : missingParameter('Parameter sequenceId is required.')
          if (status === pastGrpcDeadline) return status
          if (status !== undefined) call.send({ status: asMessage(status) })
          return undefined
        },
      },
    },
  }
}

function requestFrom(
  { model_version, input = {}, sequence_id }: PredictionsRequest,
  call: Call,
  sequenceHeader: string,
  stickyHeader: string | undefined,
): InferenceRequest {
  const bytesOf = (value: unknown): Uint8Array => (value instanceof Uint8Array ? value : noBytes)
  const sequence = sequence_id ? { [sequenceHeader.toLowerCase()]: sequence_id } : undefined
  return {
    id: call.requestId,
    headers: call.headersWith(stickyHeader, sequence),
    body: noBytes,
    inputs: Object.fromEntries(Object.entries(input).map(([key, value]) => [key, bytesOf(value)])),
    version: model_version || undefined,
    arrivedAt: performance.now(),
    timeoutMs: call.remainingMs,
    reservation: call.reservation,
  }
}

/** An error status that a Python handler gave its answer fails the call. Its headers are dropped. */
function answer(call: Call, end: (status: Status | undefined) => void): ResponseListener {
  let isStreaming = false
  let refusal: Failure | undefined
  return (outcome, _, version) => {
    call.modelVersion = version
    if (outcome.kind === 'failed') {
      const isLate = outcome.failure.code === 'DEADLINE_EXCEEDED'
      end(isLate ? pastGrpcDeadline : queuedStatusOf(outcome.failure))
      return
    }
    refusal ??= failureIn(outcome.payload)
    if (refusal !== undefined) {
      if (outcome.kind === 'done') end(statusOf(refusal))
      return
    }
    const { data, head } = outcome.payload
    // A JavaScript handler's stream ends with nothing. A Python handler's ends with its return value.
    const isBareEnd = isStreaming && outcome.kind === 'done' && head === undefined && !data.length
    if (!isBareEnd) call.send({ prediction: typeof data === 'string' ? Buffer.from(data) : data })
    isStreaming = true
    if (outcome.kind === 'done') end(undefined)
  }
}

function asMessage({ code, message, reason, detail }: Status): object {
  const value = { reason, metadata: detail === undefined ? {} : { detail } }
  return {
    code,
    message,
    details: [{ type_url: 'type.googleapis.com/google.rpc.ErrorInfo', value }],
  }
}
