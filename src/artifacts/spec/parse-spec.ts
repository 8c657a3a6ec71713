import type { NodeSpec, WorkflowSpec } from '../../base/core/workflow-package.js'
import { redactUrlsIn } from '../../base/formats/redact.js'
import { didYouMean } from '../../base/formats/suggest.js'
import type { Entry } from '../../base/formats/yaml-value.js'
import { namesOf, readDag, type Vertex } from './dag.js'
import { type Keys, parsePlainYaml, problemAt, readMap, requireKnownKeys } from './entries.js'
import { flowKeys, readFlow } from './flow.js'
import { type ModelsSection, readModels } from './models.js'
import {
  inheritAllSettings,
  inheritCallSettings,
  readSettings,
  settingKeys,
  workerKeys,
} from './settings.js'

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
