// Which metrics there are, by default or by TorchServe's `metrics.yaml`, and where they are logged.
import { readFile } from 'node:fs/promises'
import { resolve } from 'node:path'
import { rethrowAs, ServeError } from '../core/errors.js'
import type { LogFolders } from '../core/logger.js'
import { type MetricDefinition, type MetricList, namingError } from '../core/metrics.js'
import { section } from '../formats/document.js'
import { didYouMean } from '../formats/messages.js'
import { decodeSource } from '../formats/text-file.js'
import { parseYaml } from '../formats/yaml.js'
import type { YamlValue } from '../formats/yaml-value.js'
import type { Note } from './model-config.js'
import type { ServerConfig } from './server-config.js'
import type { ServerValues } from './server-keys.js'

type Settings = Pick<
  ServerValues,
  'metrics_config' | 'model_metrics_auto_detect' | 'system_metrics_cmd'
>

interface ListedMetric extends MetricDefinition {
  /** `FILE:LINE` */
  readonly origin: string
}

function define(
  type: MetricDefinition['type'],
  dimensions: readonly string[],
  units: Readonly<Record<string, string>>,
): MetricDefinition[] {
  return Object.entries(units).map(([name, unit]) => ({ type, name, unit, dimensions }))
}

/** The two times of each batch, which the server measures for every kind of handler. */
function batchTimes(unit: string): MetricDefinition[] {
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

/** Reads and checks `metrics_config`, and starts nothing. */
export async function readMetricsConfig(
  settings: Settings,
): Promise<{ list: MetricList; notes: Note[] }> {
  const path = settings.metrics_config
  const detectsOthers = settings.model_metrics_auto_detect ?? path === undefined
  if (path === undefined) return { list: { ...defaultMetricList, detectsOthers }, notes: [] }
  const fix = 'Correct the path, or remove the key to get the default metrics.'
  const bytes = await readFile(path).catch(
    rethrowAs('INVALID_CONFIG', `Cannot read ${path}, which metrics_config names`, fix),
  )
  const { server, model, warnings } = await parseMetricsYaml(bytes, path)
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

function invalid(origin: string, problem: string): ServeError {
  return new ServeError('INVALID_CONFIG', `${origin}: not a valid metrics config`, problem)
}

/** Of a metric that a section lists twice, the last counts. */
async function parseMetricsYaml(bytes: Buffer, fileName: string) {
  const root = await parseYaml(decodeSource(bytes), fileName, invalid)
  // `dimensions` only holds anchors.
  const sections = root.fields(['dimensions', 'ts_metrics', 'model_metrics'])
  if (!sections.has('ts_metrics') && !sections.has('model_metrics')) {
    const fix = 'Add one, or remove metrics_config to get the default metrics.'
    throw root.error('has neither ts_metrics nor model_metrics', fix)
  }
  const warnings: string[] = []
  function readSection(key: string): ListedMetric[] {
    const metrics = new Map<string, ListedMetric>()
    for (const [type, list] of sections.get(key)?.fields(['counter', 'gauge', 'histogram']) ?? []) {
      for (const item of itemsOf(list, 'Start each metric with "- name:".')) {
        const metric = { type: type as MetricDefinition['type'], ...readMetric(item) }
        const { name } = metric
        const earlier = metrics.get(name)?.origin
        if (earlier)
          warnings.push(`${earlier}: ${name} is listed again at ${item.origin}, which wins.`)
        metrics.set(name, { ...metric, origin: item.origin })
      }
    }
    return [...metrics.values()]
  }
  return { server: readSection('ts_metrics'), model: readSection('model_metrics'), warnings }
}

const readMetric = section({
  name: readWord,
  unit: readWord,
  dimensions: (list) => itemsOf(list, 'Write it as [ModelName, Level].').map(readWord),
})

function itemsOf(list: YamlValue, fix: string): YamlValue[] {
  const items = list.kind === 'blank' ? [] : list.items()
  if (items === undefined) throw list.mustBe('a list', fix)
  return items
}

function readWord(value: YamlValue): string {
  const word = value.kind === 'scalar' ? value.text.trim() : ''
  if (word === '') throw value.mustBe('one word or phrase')
  if (/[“”‘’]/.test(word)) throw value.error('has curly quotes', 'Use straight ones.')
  return word
}

function warnOfServerMetric(
  { name, dimensions, origin }: ListedMetric,
  settings: Settings,
): string[] {
  const expected = defaultMetricList.server.find((it) => it.name === name)?.dimensions
  if (expected === undefined) {
    if (settings.system_metrics_cmd !== undefined) return []
    const names = defaultMetricList.server.map((it) => it.name)
    const hint = didYouMean(name, names) || " A handler's metric belongs under model_metrics."
    return [`${origin}: the server does not measure ${name}.${hint}`]
  }
  if (expected.length === dimensions.length) return []
  return [
    `${origin}: ${name} is left out of /metrics. Give it ${expected.length} dimensions, as in [${expected.join(', ')}].`,
  ]
}

function warnOfNames(metric: ListedMetric, position: number, all: ListedMetric[]): string[] {
  const first = all.slice(0, position).find(({ name }) => name === metric.name)
  const problem = first === undefined ? namingError(metric) : `${first.origin} has that name too`
  if (problem === undefined) return []
  return [`${metric.origin}: ${metric.name} is left out of /metrics: ${problem}.`]
}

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
