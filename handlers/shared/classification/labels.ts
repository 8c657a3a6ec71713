// The names of a model's classes, from index_to_name.json, config.json or the ONNX metadata.

import { isRecord } from '../../../src/base/core/collections.js'
import type { HandlerContext } from '../../../src/base/core/handler.js'
import { anything } from '../../../src/base/core/values.js'
import { preview } from '../../../src/base/formats/messages.js'
import { pickJsonFields, readJson } from '../model-files.js'

const example = '{"0": "cat", "1": "dog"}'

/** One name for each class. */
export function readLabels(context: HandlerContext, classes: number) {
  const indices = Array.from({ length: classes }, (_, index) => String(index))
  const { names, source } = readLabelMap(context)
  if (names.size === 0) return { names: indices, source }

  const missing = indices.find((index) => !names.has(index))
  if (missing === undefined && names.size === classes)
    return { names: indices.map((index) => names.get(index) as string), source }
  const counts = `has ${names.size} labels, but the model has ${classes} classes`
  const problem =
    missing === undefined
      ? counts
      : `has no label for class ${missing}${names.size === classes ? '' : `: it ${counts}`}`
  throw new Error(
    `${source} ${problem}. Give one label for each of 0 to ${classes - 1}, as in ${example}.`,
  )
}

/** For a model that does not show how many classes it has. The keys are class indices. */
export function readLabelMap(context: HandlerContext) {
  const found = findMapping(context)
  if (!found) return { names: new Map<string, string>(), source: 'class indices' }

  const { source, mapping } = found
  const entries = typeof mapping === 'object' && mapping !== null ? Object.entries(mapping) : []
  const [invalidKey] = entries.find(([key]) => !/^(0|[1-9]\d*)$/.test(key)) ?? []
  if (entries.length === 0 || invalidKey !== undefined) {
    const key = invalidKey === undefined ? '' : ` It has the key ${preview(invalidKey)}.`
    throw new Error(`${source} must map class indices to labels, as in ${example}.${key}`)
  }
  return {
    names: new Map(entries.map(([key, entry]) => [key, labelIn(entry, key, source)])),
    source,
  }
}

function labelIn(entry: unknown, index: string, source: string): string {
  // TorchServe's ImageNet file has ["n01440764", "tench"].
  const label: unknown = Array.isArray(entry) ? entry.at(-1) : entry
  if (typeof label === 'string' || typeof label === 'number') return String(label)
  throw new Error(`${source}: the label of class ${index} must be a string, not ${preview(entry)}.`)
}

function findMapping({ modelDir, session }: HandlerContext) {
  const own = readJson(modelDir, 'index_to_name.json')
  if (own !== undefined) {
    const mapping = isRecord(own) ? (own.object_type_names ?? own) : own
    return { source: 'index_to_name.json', mapping }
  }
  const { pretrained_cfg, ...config } = pickJsonFields(modelDir, 'config.json', {
    id2label: anything,
    label_names: anything,
    pretrained_cfg: anything,
  })
  const inTimms = isRecord(pretrained_cfg) ? pretrained_cfg.label_names : undefined
  const [key, mapping] = Object.entries(config)[0] ?? ['label_names', inTimms ?? undefined]
  if (mapping !== undefined) return { source: `${key} in config.json`, mapping }
  const names = session?.metadata.names
  if (names === undefined) return undefined
  return { source: "names in the ONNX file's metadata", mapping: parsePythonLiteral(names) }
}

const pythonToken = /'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)"|\d+(?=\s*:)/g
const pythonEscape = /\\(x..|u.{4}|U.{8}|.)/g
const controls: Readonly<Record<string, string>> = { n: '\n', r: '\r', t: '\t', b: '\b', f: '\f' }

/** A dict or a list of strings as Python prints it, which is how Ultralytics writes it; or JSON. */
function parsePythonLiteral(literal: string): unknown {
  const character = (_: string, code: string): string =>
    code.length > 1
      ? String.fromCodePoint(Number.parseInt(code.slice(1), 16))
      : (controls[code] ?? code)
  try {
    return JSON.parse(
      literal.replace(pythonToken, (whole, single?: string, double?: string) =>
        JSON.stringify((single ?? double ?? whole).replace(pythonEscape, character)),
      ),
    )
  } catch {
    return undefined
  }
}
