// The files beside a model that say how to serve it, and how they are laid out for its handler.
import { constants, copyFile, link, mkdir, readdir } from 'node:fs/promises'
import { basename, dirname, extname, join, posix, relative, resolve, sep } from 'node:path'
import {
  chooseConfig,
  configName,
  defaultConfigFile,
  findModelConfig,
  requireReadableConfig,
} from '../../base/config/model-config.js'
import { ServeError } from '../../base/core/errors.js'
import { defaultHandler } from '../../base/core/handler-description.js'
import { hasOwnHandler, scriptExtensions } from '../../base/core/model-package.js'
import { isInside } from '../../base/formats/paths.js'
import { builtInHandlerNames } from '../../base/system/built-in-handlers.js'
import { isFile, isFolder, orNoRoom, resolveLinks } from '../../base/system/files.js'
import { listExtraFiles, listFolder } from '../archive/file-list.js'
import { manifestPath } from '../archive/manifest.js'
import type { ArchiveRequest } from '../archive/write.js'
import type { FoundModel } from './local-model.js'
import type { OpenContext } from './sources.js'

/** Where the hub's models keep their ONNX files. */
const exportFolder = 'onnx'

/** They stand in for a tokenizer.json. */
const vocabularyNames = ['merges.txt', 'vocab.json', 'vocab.txt']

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
  ...vocabularyNames,
])

/** The modules of sentence-transformers, such as 1_Pooling, and named chat templates. */
const dataFolder = /^(\d+_[A-Z]\w*|[^/]*_Pooling|additional_chat_templates)$/

function isDataFile(name: string): boolean {
  const isInFolder =
    dataFolder.test(posix.dirname(name)) &&
    /\/(sentence_[a-z-]+_)?config\.json$|\.jinja$|_Dense\/model\.safetensors$/.test(name)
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
  const chosen = new Map(
    prefixes.flatMap((prefix) =>
      paths
        .filter((path) => path.startsWith(prefix) && isDataFile(path.slice(prefix.length)))
        .map((path) => [path.slice(prefix.length), path] as const),
    ),
  )
  for (const name of chosen.has('tokenizer.json') ? vocabularyNames : []) chosen.delete(name)
  return chosen
}

/** Data files that must be laid in the model's own folder, where handlers look. Paths by name. */
async function findDataFilesElsewhere(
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

export function findConfigOfBare(folder: string): Promise<string | undefined> {
  return findModelConfig(folder, basename(folder) === exportFolder ? dirname(folder) : undefined)
}

export function isPythonHandler(handler: string): boolean {
  return !builtInHandlerNames.includes(handler) && !scriptExtensions.includes(extname(handler))
}

/** Adds what a bare ONNX file is served with, so that its archive gives the same results. */
export async function withSideFiles(request: ArchiveRequest): Promise<ArchiveRequest> {
  const { serializedFile = '', handler = defaultHandler, extraFiles = [] } = request
  // A Python handler gets only the files that are named, as from torch-model-archiver.
  if (
    isPythonHandler(handler) ||
    !/\.onnx$/i.test(serializedFile) ||
    !(await isFile(serializedFile))
  )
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

/** A folder may let its files be read, but not be listed. */
function namesIn(folder: string): Promise<string[]> {
  return readdir(folder).catch(() => [...dataNames, defaultConfigFile])
}

/**
 * Links a model's files into a scratch folder if it cannot be served where it is: because files from
 * elsewhere must lie beside it, or because ONNX Runtime would reject its linked data files.
 */
export async function stageIfNeeded(model: FoundModel, context: OpenContext): Promise<FoundModel> {
  const { extraFiles = [], sharesFlags } = context.options
  const extras = await listExtraFiles(sharesFlags && hasOwnHandler(model) ? [] : extraFiles)
  const moved = await findDataFilesElsewhere(model)
  const isLaidOut = extras.size + moved.size === 0 && !(await hasDataLinkedOutside(model))
  if (isLaidOut && !(await needsRealPaths(model))) return model

  const nameOf = (path: string): string => relative(model.directory, path).replaceAll(sep, '/')
  const listed = await (model.isBare ? listSideFiles : listFolder)(model.directory)
  const files = new Map([...listed, ...moved])
  // A Triton model's config may lie above its version folder, and is read from there.
  const isOwn = (path: string | undefined): path is string =>
    path !== undefined && isInside(model.directory, path)
  for (const path of [model.modelFile, model.configFile, ...dataPaths(model)]) {
    if (isOwn(path)) files.set(nameOf(path), path)
  }
  const extraConfig = chooseConfig([...extras.keys()].filter((name) => !name.includes('/')))
  // Among several models, nothing says which one an extra file was meant for.
  for (const [name, path] of sharesFlags ? extras : []) {
    const own = name === extraConfig ? model.configFile : files.get(name)
    if (own === undefined || (await resolveLinks(own)) === (await resolveLinks(path))) continue
    throw new ServeError(
      'USAGE',
      `--extra-files would replace the ${basename(own)} that ${context.shownUrl} has`,
      'Put each file beside the model that it is for, or serve that model alone.',
    )
  }

  const directory = await context.makeFolder()
  // With state_dir inside the model's folder, the list has what earlier loads have staged.
  const own = [...files].filter(
    ([, path]) =>
      !isInside(dirname(directory), path) || isInside(dirname(directory), model.directory),
  )
  // Merged first: writing an extra over a hard link would change the user's own file.
  const merged = new Map([...own, ...extras])
  for (const [name, path] of merged) {
    context.options.signal?.throwIfAborted()
    await linkOrCopy(await resolveLinks(path), join(directory, name)).catch((error: unknown) => {
      throw orNoRoom(error, name, { folder: directory, setting: 'state_dir' })
    })
  }
  const staged = (path: string | undefined) => (isOwn(path) ? join(directory, nameOf(path)) : path)
  return {
    ...model,
    directory,
    origin: { directory: model.directory, files: merged },
    modelFile: staged(model.modelFile),
    configFile: extraConfig
      ? await requireReadableConfig(join(directory, extraConfig))
      : staged(model.configFile),
  }
}

function dataPaths({ modelFile, companions }: FoundModel): string[] {
  return modelFile === undefined ? [] : companions.map((name) => join(dirname(modelFile), name))
}

async function hasDataLinkedOutside(model: FoundModel): Promise<boolean> {
  if (model.modelFile === undefined) return false
  const folder = await resolveLinks(dirname(model.modelFile))
  for (const path of dataPaths(model)) {
    if (!isInside(folder, await resolveLinks(path))) return true
  }
  return false
}

/** ONNX Runtime opens data files, and Node packages, by real paths. Below `/proc/PID/root` there are none. */
async function needsRealPaths({ directory, companions, isBare }: FoundModel): Promise<boolean> {
  const hasData = companions.some((name) => !name.endsWith('.onnx'))
  const hasPackages = !isBare && (await isFolder(join(directory, 'node_modules')))
  return (hasData || hasPackages) && isInside('/proc', await resolveLinks(directory))
}

async function linkOrCopy(source: string, destination: string): Promise<void> {
  await mkdir(dirname(destination), { recursive: true })
  const flags = constants.COPYFILE_EXCL | constants.COPYFILE_FICLONE
  await link(source, destination).catch(() => copyFile(source, destination, flags))
}
