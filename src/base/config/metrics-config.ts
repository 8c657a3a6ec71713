import { readFile } from 'node:fs/promises'
import { rethrowAs } from '../core/errors.js'
import { type MetricList, namingError } from '../core/metrics.js'
import { didYouMean } from '../formats/suggest.js'
import { decodeSource } from '../formats/text.js'
import { batchTimes, defaultMetricList } from './metric-list.js'
import type { ListedMetric } from './metrics-yaml.js'
import type { ServerValues } from './server-keys.js'
import type { Note } from './values.js'

type Settings = Pick<
  ServerValues,
  'metrics_config' | 'model_metrics_auto_detect' | 'system_metrics_cmd'
>

export interface MetricsConfig {
  readonly list: MetricList
  readonly notes: readonly Note[]
}

/** Reads and checks `metrics_config`, and starts nothing. A fault is an `INVALID_CONFIG`. */
export async function readMetricsConfig(settings: Settings): Promise<MetricsConfig> {
  const path = settings.metrics_config
  const detectsOthers = settings.model_metrics_auto_detect ?? path === undefined
  if (path === undefined) return { list: { ...defaultMetricList, detectsOthers }, notes: [] }
  const fix = 'Correct the path, or remove the key to get the default metrics.'
  const bytes = await readFile(path).catch(
    rethrowAs('INVALID_CONFIG', `Cannot read ${path}, which metrics_config names`, fix),
  )
  const { parseMetricsYaml } = await import('./metrics-yaml.js')
  const { server, model, warnings } = await parseMetricsYaml(decodeSource(bytes), path)
  const problems = [
    ...warnings,
    ...server.flatMap((metric) => warnOfServerMetric(metric, settings)),
    ...[...server, ...model].flatMap(warnOfNames),
  ]
  // TorchServe's workers send these as a handler would, so it detects them under this unit.
  const detected = (detectsOthers ? batchTimes('Milliseconds') : []).filter(
    ({ name }) => !model.some((listed) => listed.name === name),
  )
  const [serverList = [], modelList = []] = [server, model].map((metrics) =>
    metrics.map(({ origin, ...definition }) => definition),
  )
  return {
    list: { server: serverList, model: [...modelList, ...detected], detectsOthers },
    notes: problems.map((message) => ({ level: 'warn', message })),
  }
}

function warnOfServerMetric(
  { name, dimensions, origin }: ListedMetric,
  settings: Settings,
): string[] {
  const usual = defaultMetricList.server.find((it) => it.name === name)?.dimensions
  if (usual === undefined) {
    if (settings.system_metrics_cmd !== undefined) return []
    const names = defaultMetricList.server.map((it) => it.name)
    const hint = didYouMean(name, names) || " A handler's metric belongs under model_metrics."
    return [`${origin}: the server does not measure ${name}.${hint}`]
  }
  if (usual.length === dimensions.length) return []
  return [
    `${origin}: ${name} is left out of /metrics. Give it ${usual.length} dimensions, as in [${usual.join(', ')}].`,
  ]
}

function warnOfNames(metric: ListedMetric, position: number, all: ListedMetric[]): string[] {
  const first = all.slice(0, position).find(({ name }) => name === metric.name)
  const fault = first === undefined ? namingError(metric) : `${first.origin} has that name too`
  if (fault === undefined) return []
  return [`${metric.origin}: ${metric.name} is left out of /metrics: ${fault}.`]
}
