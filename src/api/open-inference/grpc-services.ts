// The Open Inference Protocol over gRPC, under its own package's name and under TorchServe's.

import { type Failure, ServeError } from '../../base/core/errors.js'
import { buffered, type FinalOutcome, failureIn } from '../../base/core/inference.js'
import type { InferenceService } from '../../serving/inference-service.js'
import type { Call } from '../grpc/call.js'
import type { Method, Service } from '../grpc/service.js'
import { plainStatusOf, queuedStatusOf, type Status } from '../grpc/status.js'
import { type OpenInferenceCalls, refuseOnPublicPort, serverMetadata } from './calls.js'
import {
  configDataTypes,
  type InferRequest,
  instanceKinds,
  type ModelRequest,
  openInferenceMessages,
  type RepositoryRequest,
} from './grpc-messages.js'
import { toMessage, toResponse, toTorchServeMessage } from './grpc-tensors.js'
import type { ModelConfig } from './model-documents.js'

const standardName = 'inference.GRPCInferenceService'
const torchServeName = 'org.pytorch.serve.grpc.openinference.GRPCInferenceService'

export const probePaths = [standardName, torchServeName].flatMap((name) => [
  `/${name}/ServerLive`,
  `/${name}/ServerReady`,
])

/** Enough for one stream to fill a batch. */
const streamOverlap = 32

export interface GrpcServiceOptions {
  readonly calls: OpenInferenceCalls
  readonly inference: InferenceService
  /** Other machines can reach the port, and tokens are off. */
  readonly isPublic: boolean
}

type Answer = { readonly response: object } | { readonly status: Status }

export function openInferenceServices(options: GrpcServiceOptions): Service[] {
  const { calls } = options
  const torchServeMetadata = ({ name, version }: ModelRequest): object =>
    calls.find(name, version).callable.first.handlerKind === 'python'
      ? { ...calls.metadata(name, version), platform: undefined }
      : calls.metadata(name, version)
  const standard = { ...protocolMethods(options, false), ...tritonMethods(options) }
  const torchServe = {
    ...protocolMethods(options, true),
    ModelMetadata: unary('ModelRequest', 'ModelMetadata', torchServeMetadata, true),
  }
  return [
    { name: standardName, messages: openInferenceMessages, methods: standard },
    { name: torchServeName, messages: openInferenceMessages, methods: torchServe },
  ]
}

function protocolMethods(
  options: GrpcServiceOptions,
  isTorchServe: boolean,
): Record<string, Method> {
  const { calls, inference } = options
  const ready = ({ name, version }: ModelRequest): object => {
    // Triton's clients expect an answer, and TorchServe's an error.
    if (!isTorchServe && !calls.has(name, version)) return { ready: false }
    return { ready: calls.find(name, version).isReady }
  }
  return {
    ServerLive: unary('Empty', 'Live', () => ({ live: true })),
    ServerReady: unary('Empty', 'Ready', () => ({ ready: inference.health().isHealthy })),
    ServerMetadata: unary('Empty', 'ServerMetadata', () => serverMetadata),
    ModelReady: unary('ModelRequest', 'Ready', ready, isTorchServe),
    ModelMetadata: unary('ModelRequest', 'ModelMetadata', ({ name, version }) =>
      calls.metadata(name, version),
    ),
    ModelInfer: {
      request: 'InferRequest',
      response: 'InferResponse',
      async handle(request, call) {
        const answer = await infer(options, request, call, isTorchServe)
        if ('status' in answer) return answer.status
        call.send(answer.response)
        return undefined
      },
    },
  }
}

function tritonMethods(options: GrpcServiceOptions): Record<string, Method> {
  const { calls, isPublic } = options
  const managing: typeof unary<RepositoryRequest> = (...method) => ({
    ...unary(...method),
    key: 'management',
  })
  const lastSent = new WeakMap<Call, Promise<void>>()
  return {
    ModelConfig: unary('ModelRequest', 'ConfigResponse', ({ name, version }) => ({
      config: withNumberedEnums(calls.config(name, version)),
    })),
    ModelStatistics: unary('ModelRequest', 'StatisticsResponse', ({ name, version }) =>
      calls.statistics(name, version),
    ),
    RepositoryIndex: managing('IndexRequest', 'IndexResponse', async ({ ready }) => ({
      models: await calls.index(ready === true),
    })),
    RepositoryModelLoad: managing('RepositoryRequest', 'Empty', ({ model_name, parameters }) =>
      isPublic ? refuseOnPublicPort() : calls.load(model_name, parameters),
    ),
    RepositoryModelUnload: managing('RepositoryRequest', 'Empty', ({ model_name, parameters }) =>
      isPublic ? refuseOnPublicPort() : calls.unload(model_name, parameters),
    ),
    ModelStreamInfer: {
      request: 'InferRequest',
      response: 'StreamResponse',
      takesStream: true,
      overlap: streamOverlap,
      async handle(request: InferRequest, call) {
        // Answers keep the order of their requests, since most clients give them no ids.
        const sent = Promise.all([infer(options, request, call, false), lastSent.get(call)]).then(
          ([answer]) =>
            call.send(
              'status' in answer
                ? { error_message: answer.status.message, infer_response: { id: request.id } }
                : { infer_response: answer.response },
            ),
        )
        lastSent.set(
          call,
          sent.catch(() => {}),
        )
        await sent
        return undefined
      },
    },
  }
}

/** A call's message is a `ModelRequest`, unless `work` says otherwise. */
function unary<Request extends object = ModelRequest>(
  request: string,
  response: string,
  work: (request: Request) => unknown,
  isTorchServe = false,
): Method {
  return {
    request,
    response,
    async handle(message: Request, call) {
      try {
        call.send((await work(message)) ?? {})
        return undefined
      } catch (error) {
        if (isTorchServe || !(error instanceof ServeError)) throw error
        return plainStatusOf(error)
      }
    },
  }
}

async function infer(
  { calls, inference }: GrpcServiceOptions,
  request: InferRequest,
  call: Call,
  isTorchServe: boolean,
): Promise<Answer> {
  const failed = (failure: Failure): Answer => ({
    status: isTorchServe ? queuedStatusOf(failure) : plainStatusOf(failure),
  })
  const { requestId: id, remainingMs: timeoutMs, reservation } = call
  let forget = (): void => {}
  try {
    const { target, callable } = calls.find(request.model_name, request.model_version)
    const isAsTorchServe = isTorchServe && callable.first.handlerKind === 'python'
    const { body, headers } = isAsTorchServe ? toTorchServeMessage(request) : toMessage(request)
    const inferring = {
      id,
      headers: call.headersWith(inference.stickyHeaderOf(target.name), headers),
      body,
      protocol: 'open-inference',
      version: target.version,
      arrivedAt: performance.now(),
      timeoutMs,
      reservation,
    } as const
    const [ending, version] = await new Promise<[FinalOutcome, string | undefined]>((resolve) => {
      const hear = buffered((last, _, by) => resolve([last, by]), reservation)
      forget = call.onClose(inference.infer(target, inferring, hear))
    })
    call.modelVersion = version
    if (ending.kind === 'failed') return failed(ending.failure)
    const failure = failureIn(ending.payload)
    if (failure !== undefined) return failed(failure)
    const usual = { model_name: target.name, model_version: version, id: request.id }
    return { response: toResponse(ending.payload, usual, isTorchServe ? 'typed' : 'raw') }
  } catch (error) {
    if (error instanceof ServeError) return failed(error)
    throw error
  } finally {
    forget()
  }
}

function withNumberedEnums(config: ModelConfig): object {
  const numbered = (tensor: ModelConfig['input'][number]): object => ({
    ...tensor,
    data_type: configDataTypes.indexOf(tensor.data_type.replace('TYPE_', '')) + 1,
  })
  return {
    ...config,
    input: config.input.map(numbered),
    output: config.output.map(numbered),
    instance_group: config.instance_group.map((it) => ({ ...it, kind: instanceKinds[it.kind] })),
  }
}
