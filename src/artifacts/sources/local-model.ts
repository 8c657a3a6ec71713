import { readdir, stat } from 'node:fs/promises'
import { basename, dirname, extname, join, posix, relative, sep } from 'node:path'
import { findModelConfig, requireReadableConfig } from '../../base/config/model-config.js'
import { explain, ServeError } from '../../base/core/errors.js'
import { defaultHandler } from '../../base/core/handler-description.js'
import { scriptExtensions } from '../../base/core/model-package.js'
import { pythonModuleOf } from '../../base/core/python.js'
import { isHousekeeping } from '../../base/formats/paths.js'
import { builtInHandlerNames } from '../../base/system/built-in-handlers.js'
import { findNamed, hintAtMissing, isFile, isFolder, sha256Of } from '../../base/system/files.js'
import { listFolder } from '../archive/file-list.js'
import {
  defaultRuntime,
  defaultVersion,
  type Manifest,
  manifestPath,
  readManifest,
} from '../archive/manifest.js'
import { isArchive, unpack } from '../archive/unpack.js'
import { exportAdvice } from '../onnx/decode.js'
import { chooseOnnxFile, holdsOnnx, listNames, requireCompanions } from '../onnx/model-files.js'
import { type HubFolder, handlerFor, readHubFolder } from './hub/task.js'
import { chooseDataFiles, findConfigOfBare } from './side-files.js'
import type { FoundModel, Opening } from './sources.js'
import {
  isTritonFolder,
  isVersionFolder,
  listRepository,
  readTritonModel,
  tritonConfigName,
} from './triton.js'

const archiveExtension = /\.(mar|model|zip|tar|tar\.gz|tgz)$/i

/** Opens a folder, an archive or an ONNX file on this machine. */
export async function openLocal(path: string, opening: Opening): Promise<FoundModel> {
  if (await isVersionFolder(path, opening.store)) {
    const folder = { path: dirname(path), name: basename(dirname(path)), version: basename(path) }
    return readTritonModel(folder, opening)
  }
  if (await isFolder(path)) return openFolder(path, folderModelName(path), opening)
  if (!(await isFile(path))) {
    throw new ServeError('INVALID_MODEL', `${opening.shownUrl} is neither a file nor a folder`)
  }
  await requireChecksum(path, opening)
  if (await isBareModel(path)) return openBareModel(path)
  const { size } = await stat(path)
  return openFolder(await unpackToScratch(path, opening), fileModelName(path), opening, size)
}

async function requireChecksum(path: string, { options, shownUrl }: Opening): Promise<void> {
  if (options.sha256 === undefined || options.sha256 === (await sha256Of(path, options.signal)))
    return
  throw new ServeError(
    'INVALID_MODEL',
    `${shownUrl} is not the archive that was stored`,
    'Its SHA-256 checksum differs. Put the original back, or delete it and deploy again.',
  )
}

/** A file that is no archive is taken for ONNX, unless it is neither and has an archive's name. */
export async function isBareModel(path: string): Promise<boolean> {
  if (await isArchive(path)) return false
  return !archiveExtension.test(path) || holdsOnnx(path)
}

async function openBareModel(path: string): Promise<FoundModel> {
  return {
    directory: dirname(path),
    name: fileModelName(path),
    version: defaultVersion,
    runtime: defaultRuntime,
    handler: undefined,
    modelFile: path,
    configFile: await findConfigOfBare(dirname(path)),
    companions: await requireCompanions(path),
    isBare: true,
  }
}

async function openFolder(
  root: string,
  name: string,
  opening: Opening,
  packedBytes?: number,
): Promise<FoundModel> {
  const folder = await enterModelFolder(root)
  if (await isTritonFolder(folder)) {
    const steps = relative(root, folder).split(sep).filter(Boolean)
    const url = packedBytes === undefined ? sourceBelow(opening.url, steps) : undefined
    return readTritonModel({ path: folder, name: steps.at(-1) ?? name, url }, opening)
  }
  const wrapped = await findWrappedArchive(folder)
  if (wrapped === undefined) return readModelFolder(folder, name, opening)
  const inner = await enterModelFolder(await unpackToScratch(wrapped, opening, packedBytes))
  return readModelFolder(inner, fileModelName(wrapped), opening)
}

function sourceBelow(source: string, steps: readonly string[]): string {
  const encoded = /^file:/i.test(source) ? steps.map(encodeURIComponent) : steps
  return [source.replace(/[/\\]+$/, ''), ...encoded].join('/')
}

/** SageMaker takes only a tar.gz, so its users put their .mar inside one. */
async function findWrappedArchive(folder: string): Promise<string | undefined> {
  if (await isFile(join(folder, manifestPath))) return undefined
  const names = (await readdir(folder)).filter((name) => /^[^.].*\.(mar|onnx)$/i.test(name))
  const [first = ''] = names
  return names.length === 1 && /\.mar$/i.test(first) ? join(folder, first) : undefined
}

async function unpackToScratch(
  path: string,
  opening: Opening,
  outerBytes?: number,
): Promise<string> {
  const folder = await opening.makeFolder()
  try {
    await unpack(path, folder, { outerBytes, signal: opening.options.signal })
    return folder
  } catch (error) {
    if (opening.options.namedBy === 'operator' || !(error instanceof ServeError)) throw error
    // TorchServe reads a .mar that is no zip as an empty one.
    if (/\.mar$/i.test(path) && !(await isArchive(path))) {
      throw new ServeError('INVALID_MODEL', 'Model name is not defined.', explain(error))
    }
    throw new ServeError('INTERNAL', `Failed to save model: ${opening.shownUrl}`, explain(error))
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

const deepestWrapping = 3

type FolderContents = Omit<FoundModel, 'directory' | 'companions' | 'isBare'>

/** Steps into a folder that is alone at the top, as tar and "compress this folder" leave it. */
export async function enterModelFolder(root: string): Promise<string> {
  let folder = root
  for (let depth = 0; depth < deepestWrapping; depth++) {
    const names = (await readdir(folder)).filter((name) => !isHousekeeping(name))
    const [only] = names
    if (only === undefined || names.length > 1 || only === 'MAR-INF') break
    if (!(await isFolder(join(folder, only))) || (await isTritonFolder(folder))) break
    folder = join(folder, only)
  }
  return folder
}

/** Reads an unpacked archive, a Hugging Face model folder, or a folder with an ONNX file. */
export async function readModelFolder(
  directory: string,
  fallbackName: string,
  opening: Opening,
): Promise<FoundModel> {
  const manifest = await readManifest(directory)
  const contents = manifest
    ? await followManifest(directory, manifest, opening)
    : await followConventions(directory, fallbackName, opening)
  const { modelFile } = contents
  const isOnnx =
    modelFile !== undefined && (/\.onnx$/i.test(modelFile) || (await holdsOnnx(modelFile)))
  const companions = isOnnx ? await requireCompanions(modelFile) : []
  return { ...contents, directory, companions, isBare: false }
}

async function followManifest(
  folder: string,
  manifest: Manifest,
  opening: Opening,
): Promise<FolderContents> {
  async function named(key: 'serializedFile' | 'configFile'): Promise<string | undefined> {
    const name = manifest[key]
    if (name === undefined) return undefined
    const path = await findNamed(folder, name)
    if (path !== undefined) return path
    const hint = await hintAtMissing(folder, name)
    throw new ServeError(
      'INVALID_MODEL',
      `${name} is missing from ${opening.shownUrl}`,
      `${manifestPath} names it as its ${key}. Add the file, or correct the manifest.${hint}`,
    )
  }

  const handlerFile = manifest.handler && (await findNamed(folder, manifest.handler))
  // It finds its own files, of which any number may be ONNX.
  const isPython = await isFile(join(folder, `${pythonModuleOf(manifest.handler ?? '')}.py`))
  const modelFile =
    (await named('serializedFile')) ?? (isPython ? undefined : await findOnnxFile(folder, opening))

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
    opening.settings.logger.warn(
      `${basename(path)} in ${opening.shownUrl} is left to the Python handler, as in TorchServe, ` +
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

async function followConventions(
  folder: string,
  name: string,
  opening: Opening,
): Promise<FolderContents> {
  const modelFile = await findOnnxFile(folder, opening)
  const hubModel = await readHubModel(folder, modelFile)
  if (modelFile === undefined) await refuseRepository(folder, opening)
  if (modelFile === undefined && !opening.options.hasHandler) {
    const hasArchives = (await readdir(folder)).some((file) => file.endsWith('.mar'))
    throw new ServeError(
      'INVALID_MODEL',
      `${opening.shownUrl} holds no ONNX file and no ${manifestPath}`,
      hasArchives ? 'To serve the archives in it, give it as the --model-store.' : exportAdvice,
    )
  }
  if (await isFile(join(folder, tritonConfigName))) {
    throw new ServeError(
      'INVALID_MODEL',
      `${opening.shownUrl} has a ${tritonConfigName}, but no version folder`,
      `Move the model to 1/model.onnx, or remove ${tritonConfigName}.`,
    )
  }
  return {
    name,
    version: defaultVersion,
    runtime: defaultRuntime,
    handler: hubModel && handlerFor([hubModel.task], opening),
    modelFile,
    configFile: await findModelConfig(folder, modelFile && dirname(modelFile)),
  }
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

async function refuseRepository(folder: string, opening: Opening): Promise<void> {
  const { url, shownUrl, options } = opening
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

async function findOnnxFile(folder: string, { shownUrl }: Opening): Promise<string | undefined> {
  const name = chooseOnnxFile(
    [...(await listFolder(folder, 1)).keys()],
    shownUrl,
    () => "Name one of them as the source, or as the manifest's serializedFile.",
  )
  return name && join(folder, name)
}
