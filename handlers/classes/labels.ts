import type { HandlerContext } from '../../src/core/handler.js'
import { anything, isRecord, preview } from '../shared/fields.js'
import { readJson, readJsonFields } from '../shared/model-files.js'

export interface Labels {
  /** One per class. */
  readonly names: readonly string[]
  readonly source: string
}

export function readLabels({ modelDir, logger }: HandlerContext, classes: number): Labels {
  const indices = Array.from({ length: classes }, (_, index) => String(index))
  const found = findMapping(modelDir)
  if (!found) return { names: indices, source: 'class indices' }

  const { source, mapping } = found
  if (typeof mapping !== 'object' || mapping === null) {
    throw new Error(`${source} must map class indices to labels, as in {"0": "cat", "1": "dog"}.`)
  }
  const entries = new Map<string, unknown>(Object.entries(mapping))
  const names = indices.map((index) => {
    const entry = entries.get(index)
    // TorchServe's ImageNet file has ["n01440764", "tench"].
    const label: unknown = Array.isArray(entry) ? entry.at(-1) : entry
    if (typeof label === 'string' || typeof label === 'number') return String(label)
    throw new Error(
      entry === undefined
        ? `${source} has no label for class ${index}. The model needs labels for 0 to ${classes - 1}, as in {"0": "cat", "1": "dog"}.`
        : `${source}: the label of class ${index} must be a string, not ${preview(entry)}.`,
    )
  })
  if (entries.size > classes) {
    logger.warn(
      `${source} has ${entries.size} labels, but the model has ${classes} classes. Check that they belong together.`,
    )
  }
  return { names, source }
}

function findMapping(modelDir: string): { source: string; mapping: unknown } | undefined {
  const source = 'index_to_name.json'
  const own = readJson(modelDir, source)
  if (own !== undefined) {
    return { source, mapping: isRecord(own) ? (own.object_type_names ?? own) : own }
  }
  const config = readJsonFields(modelDir, 'config.json', {
    id2label: anything,
    label_names: anything,
  })
  const [entry] = Object.entries(config)
  return entry && { source: `${entry[0]} in config.json`, mapping: entry[1] }
}
