import { readMetricsConfig } from '../config/metrics-config.js'
import type { ServerConfig } from '../config/server-config.js'
import { explain } from '../core/errors.js'
import type { Finding } from './finding.js'

export async function checkMetricsFile(config: ServerConfig): Promise<Finding[]> {
  if (config.metrics_config === undefined) return []
  const topic = 'metrics_yaml'
  try {
    const { list, notes } = await readMetricsConfig(config)
    const others = list.detectsOthers ? 'taken too' : 'dropped'
    const text = `${config.metrics_config} gives ${list.server.length} of the server's metrics and ${list.model.length} of the handlers'. A handler's others are ${others}.`
    const details = notes.map(({ message }) => message)
    return [{ status: details.length > 0 ? 'warn' : 'ok', topic, text, details }]
  } catch (error) {
    return [{ status: 'fail', topic, text: explain(error) }]
  }
}
