// Any model's files, as those of an unpacked archive.

import { createHash } from 'node:crypto'
import { readFile, writeFile } from 'node:fs/promises'
import { basename, dirname, join, relative, sep } from 'node:path'
import { isMap, parseDocument, stringify, visit } from 'yaml'
import { listFolder } from '../../artifacts/archive/file-list.js'
import {
  formatManifest,
  type Manifest,
  manifestPath,
  readManifest,
} from '../../artifacts/archive/manifest.js'
import { writeFolder } from '../../artifacts/archive/write.js'
import { holdsOnnx, readOutline, requireCompanions } from '../../artifacts/onnx/model-files.js'
import { listSideFiles } from '../../artifacts/sources/side-files.js'
import {
  defaultConfigFile,
  readModelConfig,
  withoutOverridden,
} from '../../base/config/model-config.js'
import { readTritonConfig } from '../../base/config/triton-config.js'
import { isRecord } from '../../base/core/collections.js'
import { ServeError } from '../../base/core/errors.js'
import type { ModelPackage } from '../../base/core/model-package.js'
import { type ModelKeyName, type ModelValues, modelKeys } from '../../base/core/model-settings.js'
import { isInside } from '../../base/formats/paths.js'
import { decodeText } from '../../base/formats/text-file.js'
import { parseYaml } from '../../base/formats/yaml.js'
import { sha256Of } from '../../base/system/files.js'
import { parsedOrText } from './model-calls.js'
import type { ModelFacts } from './record.js'
import type { Spec } from './spec.js'

export interface Layout {
  readonly manifest: Manifest
  /** Paths on disk, by their names in the archive. */
  readonly files: ReadonlyMap<string, string>
  /** Set if the model's own config file does not say all. */
  readonly config: string | undefined
}

/** A model in a plain folder often has its other variants, and PyTorch's weights, beside it. */
const otherWeights =
  /(?<!_Dense\/model)\.(onnx|onnx[._]data(_\d+)?|safetensors|bin|pt|pth|h5|msgpack|ot|gguf)$/i

/** `model` was opened with the spec's extra files, whose names are `extras`. */
export async function layOut(
  model: ModelPackage,
  spec: Spec,
  handler: string | undefined,
  extras: readonly string[],
): Promise<Layout> {
  const { directory, modelFile } = model
  // A graph that was made from the model's weights is in the cache.
  const nameOf = (path: string): string =>
    isInside(directory, path) ? relative(directory, path).replaceAll(sep, '/') : basename(path)
  const own = model.isBare ? undefined : await readManifest(directory)
  const files = await (model.isBare ? listSideFiles : listFolder)(directory)
  // A handler of the user's may read any file.
  const keepsAll = own !== undefined || /[.:]/.test(handler ?? '')
  for (const name of files.keys())
    if (name.startsWith('.') || name === manifestPath || (!keepsAll && otherWeights.test(name)))
      files.delete(name)
  for (const path of await weightFilesOf(modelFile)) files.set(nameOf(path), path)
  for (const name of extras) files.set(name, join(directory, name))

  const config = await mergedConfig(model, spec)
  const isRewritten = config !== undefined
  const ownConfig = model.configFile && nameOf(model.configFile)
  if (isRewritten) files.delete(defaultConfigFile)
  const manifest = {
    ...own,
    runtime: model.runtime,
    modelName: spec.name,
    modelVersion: model.version,
    handler,
    serializedFile: modelFile && nameOf(modelFile),
    configFile: isRewritten ? defaultConfigFile : ownConfig,
  }
  return { manifest, files, config }
}

/** Undefined if the model's own file, if it has one, says all and can go into the archive as it is. */
async function mergedConfig(
  { directory, configFile, tritonConfigFile }: ModelPackage,
  spec: Spec,
): Promise<string | undefined> {
  const { document } = await readModelConfig(configFile)
  // A Triton model's config may lie above its version folder.
  const isOutside = configFile !== undefined && !isInside(directory, configFile)
  if (spec.config === undefined && tritonConfigFile === undefined && !isOutside) return undefined
  const own = { ...document, ...spec.config }
  const pick = <Key extends ModelKeyName>(key: Key) =>
    modelKeys[key].parse(own[key]) as ModelValues[Key]
  const triton = withoutOverridden((await readTritonConfig(tritonConfigFile)).values, pick)
  // In one file, minWorkers would outrank maxWorkers.
  const minWorkers =
    triton.minWorkers && Math.min(triton.minWorkers, pick('maxWorkers') ?? Infinity)
  if (configFile === undefined) return stringify({ ...triton, minWorkers, ...own })
  const added = Object.entries({ ...triton, minWorkers }).filter(([key]) => !(key in document))
  return withKeys(configFile, { ...Object.fromEntries(added), ...spec.config })
}

/** The file's other values stay as they are written, since Python tells 1.0 from 1, and "no" from no. */
async function withKeys(path: string, keys: object): Promise<string> {
  const invalid = (origin: string, cause: string) => new ServeError('INVALID_CONFIG', origin, cause)
  const { tree } = (await parseYaml(decodeText(await readFile(path)), path, invalid)).file
  const asText = { schema: 'failsafe' }
  const { contents } = parseDocument(stringify(keys, { aliasDuplicateObjects: false }), asText)
  if (!isMap(tree.contents) || !isMap(contents)) return stringify(keys)
  visit(tree, {
    Scalar(_, node) {
      if (node.type === 'PLAIN') node.value = node.source || 'null'
    },
  })
  tree.setSchema('1.2', asText)
  for (const { key, value } of contents.items) tree.set(String(key), value)
  return tree.toString({ directives: false })
}

/** The model's file, and all that must stay beside it. */
export async function weightFilesOf(modelFile: string | undefined): Promise<string[]> {
  if (modelFile === undefined) return []
  const companions = (await holdsOnnx(modelFile)) ? await requireCompanions(modelFile) : []
  return [modelFile, ...companions.map((name) => join(dirname(modelFile), name))]
}

/** The same for the same contents, wherever they lie and whatever version they get. */
export async function digestOf(
  { manifest, files, config }: Layout,
  more: unknown,
  signal: AbortSignal,
): Promise<string> {
  const hash = createHash('sha256').update(
    JSON.stringify([{ ...manifest, modelVersion: '' }, config, more]),
  )
  for (const name of [...files.keys()].sort())
    hash.update(JSON.stringify([name, await sha256Of(files.get(name) ?? '', signal)]))
  return hash.digest('hex')
}

export async function writeLayout(
  { manifest, files, config }: Layout,
  folder: string,
  signal: AbortSignal,
): Promise<void> {
  const text = formatManifest(manifest, new Date())
  await writeFolder(folder, { manifestPath, manifest: text, files, signal })
  if (config !== undefined) await writeFile(join(folder, defaultConfigFile), config)
}

/** Operators that say what kind of network a graph is. */
const keyOperators = [
  'Conv',
  'LSTM',
  'GRU',
  'Attention',
  'MatMul',
  'Gemm',
  'TreeEnsembleClassifier',
  'TreeEnsembleRegressor',
]

export async function inspectModel(
  { manifest, files }: Layout,
  commit: string | undefined,
): Promise<ModelFacts> {
  const configFile = files.get('config.json')
  const config = configFile && parsedOrText(decodeText(await readFile(configFile)))
  const { architectures, architecture, model_type } = isRecord(config)
    ? config
    : ({} as Record<string, unknown>)
  const named = [architectures, architecture, model_type]
    .flat()
    .find((it) => typeof it === 'string')
  const modelFile = files.get(manifest.serializedFile ?? '')
  if (modelFile === undefined || !(await holdsOnnx(modelFile)))
    return { architecture: named, parameters: undefined, commit }
  const { operators, parameters } = await readOutline(modelFile)
  const encoder = (await weightFilesOf(modelFile))
    .slice(1)
    .find((it) => /encoder_model\w*\.onnx$/.test(it))
  const found = keyOperators.filter((it) => operators.has(it))
  return {
    architecture:
      named ??
      `ONNX graph of ${(found.length > 0 ? found : [...operators].slice(0, 5)).join(', ')}`,
    parameters: parameters + (encoder === undefined ? 0 : (await readOutline(encoder)).parameters),
    commit,
  }
}
