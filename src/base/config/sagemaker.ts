// SageMaker's container contract, as settings. See docs/sagemaker.md.
import { readdirSync } from 'node:fs'
import { join } from 'node:path'
import { ServeError } from '../core/errors.js'
import { flag, readValue, wholeNumber } from '../core/values.js'
import type { Entry } from './properties.js'
import type { ConfigInput } from './server-config.js'

/** How `/invocations` treats a body. */
export interface InvocationSettings {
  /** Whose bodies of several records are split. A Python handler gets its body whole from TorchServe. */
  readonly splitsFor: 'all' | 'all but Python' | 'none'
  readonly defaultAccept: string | undefined
}

type Env = NodeJS.ProcessEnv

/** Only SageMaker's own runs set these. Its notebooks, which are not servers, set others. */
const sageMakerVariables = [
  'SAGEMAKER_BIND_TO_PORT',
  'SAGEMAKER_SAFE_PORT_RANGE',
  'SAGEMAKER_BATCH',
  'SAGEMAKER_MULTI_MODEL',
]
const mebibyte = 2 ** 20

/** Both lists are empty unless the `given` keys or the variables say that this is SageMaker. */
export function sageMakerEntries(
  { env, models, useVariables }: ConfigInput,
  given: readonly Entry[],
): { defaults: Entry[]; overrides: Entry[] } {
  const textOf = (key: string): string | undefined => given.findLast((it) => it.key === key)?.value
  const lists = ['load_models', 'load_workflows', 'model_snapshot']
  const hasModels = models.length > 0 || lists.some(textOf)
  const isBare = !hasModels && !['model_store', 'enable_model_api'].some(textOf)
  const isOn = flag.parse(textOf('sagemaker')) ?? (useVariables && looksLikeSageMaker(env, !isBare))
  if (!isOn) return { defaults: [], overrides: [] }
  const defaults = sageMakerDefaults(env, hasModels)
  // It outranks a config file, since no other port would be called.
  const origin = 'SAGEMAKER_BIND_TO_PORT'
  const port = readNumber(env, origin, 0, 65535)
  const address = { key: 'inference_address', value: `http://0.0.0.0:${port}`, origin }
  return { defaults, overrides: port === undefined ? [] : [address] }
}

/** A plain endpoint sets no variable: it only puts the model in its place, and says `serve`. */
function looksLikeSageMaker(env: Env, hasModels: boolean): boolean {
  const isSet = (name: string): boolean =>
    !['', 'false'].includes(env[name]?.trim().toLowerCase() ?? '')
  return sageMakerVariables.some(isSet) || (!hasModels && namesIn(modelFolder(env)).length > 0)
}

/** These replace the defaults of `serverKeys`. */
function sageMakerDefaults(env: Env, hasModels: boolean): Entry[] {
  const isMultiModel = flag.parse(env.SAGEMAKER_MULTI_MODEL?.trim()) === true
  const payloadMb = readNumber(env, 'SAGEMAKER_MAX_PAYLOAD_IN_MB', 0, 100)
  const values = {
    sagemaker: 'true',
    ...(isMultiModel && { sagemaker_multi_model: 'true', default_workers_per_model: '1' }),
    inference_address: 'http://0.0.0.0:8080',
    ...sideAddresses(env),
    enable_grpc_api: 'false',
    // 0 is no limit to SageMaker, but a body is held whole.
    max_request_size:
      payloadMb === undefined ? undefined : `${((payloadMb || 100) + 1) * mebibyte}`,
    ...(!hasModels && !isMultiModel && contentsOf(modelFolder(env))),
  }
  return [
    ...Object.entries(values).flatMap(([key, value]) =>
      value ? { key, value, origin: 'SageMaker' } : [],
    ),
    ...fromVariable(env, 'SAGEMAKER_MODEL_SERVER_WORKERS', 'default_workers_per_model'),
    ...fromVariable(env, 'SAGEMAKER_MODEL_SERVER_TIMEOUT', 'default_response_timeout'),
  ]
}

export function invocationSettings(env: Env, isSageMaker: boolean): InvocationSettings {
  if (!isSageMaker) return { splitsFor: 'all but Python', defaultAccept: undefined }
  const strategy = env.SAGEMAKER_BATCH_STRATEGY?.replace('_', '').trim().toLowerCase()
  const splitsFor =
    strategy === 'multirecord' ? 'all' : strategy === 'singlerecord' ? 'none' : 'all but Python'
  return { splitsFor, defaultAccept: env.SAGEMAKER_DEFAULT_INVOCATIONS_ACCEPT?.trim() || undefined }
}

/** The containers of a pipeline share their ports, and each is given a range. */
function sideAddresses(env: Env): Record<string, string> {
  const range = env.SAGEMAKER_SAFE_PORT_RANGE?.trim()
  if (!range) return {}
  const [low = 0, high = 0] = /^(\d{1,5})\s*-\s*(\d{1,5})$/.exec(range)?.slice(1).map(Number) ?? []
  const taken = readNumber(env, 'SAGEMAKER_BIND_TO_PORT', 0, 65535) ?? 8080
  const free = [low, low + 1, low + 2].filter((port) => port > 0 && port <= high && port !== taken)
  const [management, metrics = management] = free
  if (management === undefined) {
    const message = `SAGEMAKER_SAFE_PORT_RANGE must be LOW-HIGH, with a port to spare, not ${JSON.stringify(range)}`
    throw new ServeError('INVALID_CONFIG', message)
  }
  return {
    management_address: `http://127.0.0.1:${management}`,
    metrics_address: `http://127.0.0.1:${metrics}`,
  }
}

function baseFolder(env: Env): string {
  return env.SAGEMAKER_BASE_DIR || '/opt/ml'
}

function modelFolder(env: Env): string {
  return env.SM_MODEL_DIR || join(baseFolder(env), 'model')
}

/** Where SageMaker unpacks the models of a multi-model endpoint. */
export function multiModelFolder(env: Env): string {
  return join(baseFolder(env), 'models')
}

/** SageMaker has unpacked `model.tar.gz` there. It held archives, or else one model's files. */
function contentsOf(folder: string): Record<string, string> {
  const paths = namesIn(folder).map((name) => join(folder, name))
  const filesLike = (ending: RegExp): string => paths.filter((path) => ending.test(path)).join(',')
  const [models, workflows] = [filesLike(/\.mar$/i), filesLike(/\.war$/i)]
  if (workflows) return { model_store: folder, load_workflows: workflows }
  return { load_models: models || folder }
}

function namesIn(folder: string): string[] {
  try {
    return readdirSync(folder)
      .filter((name) => !name.startsWith('.'))
      .sort()
  } catch {
    return []
  }
}

function fromVariable(env: Env, origin: string, key: string): Entry[] {
  const value = env[origin]?.trim()
  return value ? [{ key, value, origin }] : []
}

function readNumber(env: Env, name: string, min: number, max: number): number | undefined {
  const value = env[name]?.trim()
  return value ? readValue(wholeNumber(min, max), value, name, 'The environment') : undefined
}
