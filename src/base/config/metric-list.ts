import type { MetricDefinition, MetricList } from '../core/metrics.js'

function define(
  type: MetricDefinition['type'],
  dimensions: readonly string[],
  units: Readonly<Record<string, string>>,
): MetricDefinition[] {
  return Object.entries(units).map(([name, unit]) => ({ type, name, unit, dimensions }))
}

/** The two times of each batch, which the server measures for every kind of handler. */
export function batchTimes(unit: string): MetricDefinition[] {
  return define('gauge', ['ModelName', 'Level'], { HandlerTime: unit, PredictionTime: unit })
}

/** The list without `metrics_config`. */
export const defaultMetricList: MetricList = {
  server: [
    ...define('counter', ['Level', 'Hostname'], {
      Requests2XX: 'Count',
      Requests4XX: 'Count',
      Requests5XX: 'Count',
    }),
    ...define('counter', ['model_name', 'model_version', 'hostname'], {
      ts_inference_requests_total: 'Count',
      ts_inference_latency_microseconds: 'Microseconds',
      ts_queue_latency_microseconds: 'Microseconds',
    }),
    ...define('gauge', ['WorkerName', 'Level', 'Hostname'], { WorkerLoadTime: 'Milliseconds' }),
    ...define('gauge', ['Level', 'Hostname'], {
      QueueTime: 'Milliseconds',
      WorkerThreadTime: 'Milliseconds',
      CPUUtilization: 'Percent',
      MemoryUsed: 'Megabytes',
      MemoryAvailable: 'Megabytes',
      MemoryUtilization: 'Percent',
      DiskUsage: 'Gigabytes',
      DiskAvailable: 'Gigabytes',
      DiskUtilization: 'Percent',
    }),
    ...define('gauge', ['Level', 'DeviceId', 'Hostname'], {
      GPUUtilization: 'Percent',
      GPUMemoryUtilization: 'Percent',
      GPUMemoryUsed: 'Megabytes',
    }),
  ],
  model: batchTimes('ms'),
  detectsOthers: true,
}
