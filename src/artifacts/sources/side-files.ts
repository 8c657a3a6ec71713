// The files beside a model that say how to serve it.

import { readdir } from 'node:fs/promises'
import { basename, dirname, extname, join, posix, relative, resolve, sep } from 'node:path'
import { ServeError } from '../../base/core/errors.js'
import { defaultHandler } from '../../base/core/handler-description.js'
import { scriptExtensions } from '../../base/core/model-package.js'
import { builtInHandlerNames } from '../../base/system/built-in-handlers.js'
import type { ArchiveRequest } from '../archive/contents.js'
import { listExtraFiles, listFolder } from '../archive/file-list.js'
import { manifestPath } from '../archive/manifest.js'
import { isFile, isFolder } from '../archive/paths.js'
import { explainUnreadableYaml } from '../archive/read-file.js'
import type { FoundModel } from './opening.js'

export const usualConfigFile = 'model-config.yaml'

/** Where the hub's models keep their ONNX files. */
const exportFolder = 'onnx'

/** TorchServe's examples have both the hyphen and the underscore. */
const configName = /^model[-_]config\.ya?ml$/i

/** What the built-in handlers read. Data only, since these are what comes from the hub. */
const dataNames = new Set([
  'added_tokens.json',
  'chat_template.jinja',
  'chat_template.json',
  'config.json',
  'config_sentence_transformers.json',
  'genai_config.json',
  'generation_config.json',
  'index_to_name.json',
  'modules.json',
  'preprocessor_config.json',
  'processor_config.json',
  ...['bert', 'roberta', 'distilbert', 'camembert', 'albert', 'xlm-roberta', 'xlnet'].map(
    (family) => `sentence_${family}_config.json`,
  ),
  'special_tokens_map.json',
  'tokenizer.json',
  'tokenizer_config.json',
])

/** The modules of sentence-transformers, such as 1_Pooling, and named chat templates. */
const dataFolder = /^(\d+_[A-Z]\w*|[^/]*_Pooling|additional_chat_templates)$/

function isDataFile(name: string): boolean {
  const isInFolder =
    dataFolder.test(posix.dirname(name)) &&
    /\/(sentence_[a-z-]+_)?config\.json$|\.jinja$/.test(name)
  return isInFolder || dataNames.has(name)
}

/**
 * Of a model's `paths`, those that the built-in handlers read, by the name that they look for. Each
 * is at the root or beside the graph. `onnx/` holds an export of the root's model, so its copies
 * only fill gaps. Any other folder may hold another model, so its files come first.
 */
export function chooseDataFiles(paths: readonly string[], graph = ''): Map<string, string> {
  const folder = posix.dirname(graph)
  const prefixes = folder === exportFolder ? [`${folder}/`, ''] : ['', `${folder}/`]
  return new Map(
    prefixes.flatMap((prefix) =>
      paths
        .filter((path) => path.startsWith(prefix) && isDataFile(path.slice(prefix.length)))
        .map((path) => [path.slice(prefix.length), path] as const),
    ),
  )
}

/** Data files that must be laid in the model's own folder, where handlers look. Paths by name. */
export async function findDataFilesElsewhere(
  model: Pick<FoundModel, 'directory' | 'modelFile' | 'handler' | 'isBare'>,
): Promise<Map<string, string>> {
  const { directory, modelFile, handler } = model
  const found = new Map<string, string>()
  const isBuiltIn = handler === undefined || builtInHandlerNames.includes(handler)
  if (modelFile === undefined || !isBuiltIn) return found
  // An ONNX file may be named by itself to choose among the exports of a Hugging Face folder.
  const root = model.isBare && basename(directory) === exportFolder ? dirname(directory) : directory
  const graph = relative(root, modelFile).replaceAll(sep, '/')
  if (!graph.includes('/')) return found
  const own = [...(await listSideFiles(root)).keys()]
  if (model.isBare && !own.some((name) => /^(modules|tokenizer|preprocessor_config)\./.test(name)))
    return found
  const beside = [...(await listSideFiles(dirname(modelFile))).keys()]
  const paths = [...own, ...beside.map((name) => `${posix.dirname(graph)}/${name}`)]
  // Whoever made an archive has chosen what lies at its root.
  const chosen = (await isFile(join(root, manifestPath))) ? own : []
  for (const [name, path] of chooseDataFiles(paths, graph)) {
    const file = join(root, path)
    if (file !== join(directory, name) && !chosen.includes(name)) found.set(name, file)
  }
  return found
}

/** Paths by name. A bare ONNX file may lie in any folder, so no other file there is taken for its own. */
export async function listSideFiles(folder: string): Promise<Map<string, string>> {
  const files = new Map<string, string>()
  for (const name of await namesIn(folder)) {
    const path = join(folder, name)
    if ((dataNames.has(name) || configName.test(name)) && (await isFile(path)))
      files.set(name, path)
    if (!dataFolder.test(name) || !(await isFolder(path))) continue
    for (const [below, file] of await listFolder(path, 0))
      if (isDataFile(`${name}/${below}`)) files.set(`${name}/${below}`, file)
  }
  return files
}

/** The model's config, by its usual name in any of `folders`. */
export async function findUsualConfig(
  ...folders: (string | undefined)[]
): Promise<string | undefined> {
  const paths: string[] = []
  for (const folder of new Set(folders.filter((it) => it !== undefined))) {
    for (const name of await namesIn(folder))
      if (configName.test(name) && (await isFile(join(folder, name))))
        paths.push(join(folder, name))
  }
  return requireReadableConfig(chooseConfig(paths))
}

export function findConfigOfBare(folder: string): Promise<string | undefined> {
  return findUsualConfig(folder, basename(folder) === exportFolder ? dirname(folder) : undefined)
}

/** Adds what a bare ONNX file is served with, so that its archive answers as it does. */
export async function withSideFiles(request: ArchiveRequest): Promise<ArchiveRequest> {
  const { serializedFile = '', handler = defaultHandler, extraFiles = [] } = request
  // A Python handler gets only the files that are named, as from torch-model-archiver.
  const isPython =
    !builtInHandlerNames.includes(handler) && !scriptExtensions.includes(extname(handler))
  if (isPython || !/\.onnx$/i.test(serializedFile) || !(await isFile(serializedFile)))
    return request
  const modelFile = resolve(serializedFile)
  const directory = dirname(modelFile)
  const extras = await listExtraFiles(extraFiles)
  const found = [
    ...(await listSideFiles(directory)),
    ...(await findDataFilesElsewhere({ directory, modelFile, handler: undefined, isBare: true })),
  ]
  const hasConfig = request.configFile ?? [...extras.keys()].find((name) => configName.test(name))
  return {
    ...request,
    configFile: hasConfig ? request.configFile : await findConfigOfBare(directory),
    sideFiles: new Map(found.filter(([name]) => isDataFile(name) && !extras.has(name))),
  }
}

/** The one of `paths` that has a config's usual name. */
export function chooseConfig(paths: readonly string[]): string | undefined {
  const [path, other] = paths.filter((it) => configName.test(basename(it))).sort()
  if (path === undefined || other === undefined) return path
  const names =
    basename(path) === basename(other) ? [path, other] : [path, other].map((it) => basename(it))
  throw new ServeError(
    'INVALID_CONFIG',
    `The model has two configs, ${names.join(' and ')}`,
    'Merge them into one.',
  )
}

export async function requireReadableConfig(path: string | undefined): Promise<string | undefined> {
  const fault = path && (await explainUnreadableYaml(path))
  if (!path || !fault) return path
  throw new ServeError('INVALID_CONFIG', `${basename(path)}: not a valid model config`, fault)
}

/** A folder may let its files be read, but not be listed. */
function namesIn(folder: string): Promise<string[]> {
  return readdir(folder).catch(() => [...dataNames, usualConfigFile])
}
