// What a client of the management routes may name, where the operator has not said.
import { pathToFileURL } from 'node:url'
import { isS3Url } from '../formats/paths.js'
import { isLoopback } from './address.js'
import type { ServerValues } from './server-keys.js'

/** Whether other machines can register a model with no token, and so run code here. */
export function isOpenToNetwork(values: ServerValues): boolean {
  if (!values.enable_model_api || !values.disable_token_authorization) return false
  const grpc = { host: values.grpc_management_address, port: values.grpc_management_port }
  return ![
    values.management_address,
    ...(values.enable_grpc_api ? [grpc] : []),
    ...(values.sagemaker && values.sagemaker_multi_model ? [values.inference_address] : []),
  ].every(isLoopback)
}

export function storeUrls({ model_store, workflow_store }: ServerValues): RegExp[] {
  return [model_store, workflow_store].flatMap((it) => it ?? []).map(patternBelow)
}

/** Matches the URL of whatever lies in a folder, or under a prefix in S3. */
export function patternBelow(place: string): RegExp {
  const url = (isS3Url(place) ? place : pathToFileURL(place).href).replace(/\/*$/, '/')
  return new RegExp(`^${url.replace(/[^\w:/%-]/g, '\\$&')}`)
}
