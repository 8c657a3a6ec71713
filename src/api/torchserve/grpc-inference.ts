// TorchServe's InferenceAPIsService.

import { type Failure, ServeError } from '../../base/core/errors.js'
import { buffered, failureIn, type ResponseListener } from '../../base/core/inference.js'
import type { Call } from '../grpc/call.js'
import {
  missingParameter,
  pastGrpcDeadline,
  queuedStatusOf,
  type Status,
  statusOf,
} from '../grpc/errors.js'
import { type Messages, many, map, one, type Service, unary } from '../grpc/service.js'
import type { ApiContext } from '../routing.js'
import { noModelName } from './management.js'
import { describeHealth } from './server-routes.js'

const name = 'org.pytorch.serve.grpc.inference.InferenceAPIsService'
export const pingPath = `/${name}/Ping`

/** The last three stand for Google's, with only the fields that are used. */
const messages: Messages = {
  Empty: {},
  TorchServeHealthResponse: { health: one(1) },
  PredictionsRequest: {
    model_name: one(1),
    model_version: one(2),
    input: map(3, 'bytes'),
    sequence_id: one(4),
  },
  PredictionResponse: { prediction: one(1, 'bytes'), status: one(3, 'Status') },
  Status: { code: one(1, 'int32'), message: one(2), details: many(3, 'AnyErrorInfo') },
  // An Any holds its message as bytes, which on the wire is the same as holding the message.
  AnyErrorInfo: { type_url: one(1), value: one(2, 'ErrorInfo') },
  ErrorInfo: { reason: one(1), metadata: map(3) },
}

interface PredictionsRequest {
  readonly model_name?: string
  readonly model_version?: string
  /** An entry that was sent without its value is decoded as an empty list. */
  readonly input?: Readonly<Record<string, Uint8Array | readonly never[]>>
  readonly sequence_id?: string
}

const noBytes = new Uint8Array()

export function inferenceService({ config, inference }: ApiContext): Service {
  const sequenceHeader = config.ts_header_key_sequence_id.toLowerCase()

  /** Resolves once the request has had all its responses, with the status if it failed. */
  async function predict(message: PredictionsRequest, call: Call, joinsChunks = false) {
    const { model_name, model_version, input = {}, sequence_id } = message
    if (!model_name) return missingParameter(noModelName)
    const target = { kind: 'model', name: model_name, version: model_version || undefined } as const
    const inputs = Object.fromEntries(
      Object.entries(input).map(([key, it]) => [key, it instanceof Uint8Array ? it : noBytes]),
    )
    const headers = sequence_id ? { [sequenceHeader]: sequence_id } : {}
    try {
      return await new Promise<Status | undefined>((resolve) => {
        const send = responseSender(call, resolve)
        const listener = joinsChunks ? buffered(send, call.reservation) : send
        call.infer(target, { body: noBytes, inputs, headers }, listener)
      })
    } catch (error) {
      if (error instanceof ServeError) return queuedStatusOf(error)
      throw error
    }
  }

  const predicting = { request: 'PredictionsRequest', response: 'PredictionResponse' }
  return {
    name,
    messages,
    methods: {
      Ping: unary('Empty', 'TorchServeHealthResponse', () => ({
        health: JSON.stringify(describeHealth(inference), null, 2),
      })),
      Predictions: { ...predicting, handle: (message, call) => predict(message, call, true) },
      StreamPredictions: { ...predicting, handle: predict },
      StreamPredictions2: {
        ...predicting,
        takesStream: true,
        async handle(message: PredictionsRequest, call) {
          const status = message.sequence_id
            ? await predict(message, call)
            : missingParameter('Parameter sequenceId is required.')
          if (status === pastGrpcDeadline) return status
          if (status !== undefined) call.send({ status: asMessage(status) })
          return undefined
        },
      },
    },
  }
}

/** An error status that a Python handler gave its response fails the call. Its headers are dropped. */
function responseSender(call: Call, end: (status: Status | undefined) => void): ResponseListener {
  let isStreaming = false
  let failure: Failure | undefined
  return (outcome) => {
    if (outcome.kind === 'failed') {
      const isLate = outcome.failure.code === 'DEADLINE_EXCEEDED'
      end(isLate ? pastGrpcDeadline : queuedStatusOf(outcome.failure))
      return
    }
    failure ??= failureIn(outcome.payload)
    const { data, head } = outcome.payload
    // A JavaScript handler's stream ends with nothing. A Python handler's ends with its return value.
    const isBareEnd = isStreaming && outcome.kind === 'done' && head === undefined && !data.length
    if (failure === undefined && !isBareEnd)
      call.send({ prediction: typeof data === 'string' ? Buffer.from(data) : data })
    isStreaming = true
    if (outcome.kind === 'done') end(failure && statusOf(failure))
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
