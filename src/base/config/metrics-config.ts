import { readFile } from 'node:fs/promises'
import { resolve } from 'node:path'
import { rethrowAs, ServeError } from '../core/errors.js'
import type { LogFolders } from '../core/logger.js'
import { type MetricDefinition, type MetricList, namingError } from '../core/metrics.js'
import { didYouMean } from '../formats/messages.js'
import { decodeSource } from '../formats/text-file.js'
import type { Note } from '../formats/values.js'
import { parseYaml } from '../formats/yaml.js'
import { YamlValue } from '../formats/yaml-value.js'
import type { ServerConfig } from './server-config.js'
import type { ServerValues } from './server-keys.js'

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

export interface ListedMetric extends MetricDefinition {
  /** `FILE:LINE` */
  readonly origin: string
}

export interface MetricsYaml {
  readonly server: readonly ListedMetric[]
  readonly model: readonly ListedMetric[]
  readonly warnings: readonly string[]
}

const types = ['counter', 'gauge', 'histogram'] as const

function refuse(origin: string, fault: string): ServeError {
  return new ServeError('INVALID_CONFIG', `${origin}: not a valid metrics config`, fault)
}

/** Reads TorchServe's `metrics.yaml`. Of a metric that a section lists twice, the last counts. */
export async function parseMetricsYaml(source: string, fileName: string): Promise<MetricsYaml> {
  const root = new YamlValue(await parseYaml(source, fileName, refuse))
  // `dimensions` only holds anchors.
  const top = readMap(root, 'The file', ['dimensions', 'ts_metrics', 'model_metrics'])
  if (!top.has('ts_metrics') && !top.has('model_metrics')) {
    throw refuse(
      fileName,
      'It has neither ts_metrics nor model_metrics. Add one, or remove metrics_config to get the default metrics.',
    )
  }
  const warnings: string[] = []
  function readSection(section: 'ts_metrics' | 'model_metrics'): ListedMetric[] {
    const metrics = new Map<string, ListedMetric>()
    for (const [type, items] of readMap(top.get(section), section, types)) {
      for (const item of readList(items, type, 'Start each metric with "- name:".')) {
        const metric = readMetric(item, type)
        const { name, origin } = metric
        const earlier = metrics.get(name)?.origin
        if (earlier) warnings.push(`${earlier}: ${name} is listed again at ${origin}, which wins.`)
        metrics.set(name, metric)
      }
    }
    return [...metrics.values()]
  }
  return { server: readSection('ts_metrics'), model: readSection('model_metrics'), warnings }
}

function readMetric(value: YamlValue, type: MetricDefinition['type']): ListedMetric {
  const { origin } = value
  const fields = readMap(value, 'A metric', ['name', 'unit', 'dimensions'])
  const required = (key: 'name' | 'unit'): string => {
    const field = fields.get(key)
    if (field !== undefined && field.kind !== 'blank') return readWord(field, `The ${key}`)
    throw refuse(origin, `This ${type} needs a ${key}.`)
  }
  const [name, unit] = [required('name'), required('unit')]
  const items = readList(fields.get('dimensions'), 'dimensions', 'Write it as [ModelName, Level].')
  return { type, name, unit, dimensions: items.map((it) => readWord(it, 'A dimension')), origin }
}

/** A key that is not known is a fault, since a slip in one would lose metrics unseen. */
function readMap<Key extends string>(
  map: YamlValue | undefined,
  what: string,
  keys: readonly Key[],
): Map<Key, YamlValue> {
  const found = new Map<Key, YamlValue>()
  if (map === undefined || map.kind === 'blank') return found
  const choices = `${what} takes the keys ${keys.join(', ')}.`
  if (map.kind !== 'map') throw refuse(map.origin, `${choices} Write each as "key: value".`)
  for (const { key, origin, value } of map.entries()) {
    const known = keys.find((it) => it === key)
    if (known === undefined)
      throw refuse(origin, `"${key}" is not a key here.${didYouMean(key, keys) || ` ${choices}`}`)
    found.set(known, value)
  }
  return found
}

function readList(list: YamlValue | undefined, what: string, hint: string): YamlValue[] {
  if (list === undefined || list.kind === 'blank') return []
  if (list.kind === 'list') return list.items()
  throw refuse(list.origin, `${what} must be a list. ${hint}`)
}

function readWord({ kind, text, origin }: YamlValue, what: string): string {
  const word = kind === 'scalar' ? text.trim() : ''
  if (word === '') throw refuse(origin, `${what} must be one word or phrase.`)
  if (/[“”‘’]/.test(word)) throw refuse(origin, `${word} has curly quotes. Use straight ones.`)
  return word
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
