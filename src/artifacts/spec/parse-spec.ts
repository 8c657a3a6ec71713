import type {
  NodeSettings,
  NodeSource,
  NodeSpec,
  WorkflowSpec,
} from '../../base/core/workflow-package.js'
import { didYouMean, redactUrlsIn } from '../../base/formats/messages.js'
import { duration, type ValueType, wholeNumber } from '../../base/formats/values.js'
import type { Entry } from '../../base/formats/yaml-value.js'
import { namesOf, readDag, type Vertex } from './dag.js'
import {
  type Keys,
  parsePlainYaml,
  problemAt,
  readMap,
  readText,
  requireKnownKeys,
  requireName,
  wrongValue,
} from './entries.js'
import { flowKeys, readFlow } from './flow.js'

const settingTypes = {
  'min-workers': wholeNumber(0),
  'max-workers': wholeNumber(1),
  'batch-size': wholeNumber(1),
  'max-batch-delay': duration('milliseconds', { zero: true }),
  'retry-attempts': wholeNumber(0),
  'timeout-ms': duration('milliseconds'),
} satisfies Record<string, ValueType<number>>

export const settingKeys = Object.keys(settingTypes)

export interface ParsedSpec extends WorkflowSpec {
  /** Every name under `models`, used or not: what a misspelt node may have meant. */
  readonly modelNames: readonly string[]
}

const sectionKeys = ['models', 'dag', 'nodes']
const nodeKeys = [...settingKeys, ...flowKeys]

/** Rejects with a `ServeError` that has the file, the line and the key of the first mistake. */
export async function parseSpec(source: string, fileName: string): Promise<ParsedSpec> {
  const root = await parsePlainYaml(source, fileName)
  const entries = root.entries()
  const section = (name: string): Entry | undefined => entries.find(({ key }) => key === name)
  const notes = entries.filter(({ key }) => !sectionKeys.includes(key)).map(noteOnOtherSection)

  const modelsSection = readModels(section('models'))
  const dagSection = section('dag')
  if (dagSection === undefined) {
    const fix = 'Add "dag:" at the margin, and indent "first: [second]" lines under it.'
    throw problemAt(root.origin, 'the spec has no dag', fix)
  }
  const { vertices, written } = readDag(dagSection)
  const names = new Set(namesOf(vertices))
  const keysByNode = readNodesSection(section('nodes'), names)
  const { defaults, models } = modelsSection
  for (const [name, { origin }] of models) {
    if (!names.has(name)) notes.push(`${origin}: dag does not name ${name}, so it is not loaded.`)
  }
  const nodes = vertices.map((it) => toNode(it, keysByNode.get(it.name), modelsSection))
  return { defaults, nodes, dag: written, notes, modelNames: [...models.keys()] }
}

/** TorchServe passes over other top-level keys, and people keep their anchors under them. */
function noteOnOtherSection({ key, origin, value }: Entry): string {
  const fix =
    didYouMean(key, sectionKeys) || (didYouMean(key, settingKeys) && 'Indent it under models.')
  if (fix !== '') throw problemAt(origin, `${key} is not a top-level key`, fix)
  const lost = flowKeys.find((it) => it === key) ?? value.unanchoredKey(nodeKeys)
  if (lost !== undefined) {
    throw problemAt(
      origin,
      `${redactUrlsIn(key)} is not a top-level key, so its ${lost} would have no effect`,
      'Move it under models or nodes.',
    )
  }
  return `${origin}: ${redactUrlsIn(key)} is none of ${sectionKeys.join(', ')}, so it is not read.`
}

function readNodesSection(
  section: Entry | undefined,
  names: ReadonlySet<string>,
): Map<string, Keys> {
  const keysByNode = new Map<string, Keys>()
  for (const entry of readMap(section, 'NODE: { timeout-ms: 500 }')) {
    const { key: name, origin } = entry
    if (!names.has(name)) {
      const fix = didYouMean(name, names) || 'Add it to dag, or remove it from nodes.'
      throw problemAt(origin, `nodes has ${name}, which dag does not name`, fix)
    }
    const entries = readMap(entry, 'timeout-ms: 500')
    keysByNode.set(name, requireKnownKeys(entries, nodeKeys, `${name} under nodes`))
  }
  return keysByNode
}

function toNode(vertex: Vertex, ownKeys: Keys | undefined, section: ModelsSection): NodeSpec {
  const { name } = vertex
  const model = section.models.get(name)
  const source = model?.source ?? { kind: 'function' }
  const keys = joinKeys(model?.keys, ownKeys)
  const workerKey = [...keys.values()].find(({ key }) => workerKeys.includes(key))
  if (source.kind === 'registered' && workerKey !== undefined) {
    throw problemAt(
      workerKey.origin,
      `${workerKey.key} cannot be set for ${name}, which uses a registered model`,
      `Set it on the model ${source.name} itself, or give a url to load a copy.`,
    )
  }
  const inherit = source.kind === 'url' ? inheritAllSettings : inheritCallSettings
  const parents = namesOf(vertex.parents)
  return {
    name,
    source,
    origin: model?.origin ?? vertex.origin,
    parents,
    children: namesOf(vertex.children.keys()),
    settings: inherit(readSettings(keys), section.defaults),
    ...readFlow(name, keys, parents),
  }
}

function joinKeys(underModels: Keys | undefined, underNodes: Keys | undefined): Keys {
  const keys = new Map(underModels)
  for (const [key, entry] of underNodes ?? []) {
    const earlier = keys.get(key)
    if (earlier !== undefined) {
      const fix = `It is also at ${earlier.origin}. Keep one of them.`
      throw problemAt(entry.origin, `${key} is given under both models and nodes`, fix)
    }
    keys.set(key, entry)
  }
  return keys
}

export interface ModelEntry {
  readonly source: NodeSource
  /** Of its `url` or `model` key. */
  readonly origin: string
  readonly keys: Keys
}

export interface ModelsSection {
  readonly defaults: NodeSettings
  readonly models: ReadonlyMap<string, ModelEntry>
}

const modelKeys = ['url', 'handler', 'model', 'version', ...settingKeys, ...flowKeys]

export function readModels(section: Entry | undefined): ModelsSection {
  const defaults = new Map<string, Entry>()
  const models = new Map<string, ModelEntry>()
  for (const entry of readMap(section, 'batch-size: 4')) {
    if (settingKeys.includes(entry.key)) defaults.set(entry.key, entry)
    else models.set(entry.key, readModel(entry))
  }
  return { defaults: readSettings(defaults), models }
}

function readModel(entry: Entry): ModelEntry {
  const { key: name, origin, value } = entry
  const addUrl = `Indent "url: FILE.mar" under ${name}, or "model: NAME" for a registered model.`
  if (value.kind !== 'map') {
    const fix = didYouMean(name, settingKeys) || addUrl
    throw problemAt(origin, `${name} is neither a default nor a model with a url`, fix)
  }
  requireName(name, origin)
  const keys = requireKnownKeys(value.entries(), modelKeys, `the model ${name}`)
  readSettings(keys)

  function refuse(key: string, beside: string, fix: string): void {
    const stray = keys.get(key)
    if (stray !== undefined) throw problemAt(stray.origin, `${key} cannot go with ${beside}`, fix)
  }
  function optional(key: string, example: string): string | undefined {
    const found = keys.get(key)
    return found && readText(found, example)
  }

  const [url, model] = [keys.get('url'), keys.get('model')]
  if (url !== undefined) {
    refuse('model', 'url', 'Keep url to load a model, or model to use a registered one.')
    refuse('version', 'url', 'The archive has its own version. Remove the line.')
    const handler = optional('handler', 'image_classifier')
    const source = { kind: 'url', url: readText(url, 'resnet.mar'), handler } as const
    return { source, origin: url.origin, keys }
  }
  if (model === undefined) throw problemAt(origin, `the model ${name} has no url`, addUrl)
  refuse('handler', 'model', 'A registered model keeps its own handler. Remove the line.')
  const registered = requireName(readText(model, 'resnet'), model.origin)
  const version = optional('version', '1.0')
  return { source: { kind: 'registered', name: registered, version }, origin: model.origin, keys }
}

/** The settings of a loaded model, as opposed to those of a call to it. */
export const workerKeys = ['min-workers', 'max-workers', 'batch-size', 'max-batch-delay']

export function readSettings(keys: Keys): NodeSettings {
  function read(key: keyof typeof settingTypes): number | undefined {
    const entry = keys.get(key)
    if (entry === undefined) return undefined
    const type = settingTypes[key]
    const value = entry.value.kind === 'scalar' ? type.parse(entry.value.toData()) : undefined
    if (value !== undefined) return value
    throw wrongValue(entry, type.expected, 'Write it in digits, or remove the line.')
  }

  const [minWorkers, maxWorkers] = [read('min-workers'), read('max-workers')]
  const minimum = keys.get('min-workers')
  if (minimum !== undefined && (minWorkers ?? 0) > (maxWorkers ?? Infinity)) {
    throw problemAt(
      minimum.origin,
      `min-workers (${minWorkers}) is above max-workers (${maxWorkers})`,
      'Lower the first or raise the second.',
    )
  }
  return {
    minWorkers,
    maxWorkers,
    batchSize: read('batch-size'),
    maxBatchDelayMs: read('max-batch-delay'),
    retryAttempts: read('retry-attempts'),
    timeoutMs: read('timeout-ms'),
  }
}

/** For a node that loads no model of its own. */
export function inheritCallSettings(own: NodeSettings, defaults: NodeSettings): NodeSettings {
  return {
    ...own,
    retryAttempts: own.retryAttempts ?? defaults.retryAttempts,
    timeoutMs: own.timeoutMs ?? defaults.timeoutMs,
  }
}

/** An inherited worker count gives way to the node's own. */
export function inheritAllSettings(own: NodeSettings, defaults: NodeSettings): NodeSettings {
  const { minWorkers: min, maxWorkers: max } = defaults
  return {
    ...inheritCallSettings(own, defaults),
    minWorkers: own.minWorkers ?? (min && Math.min(min, own.maxWorkers ?? min)),
    maxWorkers: own.maxWorkers ?? (max && Math.max(max, own.minWorkers ?? max)),
    batchSize: own.batchSize ?? defaults.batchSize,
    maxBatchDelayMs: own.maxBatchDelayMs ?? defaults.maxBatchDelayMs,
  }
}
