// TorchServe's ManagementAPIsService.

import { badRequest, ServeError } from '../../base/core/errors.js'
import { queuedStatusOf } from '../grpc/errors.js'
import { type Messages, one, type Service, unary } from '../grpc/service.js'
import type { ApiContext } from '../routing.js'
import { ModelManagement, noModelName, Parameters, type Report } from './management.js'

const oneModel = { model_name: one(1), model_version: one(2) }

const messages: Messages = {
  Response: { msg: one(1) },
  OneModel: oneModel,
  Describe: { ...oneModel, customized: one(3, 'bool') },
  List: { limit: one(1, 'int32'), next_page_token: one(2, 'int32') },
  Register: {
    batch_size: one(1, 'int32'),
    handler: one(2),
    initial_workers: one(3, 'int32'),
    max_batch_delay: one(4, 'int32'),
    model_name: one(5),
    response_timeout: one(6, 'int32'),
    runtime: one(7),
    synchronous: one(8, 'bool'),
    url: one(9),
    s3_sse_kms: one(10, 'bool'),
    startup_timeout: one(11, 'int32'),
  },
  Scale: {
    ...oneModel,
    max_worker: one(3, 'int32'),
    min_worker: one(4, 'int32'),
    number_gpu: one(5, 'int32'),
    synchronous: one(6, 'bool'),
    timeout: one(7, 'int32'),
  },
}

/** The fields are named as the HTTP parameters are. */
interface Request {
  readonly model_name?: string
  readonly model_version?: string
  readonly [field: string]: string | number | boolean | undefined
}

export function managementService({ management }: ApiContext): Service {
  const models = new ModelManagement(management)
  const reporting = (message: string, change: (request: Request) => Promise<Report>) =>
    unary(message, 'Response', async (request: Request) => ({ msg: (await change(request)).text }))
  const asJson = (value: object) => ({ msg: JSON.stringify(value, null, 2) })

  const methods: Service['methods'] = {
    DescribeModel: {
      request: 'Describe',
      response: 'Response',
      async handle({ model_name = '', model_version, customized }: Request, call) {
        const client = customized && model_version !== 'all' ? call : undefined
        try {
          call.send(asJson(await models.describe(model_name, model_version || undefined, client)))
          return undefined
        } catch (error) {
          if (client !== undefined && error instanceof ServeError) return queuedStatusOf(error)
          throw error
        }
      },
    },
    ListModels: unary('List', 'Response', (it: Request) => asJson(models.list(setIn(it)))),
    RegisterModel: reporting('Register', (request) => {
      management.requireModelApi()
      return models.register(new Parameters({ synchronous: false, ...setIn(request) }))
    }),
    ScaleWorker: reporting('Scale', (request) => {
      // Most clients leave a zero out. One that sends it means it.
      const zero = request.min_worker === 0 ? { min_worker: 0 } : {}
      const parameters = new Parameters({ ...setIn(request), ...zero })
      return models.scale(request.model_name ?? '', request.model_version || undefined, parameters)
    }),
    SetDefault: reporting('OneModel', ({ model_name = '', model_version = '' }) =>
      models.setDefault(model_name, model_version),
    ),
    UnregisterModel: reporting('OneModel', ({ model_name, model_version }) => {
      management.requireModelApi()
      if (!model_name) throw badRequest(noModelName)
      return models.unregister(model_name, model_version || undefined)
    }),
  }
  return { name: 'org.pytorch.serve.grpc.management.ManagementAPIsService', messages, methods }
}

/** As in TorchServe, empty text and a number of 0 or less stand for the default. */
function setIn(request: Request): Record<string, unknown> {
  return Object.fromEntries(
    Object.entries(request).filter(([, it]) => (typeof it === 'number' ? it > 0 : it !== '')),
  )
}
