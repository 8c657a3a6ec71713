import type { NodeSettings, NodeSource } from '../../base/core/workflow-package.js'
import { didYouMean } from '../../base/formats/suggest.js'
import type { Entry } from '../../base/formats/yaml-value.js'
import {
  type Keys,
  problemAt,
  readMap,
  readText,
  requireKnownKeys,
  requireName,
} from './entries.js'
import { flowKeys } from './flow.js'
import { readSettings, settingKeys } from './settings.js'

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
