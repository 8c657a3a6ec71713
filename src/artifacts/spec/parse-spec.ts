// Reads a workflow's YAML: its models, its nodes and their settings.
import { visit } from 'yaml'
import { withDefined } from '../../base/core/collections.js'
import { duration, wholeNumber } from '../../base/core/values.js'
import type {
  NodeSettings,
  NodeSource,
  NodeSpec,
  WorkflowSpec,
} from '../../base/core/workflow-package.js'
import { didYouMean, redactUrlsIn } from '../../base/formats/messages.js'
import { parseYaml } from '../../base/formats/yaml.js'
import type { YamlFile, YamlValue } from '../../base/formats/yaml-value.js'
import { namesOf, readDag, type Vertex } from './dag.js'
import { flowKeys, readFlow } from './flow.js'
import { notYaml, problemAt, readText, requireName } from './spec-errors.js'

export interface ParsedSpec extends WorkflowSpec {
  /** Every name under `models`, used or not: what a misspelt node may have meant. */
  readonly modelNames: readonly string[]
}

type Keys = ReadonlyMap<string, YamlValue>

const settingTypes = {
  'min-workers': wholeNumber(0),
  'max-workers': wholeNumber(1),
  'batch-size': wholeNumber(1),
  'max-batch-delay': duration('milliseconds', { zero: true }),
  'retry-attempts': wholeNumber(0),
  'timeout-ms': duration('milliseconds'),
}
const settingKeys = Object.keys(settingTypes)
/** The settings of a loaded model, as opposed to those of a call to it. */
const workerKeys = ['min-workers', 'max-workers', 'batch-size', 'max-batch-delay']
const sectionKeys = ['models', 'dag', 'nodes']
const nodeKeys = [...settingKeys, ...flowKeys]
const modelKeys = ['url', 'handler', 'model', 'version', ...nodeKeys]

/** Rejects with a `ServeError` that has the file, the line and the key of the first mistake. */
export async function parseSpec(source: string, fileName: string): Promise<ParsedSpec> {
  const root = await parseYaml(source, fileName, notYaml, problemAt)
  rejectTags(root.file)
  const sections = new Map(root.entries())
  const notes = [...sections].filter(([key]) => !sectionKeys.includes(key)).map(noteOnOtherSection)
  const entriesUnder = (key: string, example: string) => [
    ...(sections.get(key)?.fields(undefined, `Indent lines such as "${example}" under it.`) ?? []),
  ]

  // TorchServe has the defaults beside the models.
  const underModels = entriesUnder('models', 'batch-size: 4')
  const models = new Map(
    underModels.flatMap(([key, value]) =>
      settingKeys.includes(key) ? [] : [[key, readModel(key, value)]],
    ),
  )
  const defaults = readSettings(new Map(underModels))

  const dag = sections.get('dag')
  if (dag === undefined) {
    const fix = 'Add "dag:" at the margin, and indent "first: [second]" lines under it.'
    throw problemAt(root.origin, 'the spec has no dag', fix)
  }
  const { vertices, written } = readDag(dag, entriesUnder('dag', 'first: [second]'))
  const names = new Set(namesOf(vertices))
  for (const [name, { origin }] of models) {
    if (!names.has(name)) notes.push(`${origin}: dag does not name ${name}, so it is not loaded.`)
  }

  const underNodes = new Map<string, Keys>()
  for (const [name, value] of entriesUnder('nodes', 'NODE: { timeout-ms: 500 }')) {
    if (!names.has(name)) {
      const fix = didYouMean(name, names) || 'Add it to dag, or remove it from nodes.'
      throw problemAt(value.origin, `nodes has ${name}, which dag does not name`, fix)
    }
    underNodes.set(name, value.fields(nodeKeys))
  }
  const nodes = vertices.map((it) =>
    toNode(it, models.get(it.name), underNodes.get(it.name), defaults),
  )
  return { defaults, nodes, dag: written, notes, modelNames: [...models.keys()] }
}

function rejectTags({ tree, at }: YamlFile): void {
  visit(tree, {
    Value(_, { tag, range }) {
      if (tag === undefined || /^tag:yaml\.org,2002:(str|int|float|bool|null|map|seq)$/.test(tag))
        return
      throw problemAt(
        at(range?.[0] ?? 0),
        `${tree.directives.tagString(tag)} is a YAML tag, and a spec is plain data`,
        'Remove it. To negate a condition, write "when: not PATH".',
      )
    },
  })
}

/** TorchServe ignores other top-level keys, and people keep their anchors under them. */
function noteOnOtherSection([key, value]: [string, YamlValue]): string {
  const fix =
    didYouMean(key, sectionKeys) || (didYouMean(key, settingKeys) && 'Indent it under models.')
  if (fix !== '') throw value.error('is not a top-level key', fix)
  const lost = flowKeys.find((it) => it === key) ?? findNodeKey(value)
  if (lost !== undefined) {
    const problem = `is not a top-level key, so its ${lost} would have no effect`
    throw value.error(problem, 'Move it under models or nodes.')
  }
  return `${value.origin}: ${redactUrlsIn(key)} is none of ${sectionKeys.join(', ')}, so it is not read.`
}

/** The first key of a node within `value`. What has an anchor may count elsewhere, and is skipped. */
function findNodeKey(value: YamlValue): string | undefined {
  if (value.hasAnchor) return undefined
  const entries = (value.entries() ?? []).filter(([, it]) => !it.hasAnchor)
  const inner = value.items() ?? entries.map(([, it]) => it)
  return (
    entries.find(([key]) => nodeKeys.includes(key))?.[0] ?? inner.map(findNodeKey).find(Boolean)
  )
}

interface ModelEntry {
  readonly source: NodeSource
  /** Of its `url` or `model` key. */
  readonly origin: string
  readonly keys: Keys
}

function readModel(name: string, value: YamlValue): ModelEntry {
  const addUrl = `Indent "url: FILE.mar" under ${name}, or "model: NAME" for a registered model.`
  if (value.kind !== 'map') {
    const fix = didYouMean(name, settingKeys) || addUrl
    throw value.error('is neither a default nor a model with a url', fix)
  }
  requireName(name, value.origin)
  const keys = value.fields(modelKeys)
  readSettings(keys)

  const [url, handler, model, version] = modelKeys.map((key) => keys.get(key))
  if (url !== undefined) {
    if (model)
      throw model.error(
        'cannot go with url',
        'Keep url to load a model, or model to use a registered one.',
      )
    if (version)
      throw version.error('cannot go with url', 'The archive has its own version. Remove the line.')
    const source = {
      kind: 'url',
      url: readText(url, 'url: resnet.mar'),
      handler: handler && readText(handler, 'handler: image_classifier'),
    } as const
    return { source, origin: url.origin, keys }
  }
  if (model === undefined) throw problemAt(value.origin, `the model ${name} has no url`, addUrl)
  if (handler)
    throw handler.error(
      'cannot go with model',
      'A registered model keeps its own handler. Remove the line.',
    )
  const source = {
    kind: 'registered',
    name: requireName(readText(model, 'model: resnet'), model.origin),
    version: version && readText(version, 'version: 1.0'),
  } as const
  return { source, origin: model.origin, keys }
}

function toNode(
  vertex: Vertex,
  model: ModelEntry | undefined,
  ownKeys: Keys | undefined,
  defaults: NodeSettings,
): NodeSpec {
  const { name } = vertex
  const { source, origin } = model ?? { source: { kind: 'function' }, origin: vertex.origin }
  const keys = new Map(model?.keys)
  for (const [key, value] of ownKeys ?? []) {
    const fix = `It is also at ${keys.get(key)?.origin}. Keep one of them.`
    if (keys.has(key)) throw value.error('is given under both models and nodes', fix)
    keys.set(key, value)
  }
  for (const [key, value] of keys) {
    if (source.kind !== 'registered' || !workerKeys.includes(key)) continue
    const fix = `Set it on the model ${source.name} itself, or give a url to load a copy.`
    throw value.error(`cannot be set for ${name}, which uses a registered model`, fix)
  }
  const parents = namesOf(vertex.parents)
  const children = namesOf(vertex.children.keys())
  const settings = inherit(readSettings(keys), defaults, source.kind === 'url')
  return { name, source, origin, parents, children, settings, ...readFlow(name, keys, parents) }
}

function readSettings(keys: Keys): NodeSettings {
  const read = (key: keyof typeof settingTypes): number | undefined =>
    keys.get(key)?.read(settingTypes[key], 'Write it in digits, or remove the line.')
  const [minWorkers, maxWorkers] = [read('min-workers'), read('max-workers')]
  if ((minWorkers ?? 0) > (maxWorkers ?? Infinity)) {
    const problem = `(${minWorkers}) is above max-workers (${maxWorkers})`
    throw keys.get('min-workers')?.error(problem, 'Lower the first or raise the second.')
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

/** Only a node that loads a model inherits worker settings. An inherited count yields to its own. */
function inherit(own: NodeSettings, defaults: NodeSettings, loadsModel: boolean): NodeSettings {
  const { minWorkers: min, maxWorkers: max, retryAttempts, timeoutMs } = defaults
  if (!loadsModel) return withDefined({ ...own, retryAttempts, timeoutMs }, own)
  const minWorkers = min && Math.min(min, own.maxWorkers ?? min)
  const maxWorkers = max && Math.max(max, own.minWorkers ?? max)
  return withDefined({ ...defaults, minWorkers, maxWorkers }, own)
}
