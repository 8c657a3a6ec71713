// What handlers get of the server's config and environment.
import type { MetricDefinition } from '../core/metrics.js'
import type { PythonSettings } from '../core/python.js'
import type { ServerConfig } from './server-config.js'
import { keysByName, type ServerValues } from './server-keys.js'

export function pythonSettings(
  config: ServerConfig,
  metricDefinitions: readonly MetricDefinition[],
): PythonSettings {
  return {
    interpreter: config.python,
    installsRequirements: config.install_py_dep_per_model,
    limitsImagePixels: config.limit_max_image_pixels,
    envelope: config.service_envelope,
    variables: {
      TS_DECODE_INPUT_REQUEST: `${config.decode_input_request}`,
      TS_IPEX_ENABLE: config.ipex_enable?.toString(),
      TS_IPEX_GPU_ENABLE: config.ipex_gpu_enable?.toString(),
    },
    sequenceHeaders: {
      id: config.ts_header_key_sequence_id,
      start: config.ts_header_key_sequence_start,
      end: config.ts_header_key_sequence_end,
    },
    metricDefinitions,
    defaultHandler: config.default_service_handler,
  }
}

type Blacklist = Pick<ServerValues, 'blacklist_env_vars'>

/** The variables that handlers do not get: those that the operator lists, and those with our secrets. */
export function hiddenVariables(config: Blacklist, env: NodeJS.ProcessEnv): string[] {
  const own = [...keysByName].flatMap(([key, it]) => (it.isSecret ? `TS_${key.toUpperCase()}` : []))
  return Object.keys(env).filter(
    (name) => own.includes(name) || config.blacklist_env_vars?.test(name),
  )
}

export function handlersEnvironment(config: Blacklist, env: NodeJS.ProcessEnv): NodeJS.ProcessEnv {
  const hidden = hiddenVariables(config, env)
  return Object.fromEntries(Object.entries(env).filter(([name]) => !hidden.includes(name)))
}
