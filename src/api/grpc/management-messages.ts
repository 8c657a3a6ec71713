import type { Messages } from './service.js'

/** The fields are named as the HTTP parameters are. */
export interface ManagementRequest {
  readonly model_name?: string
  readonly model_version?: string
  readonly [field: string]: string | number | boolean | undefined
}

const oneModel = {
  model_name: { id: 1, type: 'string' },
  model_version: { id: 2, type: 'string' },
}

export const managementMessages: Messages = {
  ManagementResponse: { msg: { id: 1, type: 'string' } },
  DescribeModelRequest: { ...oneModel, customized: { id: 3, type: 'bool' } },
  ListModelsRequest: {
    limit: { id: 1, type: 'int32' },
    next_page_token: { id: 2, type: 'int32' },
  },
  RegisterModelRequest: {
    batch_size: { id: 1, type: 'int32' },
    handler: { id: 2, type: 'string' },
    initial_workers: { id: 3, type: 'int32' },
    max_batch_delay: { id: 4, type: 'int32' },
    model_name: { id: 5, type: 'string' },
    response_timeout: { id: 6, type: 'int32' },
    runtime: { id: 7, type: 'string' },
    synchronous: { id: 8, type: 'bool' },
    url: { id: 9, type: 'string' },
    s3_sse_kms: { id: 10, type: 'bool' },
    startup_timeout: { id: 11, type: 'int32' },
  },
  ScaleWorkerRequest: {
    ...oneModel,
    max_worker: { id: 3, type: 'int32' },
    min_worker: { id: 4, type: 'int32' },
    number_gpu: { id: 5, type: 'int32' },
    synchronous: { id: 6, type: 'bool' },
    timeout: { id: 7, type: 'int32' },
  },
  SetDefaultRequest: oneModel,
  UnregisterModelRequest: oneModel,
}
