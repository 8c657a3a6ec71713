// How far a config opens the server: who can reach it, whether they need keys, and what they may load.
import { pathToFileURL } from 'node:url'
import { isS3Url } from '../formats/paths.js'
import { type Address, isLoopback, isSecure } from './address.js'
import type { PlainValues } from './server-keys.js'

/** Where the APIs that tokens guard listen. */
export function keyedAddresses(values: PlainValues): Address[] {
  const grpc = [
    { host: values.grpc_inference_address, port: values.grpc_inference_port },
    { host: values.grpc_management_address, port: values.grpc_management_port },
  ]
  return [
    values.inference_address,
    values.management_address,
    ...(values.enable_grpc_api ? grpc : []),
  ]
}

export function usesHttps(values: PlainValues): boolean {
  return (
    values.enable_grpc_ssl || [...keyedAddresses(values), values.metrics_address].some(isSecure)
  )
}

export const suppliedKeySettings = ['inference_keys', 'management_keys', 'key_file'] as const

/** If so, the server makes no keys of its own. */
export function suppliesKeys(values: PlainValues): boolean {
  return suppliedKeySettings.some((key) => values[key] !== undefined)
}

/** Whether other machines can register a model with no token, and so run code here. */
export function isOpenToNetwork(values: PlainValues): boolean {
  if (!values.enable_model_api || !values.disable_token_authorization) return false
  const grpc = { host: values.grpc_management_address, port: values.grpc_management_port }
  return ![
    values.management_address,
    ...(values.enable_grpc_api ? [grpc] : []),
    ...(values.sagemaker && values.sagemaker_multi_model ? [values.inference_address] : []),
  ].every(isLoopback)
}

export function storeUrls({ model_store, workflow_store }: PlainValues): RegExp[] {
  return [model_store, workflow_store].flatMap((it) => it ?? []).map(patternBelow)
}

/** Matches the URL of whatever lies in a folder, or under a prefix in S3. */
export function patternBelow(place: string): RegExp {
  const url = (isS3Url(place) ? place : pathToFileURL(place).href).replace(/\/*$/, '/')
  return new RegExp(`^${url.replace(/[^\w:/%-]/g, '\\$&')}`)
}
