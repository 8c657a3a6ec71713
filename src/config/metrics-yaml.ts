import { isMap, isScalar, isSeq, type ParsedNode } from 'yaml'
import { ServeError } from '../core/errors.js'
import type { MetricDefinition } from '../core/observer.js'
import { didYouMean, suggest } from '../formats/suggest.js'
import { parseYaml, type YamlFile } from '../formats/yaml.js'

export interface ListedMetric extends MetricDefinition {
  /** `FILE:LINE` */
  readonly origin: string
}

export interface MetricsYaml {
  readonly server: readonly ListedMetric[]
  readonly model: readonly ListedMetric[]
  readonly warnings: readonly string[]
}

type Value = ParsedNode | null | undefined

const types = ['counter', 'gauge', 'histogram'] as const

function refuse(origin: string, fault: string): ServeError {
  return new ServeError('INVALID_CONFIG', `${origin}: not a valid metrics config`, fault)
}

/** Reads TorchServe's `metrics.yaml`. Of a metric that a section lists twice, the last counts. */
export async function parseMetricsYaml(source: string, fileName: string): Promise<MetricsYaml> {
  const file = await parseYaml(source, fileName, refuse)
  const reader = new Reader(file)
  // `dimensions` only holds anchors.
  const keys = ['dimensions', 'ts_metrics', 'model_metrics'] as const
  const top = reader.map(file.tree.contents, 'The file', keys)
  if (!top.has('ts_metrics') && !top.has('model_metrics')) {
    throw refuse(
      fileName,
      'It has neither ts_metrics nor model_metrics. Add one, or remove metrics_config to get the default metrics.',
    )
  }
  return {
    server: reader.section(top.get('ts_metrics'), 'ts_metrics'),
    model: reader.section(top.get('model_metrics'), 'model_metrics'),
    warnings: reader.warnings,
  }
}

function isBlank(node: Value): boolean {
  return node === undefined || node === null || (isScalar(node) && node.value === null)
}

class Reader {
  readonly warnings: string[] = []

  constructor(private readonly file: YamlFile) {}

  section(node: Value, section: string): ListedMetric[] {
    const metrics = new Map<string, ListedMetric>()
    for (const [type, items] of this.map(node, section, types)) {
      for (const item of this.#list(items, type, 'Start each metric with "- name:".')) {
        const metric = this.#metric(item, type)
        const { name, origin } = metric
        const earlier = metrics.get(name)?.origin
        if (earlier)
          this.warnings.push(`${earlier}: ${name} is listed again at ${origin}, which wins.`)
        metrics.set(name, metric)
      }
    }
    return [...metrics.values()]
  }

  /** A key that is not known is a fault, since a slip in one would lose metrics unseen. */
  map<Key extends string>(node: Value, what: string, keys: readonly Key[]): Map<Key, Value> {
    const found = new Map<Key, Value>()
    if (isBlank(node)) return found
    const choices = `${what} takes the keys ${keys.join(', ')}.`
    if (!isMap(node)) throw this.#fault(node, `${choices} Write each as "key: value".`)
    const merged: [Key, Value][] = []
    for (const { key, value } of node.items) {
      const written = isScalar(key) ? key.source : ''
      if (written === '<<') {
        for (const each of isSeq(value) ? value.items : [value])
          merged.push(...this.map(each, what, keys))
        continue
      }
      const known = keys.find((it) => it === written)
      if (known === undefined) {
        const hint = suggest(written, keys) ? didYouMean(written, keys) : ` ${choices}`
        throw this.#fault(key, `"${written}" is not a key here.${hint}`)
      }
      found.set(known, value)
    }
    for (const [key, value] of merged) if (!found.has(key)) found.set(key, value)
    return found
  }

  #metric(node: Value, type: MetricDefinition['type']): ListedMetric {
    const fields = this.map(node, 'A metric', ['name', 'unit', 'dimensions'])
    const required = (key: 'name' | 'unit'): string => {
      if (isBlank(fields.get(key))) throw this.#fault(node, `This ${type} needs a ${key}.`)
      return this.#word(fields.get(key), `The ${key}`)
    }
    const hint = 'Write it as [ModelName, Level].'
    return {
      type,
      name: required('name'),
      unit: required('unit'),
      dimensions: this.#list(fields.get('dimensions'), 'dimensions', hint).map((item) =>
        this.#word(item, 'A dimension'),
      ),
      origin: this.#at(node),
    }
  }

  #list(node: Value, what: string, hint: string): Value[] {
    if (isBlank(node)) return []
    if (!isSeq(node)) throw this.#fault(node, `${what} must be a list. ${hint}`)
    return node.items
  }

  /** As written, so that `1.0` and `True` stay what they look like. */
  #word(node: Value, what: string): string {
    const word = isScalar(node) && !isBlank(node) ? node.source.trim() : ''
    if (word === '') throw this.#fault(node, `${what} must be one word or phrase.`)
    if (/[“”‘’]/.test(word)) throw this.#fault(node, `${word} has curly quotes. Use straight ones.`)
    return word
  }

  #fault(node: Value, fault: string): ServeError {
    return refuse(this.#at(node), fault)
  }

  #at(node: Value): string {
    return this.file.at(node?.range[0])
  }
}
