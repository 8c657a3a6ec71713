import { ServeError } from '../core/errors.js'
import type { MetricDefinition } from '../core/metrics.js'
import { didYouMean } from '../formats/suggest.js'
import { parseYaml } from '../formats/yaml.js'
import { YamlValue } from '../formats/yaml-value.js'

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
