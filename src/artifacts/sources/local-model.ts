// Makes a model of what is at a path: an archive, a folder or an ONNX file.
import { readdir } from 'node:fs/promises'
import { basename, dirname, extname, join, posix, relative, sep } from 'node:path'
import { findModelConfig, requireReadableConfig } from '../../base/config/model-config.js'
import { explain, ServeError } from '../../base/core/errors.js'
import { defaultHandler } from '../../base/core/handler-description.js'
import { type ModelPackage, scriptExtensions } from '../../base/core/model-package.js'
import { pythonModuleOf } from '../../base/core/python.js'
import { isHiddenOrCache } from '../../base/formats/paths.js'
import { builtInHandlerNames } from '../../base/system/built-in-handlers.js'
import { findNamed, isFile, isFolder, sha256Of, statIfPresent } from '../../base/system/files.js'
import { listFolder } from '../archive/file-list.js'
import {
  type Manifest,
  manifestPath,
  readManifest,
  requireNamedFile,
  withoutManifest,
} from '../archive/manifest.js'
import { isArchive, unpack } from '../archive/unpack.js'
import { exportAdvice } from '../onnx/decode.js'
import { readModel } from '../onnx/graph.js'
import { chooseOnnxFile, holdsOnnx, listNames, requireCompanions } from '../onnx/model-files.js'
import {
  type HubFolder,
  handlerFor,
  handlerToServe,
  readHubFolder,
  takesNoHead,
} from './hub/task.js'
import { chooseDataFiles, findConfigOfBare, isPythonHandler } from './side-files.js'
import type { OpenContext } from './sources.js'
import {
  isTritonFolder,
  isVersionFolder,
  listRepository,
  readTritonModel,
  tritonConfigName,
} from './triton.js'

/** A model's files, found and checked. */
export interface FoundModel extends Omit<ModelPackage, 'url' | 'storedAs' | 'release'> {
  /** The ONNX file's data files and a generator's other graphs, relative to its folder. */
  readonly companions: readonly string[]
  /** It was unpacked with its model at the top, so no file lies elsewhere or behind a link. */
  readonly isSelfContained?: boolean
}

const archiveExtension = /\.(mar|model|zip|tar|tar\.gz|tgz)$/i

export async function openLocal(path: string, context: OpenContext): Promise<FoundModel> {
  const { shownUrl, options } = context
  const stats = await statIfPresent(path)
  if (stats?.isDirectory()) {
    if (!(await isVersionFolder(path, context.store)))
      return openFolder(path, folderModelName(path), context)
    const folder = { path: dirname(path), name: basename(dirname(path)), version: basename(path) }
    return readTritonModel(folder, context)
  }
  if (!stats?.isFile())
    throw new ServeError('INVALID_MODEL', `${shownUrl} is neither a file nor a folder`)
  if (options.sha256 !== undefined && options.sha256 !== (await sha256Of(path, options.signal))) {
    const fix =
      'Its SHA-256 checksum differs. Put the original back, or delete it and deploy again.'
    throw new ServeError('INVALID_MODEL', `${shownUrl} is not the archive that was stored`, fix)
  }
  const name = fileModelName(path)
  if (await isBareModel(path)) {
    const directory = dirname(path)
    const configFile = await findConfigOfBare(directory)
    const companions = await requireCompanions(path)
    return {
      ...withoutManifest,
      directory,
      name,
      modelFile: path,
      configFile,
      companions,
      isBare: true,
    }
  }
  const model = await openFolder(await unpackToScratch(path, context), name, context, stats.size)
  return {
    ...model,
    isSelfContained: !model.modelFile || dirname(model.modelFile) === model.directory,
  }
}

/** A file that is no archive is taken for ONNX, unless it is neither and has an archive's name. */
export async function isBareModel(path: string): Promise<boolean> {
  if (await isArchive(path)) return false
  return !archiveExtension.test(path) || holdsOnnx(path)
}

/** `packedBytes` is the size of the archive that the folder came from, if it did. */
async function openFolder(
  root: string,
  name: string,
  context: OpenContext,
  packedBytes?: number,
): Promise<FoundModel> {
  const folder = await enterModelFolder(root)
  if (await isFile(join(folder, manifestPath))) return readModelFolder(folder, name, context)
  if (await isTritonFolder(folder)) {
    const steps = relative(root, folder).split(sep).filter(Boolean)
    const encoded = /^file:/i.test(context.url) ? steps.map(encodeURIComponent) : steps
    const url = [context.url.replace(/[/\\]+$/, ''), ...encoded].join('/')
    return readTritonModel(
      { path: folder, name: steps.at(-1) ?? name, url: packedBytes ? undefined : url },
      context,
    )
  }
  // SageMaker takes only a tar.gz, so its users put their .mar inside one.
  const [only = '', other] = (await readdir(folder)).filter((it) =>
    /^[^.].*\.(mar|onnx)$/i.test(it),
  )
  if (other !== undefined || !/\.mar$/i.test(only)) return readModelFolder(folder, name, context)
  const inner = await unpackToScratch(join(folder, only), context, packedBytes)
  return readModelFolder(await enterModelFolder(inner), fileModelName(only), context)
}

/** Reads an unpacked archive, a Hugging Face model folder, or a folder with an ONNX file. */
async function readModelFolder(
  directory: string,
  name: string,
  context: OpenContext,
): Promise<FoundModel> {
  const manifest = await readManifest(directory)
  const contents = manifest
    ? await followManifest(directory, manifest, context)
    : await followConventions(directory, name, context)
  const { modelFile } = contents
  const isOnnx =
    modelFile !== undefined && (/\.onnx$/i.test(modelFile) || (await holdsOnnx(modelFile)))
  return {
    ...contents,
    directory,
    companions: isOnnx ? await requireCompanions(modelFile) : [],
    isBare: false,
  }
}

async function unpackToScratch(
  path: string,
  context: OpenContext,
  outerBytes?: number,
): Promise<string> {
  const folder = await context.makeFolder()
  try {
    await unpack(path, folder, { outerBytes, signal: context.options.signal })
    return folder
  } catch (error) {
    if (context.options.namedBy === 'operator' || !(error instanceof ServeError)) throw error
    // TorchServe reads a .mar that is no zip as an empty one.
    if (/\.mar$/i.test(path) && !(await isArchive(path))) {
      throw new ServeError('INVALID_MODEL', 'Model name is not defined.', explain(error))
    }
    throw new ServeError('INTERNAL', `Failed to save model: ${context.shownUrl}`, explain(error))
  }
}

function fileModelName(path: string): string {
  const name = basename(path)
  return name.replace(/\.onnx$/i.test(name) ? /\.onnx$/i : archiveExtension, '')
}

/** A snapshot in Python's Hugging Face cache is named after its commit; its parent has the name. */
function folderModelName(path: string): string {
  const snapshot = /[/\\]models--[^/\\]+?--([^/\\]+)[/\\]snapshots[/\\][^/\\]+$/.exec(path)
  return snapshot?.[1] ?? basename(path)
}

const maxWrappingDepth = 3

/** Steps into a folder that is alone at the top, as tar and "compress this folder" leave it. */
async function enterModelFolder(root: string): Promise<string> {
  let folder = root
  for (let depth = 0; depth < maxWrappingDepth; depth++) {
    const names = (await readdir(folder)).filter((name) => !isHiddenOrCache(name))
    const [only] = names
    if (only === undefined || names.length > 1 || only === 'MAR-INF') break
    if (!(await isFolder(join(folder, only))) || (await isTritonFolder(folder))) break
    folder = join(folder, only)
  }
  return folder
}

async function followManifest(folder: string, manifest: Manifest, context: OpenContext) {
  const named = async (key: 'serializedFile' | 'configFile') =>
    manifest[key] && requireNamedFile('model', folder, key, manifest[key], context.shownUrl)
  const handlerFile = manifest.handler && (await findNamed(folder, manifest.handler))
  // It finds its own files, of which any number may be ONNX.
  const isPython = await isFile(join(folder, `${pythonModuleOf(manifest.handler ?? '')}.py`))
  const modelFile =
    (await named('serializedFile')) ?? (isPython ? undefined : await findOnnxFile(folder, context))

  async function findUnnamedConfig(): Promise<string | undefined> {
    const { handler = defaultHandler } = manifest
    const isBuiltIn = !isPython && builtInHandlerNames.includes(handler)
    const scripts = await Promise.all(
      scriptExtensions.map((it) => isFile(join(folder, handler + it))),
    )
    const isScript = scriptExtensions.includes(extname(handler)) || scripts.includes(true)
    if (isScript || (isBuiltIn && modelFile !== undefined && (await holdsOnnx(modelFile))))
      return findModelConfig(folder, modelFile && dirname(modelFile))
    // TorchServe leaves such a file to the Python handler, which may read it in its own way.
    const path = await findModelConfig(folder).catch(() => undefined)
    if (path === undefined) return undefined
    context.settings.logger.warn(
      `${basename(path)} in ${context.shownUrl} is left to the Python handler, as in TorchServe, ` +
        'because the manifest names no configFile. Archive it with --config-file.',
    )
    return undefined
  }

  return {
    name: manifest.modelName,
    version: manifest.modelVersion,
    runtime: manifest.runtime,
    handler: handlerFile ? relative(folder, handlerFile) : manifest.handler,
    modelFile,
    configFile:
      (await requireReadableConfig(await named('configFile'))) ?? (await findUnnamedConfig()),
    requirementsFile: manifest.requirementsFile && join(folder, manifest.requirementsFile),
    hasModelClass: manifest.modelFile?.endsWith('.py'),
  }
}

async function followConventions(folder: string, name: string, context: OpenContext) {
  const onnxFile = await findOnnxFile(folder, context)
  const hubModel = await readHubModel(folder, onnxFile)
  const isOfNoUse = onnxFile === undefined || (await hasWrongHead(onnxFile, context))
  const modelFile =
    (isOfNoUse && hubModel && (await convertFolder(folder, hubModel, context))) || onnxFile
  if (modelFile === undefined) await rejectRepository(folder, context)
  if (modelFile === undefined && !context.options.hasHandler) {
    const hasArchives = (await readdir(folder)).some((file) => file.endsWith('.mar'))
    throw new ServeError(
      'INVALID_MODEL',
      `${context.shownUrl} holds no ONNX file and no ${manifestPath}`,
      hasArchives ? 'To serve the archives in it, give it as the --model-store.' : exportAdvice,
    )
  }
  if (await isFile(join(folder, tritonConfigName))) {
    throw new ServeError(
      'INVALID_MODEL',
      `${context.shownUrl} has a ${tritonConfigName}, but no version folder`,
      `Move the model to 1/model.onnx, or remove ${tritonConfigName}.`,
    )
  }
  return {
    ...withoutManifest,
    name,
    handler: hubModel && handlerFor([hubModel.task], context),
    modelFile,
    configFile: await findModelConfig(folder, onnxFile && dirname(onnxFile)),
  }
}

async function hasWrongHead(onnxFile: string, { options }: OpenContext): Promise<boolean> {
  if (options.sharesFlags || !takesNoHead(options.handler)) return false
  return (await readModel(onnxFile)).graph.outputs.join() === 'logits'
}

/** Undefined if it has no weights of PyTorch's, or a Python handler that loads them itself. */
async function convertFolder(folder: string, { task }: HubFolder, context: OpenContext) {
  const { convertModel, hasPyTorchWeights } = await import('../convert/convert.js')
  const paths = await readdir(folder)
  if (!hasPyTorchWeights(paths)) return undefined
  const handler = handlerToServe(handlerFor([task], context), context)
  if (handler === undefined || isPythonHandler(handler)) return undefined
  return (await convertModel({ folder, paths, handler }, context)).modelFile
}

/** By the config.json that the handler will get. */
async function readHubModel(
  folder: string,
  modelFile: string | undefined,
): Promise<HubFolder | undefined> {
  const graph = relative(folder, modelFile ?? folder).replaceAll(sep, '/')
  const configs = []
  for (const path of ['config.json', posix.join(posix.dirname(graph), 'config.json')])
    if (await isFile(join(folder, path))) configs.push(path)
  const config = chooseDataFiles(configs, graph).get('config.json') ?? ''
  return readHubFolder(join(folder, dirname(config)))
}

async function rejectRepository(folder: string, context: OpenContext): Promise<void> {
  const { url, shownUrl, options } = context
  const models = await listRepository(folder)
  if (models.length === 0) return
  const message = `${shownUrl} is a Triton repository, with the models ${listNames(models)}`
  if (options.namedBy === 'api') {
    throw new ServeError('INVALID_MODEL', message, "Register each model's own folder.")
  }
  const place = (await isFolder(url)) ? url.replace(/[/\\]+$/, '') : 'FOLDER'
  throw new ServeError(
    'INVALID_MODEL',
    message,
    `Serve them all with "ortserve serve --model-store ${place} --models all", ` +
      `or one with "ortserve serve ${place}/${models[0]}".`,
  )
}

async function findOnnxFile(
  folder: string,
  { shownUrl }: OpenContext,
): Promise<string | undefined> {
  const name = chooseOnnxFile(
    [...(await listFolder(folder, 1)).keys()],
    shownUrl,
    () => "Name one of them as the source, or as the manifest's serializedFile.",
  )
  return name && join(folder, name)
}
