// The keys of `config.properties`.

import { defaultHandler } from '../core/handler-description.js'
import { envelopes, isolations, modelKeys } from '../core/model-settings.js'
import {
  duration,
  flag,
  listOf,
  matching,
  mebibytes,
  oneOf,
  textType,
  trimmedText,
  type ValueOf,
  type ValueType,
  valueType,
  wholeNumber,
} from '../core/values.js'
import { didYouMean } from '../formats/messages.js'
import { listenAddress } from './address.js'
import type { Note } from './model-config.js'
import type { Entry } from './properties.js'

interface ServerKey<Value> {
  readonly type: ValueType<Value>
  /** The default, as it would be written in the file. */
  readonly default?: string
  /** Its value is never printed. */
  readonly isSecret?: boolean
  /** It decides who may do what. Like a secret, it is never taken from a snapshot that was merely found. */
  readonly isSecurity?: boolean
  /** It holds for one start, so snapshots leave it out. A list of sources may also hold credentials. */
  readonly isPerStart?: boolean
}

const seconds = duration('seconds')
const port = wholeNumber(0, 65535)
const headerWord = matching(/^[!-~]+$/, 'ASCII text with no spaces')

export const accessKey = matching(
  /^[!-~]{16,}$/,
  'a key of 16 or more ASCII characters with no spaces, as "openssl rand -hex 24" makes',
)

const databaseUrl = textType(
  'a URL such as postgres://USER:PASSWORD@HOST/DATABASE, with signs in the password percent-encoded',
  (url) => {
    // With a socket in its query, it has a user but no host. It may have several hosts too.
    const withOneHost = url
      .replace(/@([/?]|$)/, '@host$1')
      .replace(/(:\d+|\]),[^/?@]*(?=[/?]|$)/, '$1')
    return /^postgres(ql)?:\/\//.test(url) && URL.canParse(withOneHost)
  },
)

/** A regular expression that must match all of a text. */
function wholePattern(flags: string): ValueType<RegExp> {
  return valueType('a regular expression', (raw) => {
    try {
      return new RegExp(`^(?:${String(raw).trim()})$`, flags)
    } catch {
      return undefined
    }
  })
}

/** Every key that has an effect. An entry here is also a `TS_*` variable and a field of `ServerConfig`. */
export const serverKeys = {
  inference_address: { type: listenAddress(80, 443), default: 'http://127.0.0.1:8080' },
  management_address: { type: listenAddress(8081, 8444), default: 'http://127.0.0.1:8081' },
  metrics_address: { type: listenAddress(8082, 8445), default: 'http://127.0.0.1:8082' },
  enable_grpc_api: { type: flag, default: 'true' },
  grpc_inference_address: { type: trimmedText, default: '127.0.0.1' },
  grpc_management_address: { type: trimmedText, default: '127.0.0.1' },
  grpc_inference_port: { type: port, default: '7070' },
  grpc_management_port: { type: port, default: '7071' },
  grpc_inference_max_connection_age_ms: { type: wholeNumber(1) },
  grpc_inference_max_connection_age_grace_ms: { type: wholeNumber(0) },
  grpc_management_max_connection_age_ms: { type: wholeNumber(1) },
  grpc_management_max_connection_age_grace_ms: { type: wholeNumber(0) },
  enable_grpc_ssl: { type: flag, default: 'false' },
  private_key_file: { type: trimmedText },
  certificate_file: { type: trimmedText },
  keystore: { type: trimmedText },
  keystore_pass: { type: trimmedText, isSecret: true },
  keystore_type: { type: trimmedText, default: 'PKCS12' },
  cors_allowed_origin: { type: listOf(headerWord) },
  cors_allowed_methods: { type: listOf(headerWord) },
  cors_allowed_headers: { type: listOf(headerWord) },
  allowed_hosts: { type: listOf(trimmedText), isSecurity: true },
  model_store: { type: trimmedText },
  load_models: { type: listOf(trimmedText), isPerStart: true },
  workflow_store: { type: trimmedText },
  load_workflows: { type: listOf(trimmedText), isPerStart: true },
  models: { type: trimmedText },
  model_snapshot: { type: trimmedText, isPerStart: true },
  state_dir: { type: trimmedText, default: '.ortserve' },
  no_config_snapshots: { type: flag, default: 'false', isPerStart: true },
  job_store: { type: databaseUrl, isSecret: true },
  job_lease: { type: seconds, default: '10' },
  job_retention: { type: seconds, default: '86400' },
  job_results_size: { type: wholeNumber(1), default: '1073741824' },
  max_waiting_jobs: { type: wholeNumber(1), default: '10000' },
  waiting_jobs_size: { type: wholeNumber(1), default: '4294967296' },
  default_workers_per_model: { type: modelKeys.minWorkers },
  default_scale_down_delay: { type: seconds, default: '60' },
  default_unload_after: { type: seconds, default: '600' },
  default_isolation: { type: oneOf(...isolations), default: 'host' },
  max_host_memory: { type: mebibytes },
  blacklist_env_vars: { type: wholePattern('') },
  default_service_handler: { type: trimmedText, default: defaultHandler },
  python: { type: trimmedText, default: 'python3' },
  allow_pickled_weights: { type: flag, default: 'false' },
  install_py_dep_per_model: { type: flag, default: 'false' },
  limit_max_image_pixels: { type: flag, default: 'true' },
  ipex_enable: { type: flag },
  ipex_gpu_enable: { type: flag },
  service_envelope: { type: oneOf(...envelopes) },
  ts_open_inference_protocol: { type: flag, default: 'false' },
  sagemaker: { type: flag, default: 'false' },
  sagemaker_multi_model: { type: flag, default: 'false' },
  ts_header_key_sequence_id: { type: headerWord, default: 'ts_request_sequence_id' },
  ts_header_key_sequence_start: { type: headerWord, default: 'ts_request_sequence_start' },
  ts_header_key_sequence_end: { type: headerWord, default: 'ts_request_sequence_end' },
  default_response_timeout: { type: seconds, default: '120' },
  default_startup_timeout: { type: seconds, default: '120' },
  unregister_model_timeout: { type: seconds, default: '120' },
  job_queue_size: { type: wholeNumber(1), default: '100' },
  job_queue_bytes: { type: wholeNumber(1) },
  max_request_size: { type: wholeNumber(1), default: '6553500' },
  max_response_size: { type: wholeNumber(1), default: '6553500' },
  client_idle_timeout: { type: seconds, default: '20' },
  shutdown_delay: { type: duration('seconds', { zero: true }), default: '0' },
  decode_input_request: { type: flag, default: 'true' },
  cpu_budget: { type: wholeNumber(1) },
  memory_budget: { type: mebibytes },
  request_memory_budget: { type: mebibytes },
  number_of_gpu: { type: wholeNumber(0) },
  initial_worker_port: { type: wholeNumber(0), default: '9000' },
  disable_token_authorization: { type: flag, default: 'false', isSecurity: true },
  inference_keys: { type: listOf(accessKey), isSecret: true },
  management_keys: { type: listOf(accessKey), isSecret: true },
  key_file: { type: trimmedText, isSecurity: true },
  token_expiration_min: { type: duration('minutes'), default: '60' },
  enable_model_api: { type: flag, default: 'false', isSecurity: true },
  allowed_urls: {
    type: listOf(wholePattern('i')),
    default: 'file://.*|http(s)?://.*|hf://.*|s3://.*',
  },
  use_env_allowed_urls: { type: flag, default: 'false', isSecurity: true },
  enable_envvars_config: { type: flag, default: 'false' },
  enable_metrics_api: { type: flag, default: 'true' },
  metrics_mode: { type: oneOf('prometheus', 'log'), default: 'prometheus' },
  metrics_config: { type: trimmedText },
  model_metrics_auto_detect: { type: flag },
  disable_system_metrics: { type: flag, default: 'false' },
  metric_time_interval: { type: seconds, default: '60' },
  system_metrics_cmd: { type: trimmedText },
  otlp_endpoint: { type: trimmedText },
  access_log: { type: flag, default: 'true' },
  log_level: { type: oneOf('debug', 'info', 'warn', 'error'), default: 'info' },
} as const satisfies Record<string, ServerKey<unknown>>

type Keys = typeof serverKeys

export type ServerValues = {
  readonly [Name in keyof Keys]:
    | ValueOf<Keys[Name]['type']>
    | (Keys[Name] extends { default: string } ? never : undefined)
}

/** The keys whose values need no further parsing. */
export type PlainValues = Omit<ServerValues, 'models' | 'model_snapshot'>

export const keysByName = new Map(Object.entries<ServerKey<unknown>>(serverKeys))

export function isServerKey(name: string): boolean {
  return keysByName.has(name)
}

const jvmKeys =
  `async_logging io_ratio log_config model_server_home netty_client_threads number_of_netty_threads
  plugins_path prefer_direct_buffer use_native_io vmargs`.split(/\s+/)

const pytorchKeys = ['cpp_log_config', 'cpu_launcher_args', 'debug', 'initial_distribution_port']

/** TorchServe adds the first two to its snapshots. KServe's sample configs have the third. */
const unreadKeys = ['tsConfigFile', 'version', 'NUM_WORKERS']

/** Each with the value that asks for what the server does anyway. */
const unsupportedKeys = new Map([
  ['cpu_launcher_enable', 'false'],
  ['metrics_format', 'prometheus'],
])

export const knownKeys = [
  ...keysByName.keys(),
  ...jvmKeys,
  ...pytorchKeys,
  ...unsupportedKeys.keys(),
]

/** What to say of a key that has no effect. The value is never repeated: it may be a secret. */
export function noteOnInertKey({ key, value, origin }: Entry): Note | undefined {
  const info = (text: string): Note => ({ level: 'info', message: `${origin}: ${text}` })
  const warn = (text: string): Note => ({ ...info(text), level: 'warn' })
  if (/^-[XD]/.test(key)) return info('this line is for the JVM, and is not needed.')
  if (jvmKeys.includes(key)) return info(`${key} is for the JVM, and is not needed.`)
  if (pytorchKeys.includes(key))
    return info(`${key} is for TorchServe's own workers, and is not needed.`)
  if (unreadKeys.includes(key))
    return info(`${key} is not needed; it sets nothing in TorchServe either.`)
  if (unsupportedKeys.has(key)) {
    const isNeutral = value === '' || value.toLowerCase() === unsupportedKeys.get(key)
    return isNeutral ? undefined : warn(`${key} has no effect in this version.`)
  }
  const hint = didYouMean(key, knownKeys)
  // A list of secrets that lacks its backslash leaves one on a line of its own.
  if (hint === '' && /^=*$/.test(value) && key.length >= 16)
    return warn('this line sets nothing. To continue the one above, end that with a backslash.')
  return warn(`${key} is not a known key.${hint}`)
}
