import { defaultHandler } from '../core/handler-description.js'
import { envelopes, isolations } from '../core/model-settings.js'
import { didYouMean } from '../formats/messages.js'
import {
  accessKey,
  databaseUrl,
  duration,
  headerWord,
  listOf,
  type Note,
  oneOf,
  text,
  trueOrFalse,
  type ValueType,
  wholeNumber,
  wholePattern,
} from '../formats/values.js'
import { listenAddress } from './address.js'
import { workerCount } from './model-config.js'

export interface ServerKey<Value> {
  readonly type: ValueType<Value>
  /** The default, as it would be written in the file. */
  readonly fallback?: string
  /** Its value is never printed. */
  readonly isSecret?: boolean
}

const seconds = duration('seconds')
const port = wholeNumber(0, 65535)

/** Every key of `config.properties` that has an effect. */
export const serverKeys = {
  inference_address: { type: listenAddress(80, 443), fallback: 'http://127.0.0.1:8080' },
  management_address: { type: listenAddress(8081, 8444), fallback: 'http://127.0.0.1:8081' },
  metrics_address: { type: listenAddress(8082, 8445), fallback: 'http://127.0.0.1:8082' },
  enable_grpc_api: { type: trueOrFalse, fallback: 'true' },
  grpc_inference_address: { type: text, fallback: '127.0.0.1' },
  grpc_management_address: { type: text, fallback: '127.0.0.1' },
  grpc_inference_port: { type: port, fallback: '7070' },
  grpc_management_port: { type: port, fallback: '7071' },
  grpc_inference_max_connection_age_ms: { type: wholeNumber(1) },
  grpc_inference_max_connection_age_grace_ms: { type: wholeNumber(0) },
  grpc_management_max_connection_age_ms: { type: wholeNumber(1) },
  grpc_management_max_connection_age_grace_ms: { type: wholeNumber(0) },
  enable_grpc_ssl: { type: trueOrFalse, fallback: 'false' },
  private_key_file: { type: text },
  certificate_file: { type: text },
  keystore: { type: text },
  keystore_pass: { type: text, isSecret: true },
  keystore_type: { type: text, fallback: 'PKCS12' },
  cors_allowed_origin: { type: listOf(headerWord) },
  cors_allowed_methods: { type: listOf(headerWord) },
  cors_allowed_headers: { type: listOf(headerWord) },
  allowed_hosts: { type: listOf(text) },
  model_store: { type: text },
  load_models: { type: listOf(text) },
  workflow_store: { type: text },
  load_workflows: { type: listOf(text) },
  models: { type: text },
  model_snapshot: { type: text },
  state_dir: { type: text, fallback: '.ortserve' },
  no_config_snapshots: { type: trueOrFalse, fallback: 'false' },
  job_store: { type: databaseUrl, isSecret: true },
  job_lease: { type: seconds, fallback: '10' },
  job_retention: { type: seconds, fallback: '86400' },
  job_results_size: { type: wholeNumber(1), fallback: '1073741824' },
  max_waiting_jobs: { type: wholeNumber(1), fallback: '10000' },
  waiting_jobs_size: { type: wholeNumber(1), fallback: '4294967296' },
  default_workers_per_model: { type: workerCount },
  default_scale_down_delay: { type: seconds, fallback: '60' },
  default_unload_after: { type: seconds, fallback: '600' },
  default_isolation: { type: oneOf(isolations), fallback: 'thread' },
  blacklist_env_vars: { type: wholePattern('') },
  default_service_handler: { type: text, fallback: defaultHandler },
  python: { type: text, fallback: 'python3' },
  install_py_dep_per_model: { type: trueOrFalse, fallback: 'false' },
  limit_max_image_pixels: { type: trueOrFalse, fallback: 'true' },
  ipex_enable: { type: trueOrFalse },
  ipex_gpu_enable: { type: trueOrFalse },
  service_envelope: { type: oneOf(envelopes) },
  ts_open_inference_protocol: { type: trueOrFalse, fallback: 'false' },
  sagemaker: { type: trueOrFalse, fallback: 'false' },
  sagemaker_multi_model: { type: trueOrFalse, fallback: 'false' },
  ts_header_key_sequence_id: { type: headerWord, fallback: 'ts_request_sequence_id' },
  ts_header_key_sequence_start: { type: headerWord, fallback: 'ts_request_sequence_start' },
  ts_header_key_sequence_end: { type: headerWord, fallback: 'ts_request_sequence_end' },
  default_response_timeout: { type: seconds, fallback: '120' },
  default_startup_timeout: { type: seconds, fallback: '120' },
  unregister_model_timeout: { type: seconds, fallback: '120' },
  job_queue_size: { type: wholeNumber(1), fallback: '100' },
  job_queue_bytes: { type: wholeNumber(1) },
  max_request_size: { type: wholeNumber(1), fallback: '6553500' },
  max_response_size: { type: wholeNumber(1), fallback: '6553500' },
  client_idle_timeout: { type: seconds, fallback: '20' },
  shutdown_delay: { type: duration('seconds', { zero: true }), fallback: '0' },
  decode_input_request: { type: trueOrFalse, fallback: 'true' },
  cpu_budget: { type: wholeNumber(1) },
  memory_budget: { type: wholeNumber(1) },
  request_memory_budget: { type: wholeNumber(1) },
  number_of_gpu: { type: wholeNumber(0) },
  initial_worker_port: { type: wholeNumber(0), fallback: '9000' },
  disable_token_authorization: { type: trueOrFalse, fallback: 'false' },
  inference_keys: { type: listOf(accessKey), isSecret: true },
  management_keys: { type: listOf(accessKey), isSecret: true },
  key_file: { type: text },
  token_expiration_min: { type: duration('minutes'), fallback: '60' },
  enable_model_api: { type: trueOrFalse, fallback: 'false' },
  allowed_urls: {
    type: listOf(wholePattern('i')),
    fallback: 'file://.*|http(s)?://.*|hf://.*|s3://.*',
  },
  use_env_allowed_urls: { type: trueOrFalse, fallback: 'false' },
  enable_envvars_config: { type: trueOrFalse, fallback: 'false' },
  enable_metrics_api: { type: trueOrFalse, fallback: 'true' },
  metrics_mode: { type: oneOf(['prometheus', 'log']), fallback: 'prometheus' },
  metrics_config: { type: text },
  model_metrics_auto_detect: { type: trueOrFalse },
  disable_system_metrics: { type: trueOrFalse, fallback: 'false' },
  metric_time_interval: { type: seconds, fallback: '60' },
  system_metrics_cmd: { type: text },
  otlp_endpoint: { type: text },
  access_log: { type: trueOrFalse, fallback: 'true' },
  log_level: { type: oneOf(['debug', 'info', 'warn', 'error']), fallback: 'info' },
} as const satisfies Record<string, ServerKey<unknown>>

export type ServerKeyName = keyof typeof serverKeys

type ValueOf<Key> =
  Key extends ServerKey<infer Value>
    ? Value | (Key extends { fallback: string } ? never : undefined)
    : never

export type ServerValues = { readonly [Name in ServerKeyName]: ValueOf<(typeof serverKeys)[Name]> }

export function isServerKey(name: string): name is ServerKeyName {
  return Object.hasOwn(serverKeys, name)
}

export const secretKeys: readonly string[] = Object.entries<ServerKey<unknown>>(serverKeys)
  .filter(([, { isSecret }]) => isSecret)
  .map(([name]) => name)

const jvmKeys = [
  'async_logging',
  'io_ratio',
  'log_config',
  'model_server_home',
  'netty_client_threads',
  'number_of_netty_threads',
  'plugins_path',
  'prefer_direct_buffer',
  'use_native_io',
  'vmargs',
]

const pytorchKeys = ['cpp_log_config', 'cpu_launcher_args', 'debug', 'initial_distribution_port']

/** TorchServe adds the first two to its snapshots. KServe's sample configs have the third. */
const unreadKeys = ['tsConfigFile', 'version', 'NUM_WORKERS']

/** Each with the value, if any, that asks for what the server does anyway. */
const unsupportedKeys: Readonly<Record<string, string | undefined>> = {
  cpu_launcher_enable: 'false',
  metrics_format: 'prometheus',
}

export const knownKeys: readonly string[] = [
  ...Object.keys(serverKeys),
  ...jvmKeys,
  ...pytorchKeys,
  ...Object.keys(unsupportedKeys),
]

/** What to say of a key that has no effect. The value is never repeated: it may be a secret. */
export function noteOnInertKey(key: string, value: string, origin: string): Note | undefined {
  const info = (text: string): Note => ({ level: 'info', message: `${origin}: ${text}` })
  if (/^-[XD]/.test(key)) return info('this line is for the JVM, and is not needed.')
  if (jvmKeys.includes(key)) return info(`${key} is for the JVM, and is not needed.`)
  if (pytorchKeys.includes(key))
    return info(`${key} is for TorchServe's own workers, and is not needed.`)
  if (unreadKeys.includes(key))
    return info(`${key} is not needed; it sets nothing in TorchServe either.`)
  if (!Object.hasOwn(unsupportedKeys, key)) {
    const hint = didYouMean(key, knownKeys)
    // A list of secrets that lacks its backslash leaves one on a line of its own.
    const isStray = hint === '' && /^=*$/.test(value) && key.length >= 16
    const problem = isStray
      ? 'this line sets nothing. To continue the one above, end that with a backslash.'
      : `${key} is not a known key.${hint}`
    return { level: 'warn', message: `${origin}: ${problem}` }
  }
  if (value === '' || value.toLowerCase() === unsupportedKeys[key]) return undefined
  return { level: 'warn', message: `${origin}: ${key} has no effect in this version.` }
}
