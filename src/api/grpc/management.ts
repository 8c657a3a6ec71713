// TorchServe's ManagementAPIsService.
import { errorFrom, ServeError } from '../../base/core/errors.js'
import type { ManagementService } from '../../control/management-service.js'
import { noModelName } from '../torchserve/inference-texts.js'
import { ModelCalls } from '../torchserve/model-calls.js'
import { Parameters } from '../torchserve/parameters.js'
import type { Report } from '../torchserve/shared-calls.js'
import type { Call } from './call.js'
import { type ManagementRequest, managementMessages } from './management-messages.js'
import type { Method, Service } from './service.js'
import { queuedStatusOf, type Status } from './status.js'

export function managementService(service: ManagementService): Service {
  const calls = new ModelCalls(service)

  async function describe(request: ManagementRequest, call: Call): Promise<Status | undefined> {
    const client = request.customized && request.model_version !== 'all' ? call : undefined
    try {
      return sendJson(call, await calls.describe(nameOf(request), versionOf(request), client))
    } catch (error) {
      if (client !== undefined && error instanceof ServeError) return queuedStatusOf(error)
      throw error
    }
  }

  const register = (request: ManagementRequest): Promise<Report> => {
    service.requireModelApi()
    return calls.register(new Parameters({ synchronous: false, ...setIn(request) }))
  }

  const scale = (request: ManagementRequest): Promise<Report> => {
    // Most clients leave a zero out. One that sends it means it.
    const zero = request.min_worker === 0 ? { min_worker: 0 } : {}
    const parameters = new Parameters({ ...setIn(request), ...zero })
    return calls.scale(nameOf(request), versionOf(request), parameters)
  }

  const unregister = (request: ManagementRequest): Promise<Report> => {
    service.requireModelApi()
    if (!request.model_name) throw errorFrom(noModelName)
    return calls.unregister(request.model_name, versionOf(request))
  }

  const handlers: Record<string, Handler> = {
    DescribeModel: describe,
    ListModels: async (request, call) => sendJson(call, calls.list(setIn(request))),
    RegisterModel: reporting(register),
    ScaleWorker: reporting(scale),
    SetDefault: reporting((it) => calls.setDefault(nameOf(it), it.model_version ?? '')),
    UnregisterModel: reporting(unregister),
  }
  const methods = Object.entries(handlers).map(([name, handle]): [string, Method] => [
    name,
    { request: `${name}Request`, response: 'ManagementResponse', handle },
  ])
  return {
    name: 'org.pytorch.serve.grpc.management.ManagementAPIsService',
    messages: managementMessages,
    methods: Object.fromEntries(methods),
  }
}

type Handler = (request: ManagementRequest, call: Call) => Promise<Status | undefined>

function reporting(change: (request: ManagementRequest) => Promise<Report>): Handler {
  return async (request, call) => void call.send({ msg: (await change(request)).text })
}

function sendJson(call: Call, value: object): undefined {
  call.send({ msg: JSON.stringify(value, null, 2) })
}

/** As in TorchServe, empty text and a number of 0 or less stand for the default. */
function setIn(request: ManagementRequest): Record<string, unknown> {
  return Object.fromEntries(
    Object.entries(request).filter(([, it]) => (typeof it === 'number' ? it > 0 : it !== '')),
  )
}

function nameOf({ model_name }: ManagementRequest): string {
  return model_name ?? ''
}

function versionOf({ model_version }: ManagementRequest): string | undefined {
  return model_version || undefined
}
