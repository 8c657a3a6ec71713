import type { HandlerContext } from '../../src/core/handler.js'
import { isRecord } from '../../src/core/records.js'
import { anything, preview } from '../../src/formats/fields.js'
import { pickJsonFields, readJson } from '../shared/model-files.js'

export interface Labels {
  /** One per class. */
  readonly names: readonly string[]
  readonly source: string
}

const example = '{"0": "cat", "1": "dog"}'

export function readLabels({ modelDir, logger }: HandlerContext, classes: number): Labels {
  const indices = Array.from({ length: classes }, (_, index) => String(index))
  const found = findEntries(modelDir)
  if (!found) return { names: indices, source: 'class indices' }

  const { source, entries } = found
  const names = indices.map((index) => {
    if (entries.has(index)) return labelIn(entries.get(index), index, source)
    throw new Error(
      `${source} has no label for class ${index}. The model needs labels for 0 to ${classes - 1}, as in ${example}.`,
    )
  })
  if (entries.size > classes) {
    logger.warn(
      `${source} has ${entries.size} labels, but the model has ${classes} classes. Check that they belong together.`,
    )
  }
  return { names, source }
}

/** For a model that does not show how many classes it has. The keys are class indices. */
export function readSomeLabels({ modelDir }: HandlerContext): {
  names: ReadonlyMap<string, string>
  source: string
} {
  const found = findEntries(modelDir)
  if (!found) return { names: new Map(), source: 'class indices' }

  const { source, entries } = found
  const indices = [...entries.keys()].filter((key) => /^\d+$/.test(key))
  if (indices.length === 0) throw notAMapping(source)
  const names = new Map(indices.map((index) => [index, labelIn(entries.get(index), index, source)]))
  return { names, source }
}

function labelIn(entry: unknown, index: string, source: string): string {
  // TorchServe's ImageNet file has ["n01440764", "tench"].
  const label: unknown = Array.isArray(entry) ? entry.at(-1) : entry
  if (typeof label === 'string' || typeof label === 'number') return String(label)
  throw new Error(`${source}: the label of class ${index} must be a string, not ${preview(entry)}.`)
}

function notAMapping(source: string): Error {
  return new Error(`${source} must map class indices to labels, as in ${example}.`)
}

function findEntries(
  modelDir: string,
): { source: string; entries: Map<string, unknown> } | undefined {
  const found = findMapping(modelDir)
  if (!found) return undefined
  const { source, mapping } = found
  if (typeof mapping !== 'object' || mapping === null) throw notAMapping(source)
  return { source, entries: new Map(Object.entries(mapping)) }
}

function findMapping(modelDir: string): { source: string; mapping: unknown } | undefined {
  const source = 'index_to_name.json'
  const own = readJson(modelDir, source)
  if (own !== undefined) {
    return { source, mapping: isRecord(own) ? (own.object_type_names ?? own) : own }
  }
  const config = pickJsonFields(modelDir, 'config.json', {
    id2label: anything,
    label_names: anything,
  })
  const [entry] = Object.entries(config)
  return entry && { source: `${entry[0]} in config.json`, mapping: entry[1] }
}
