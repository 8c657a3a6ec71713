import type { MetricDefinition } from '../core/metrics.js'
import type { PythonSettings } from '../core/python.js'
import type { ServerConfig } from './server-config.js'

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
