import { resolve } from 'node:path'
import type { LogFolders } from '../core/metrics.js'
import type { ServerConfig } from './server-config.js'

/** Undefined if nothing asks for log files. */
export function logFolders(
  { metrics_mode, entries }: Pick<ServerConfig, 'metrics_mode' | 'entries'>,
  { LOG_LOCATION, METRICS_LOCATION }: NodeJS.ProcessEnv,
): LogFolders | undefined {
  if (metrics_mode !== 'log' && !LOG_LOCATION && !METRICS_LOCATION) return undefined
  // A TorchServe deployment that never chose a mode was in log mode.
  const isChosen = entries.some(({ key, origin }) => key === 'metrics_mode' && origin !== 'default')
  const logsMetrics = metrics_mode === 'log' || !isChosen
  return {
    logs: resolve(LOG_LOCATION || 'logs'),
    metrics: logsMetrics ? resolve(METRICS_LOCATION || 'logs') : undefined,
  }
}
