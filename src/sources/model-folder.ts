import { readdir } from 'node:fs/promises'
import { basename, join, relative } from 'node:path'
import { requireDataFiles } from '../archive/external-data.js'
import { isHousekeeping, listFolder } from '../archive/file-list.js'
import {
  defaultRuntime,
  defaultVersion,
  type Manifest,
  manifestPath,
  readManifest,
} from '../archive/manifest.js'
import { findNamed, hintAtMissing } from '../archive/named-file.js'
import { isFile, isFolder } from '../archive/paths.js'
import { explainUnreadableYaml } from '../archive/read-file.js'
import { ServeError } from '../core/errors.js'
import { pythonModuleOf } from '../core/python.js'
import { holdsOnnx } from '../onnx/outline.js'
import { exportAdvice } from '../onnx/stand-ins.js'
import { handlerFor, readHubFolder } from './hub/task.js'
import { chooseOnnxFile } from './onnx-choice.js'
import type { FoundModel, Opening } from './opening.js'

export const usualConfigFile = 'model-config.yaml'
const deepestWrapping = 3

type FolderContents = Omit<FoundModel, 'directory' | 'dataFiles' | 'isBare'>

/** Steps into a folder that is alone at the top, as tar and "compress this folder" leave it. */
export async function enterModelFolder(root: string): Promise<string> {
  let folder = root
  for (let depth = 0; depth < deepestWrapping; depth++) {
    const names = (await readdir(folder)).filter((name) => !isHousekeeping(name))
    await refuseTritonLayout(folder, names)
    const [only] = names
    if (only === undefined || names.length > 1 || only === 'MAR-INF') break
    if (!(await isFolder(join(folder, only)))) break
    folder = join(folder, only)
  }
  return folder
}

async function refuseTritonLayout(folder: string, names: readonly string[]): Promise<void> {
  if (names.some((name) => name === 'MAR-INF' || name.endsWith('.onnx'))) return
  for (const version of names.filter((name) => /^\d+$/.test(name))) {
    if (!(await isFile(join(folder, version, 'model.onnx')))) continue
    if (await isFile(join(folder, version, manifestPath))) continue
    throw new ServeError(
      'INVALID_MODEL',
      'Triton model folders are not supported in this version',
      `Serve its ${version}/model.onnx directly, or pack that with \`ortserve archive\`.`,
    )
  }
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
  const { modelFile, configFile } = contents
  const fault = configFile && (await explainUnreadableYaml(configFile))
  if (configFile && fault) {
    throw new ServeError(
      'INVALID_CONFIG',
      `${basename(configFile)}: not a valid model config`,
      fault,
    )
  }
  const isOnnx =
    modelFile !== undefined && (/\.onnx$/i.test(modelFile) || (await holdsOnnx(modelFile)))
  const dataFiles = isOnnx ? await requireDataFiles(modelFile) : []
  return { ...contents, directory, dataFiles, isBare: false }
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

  if (manifest.configFile === undefined && (await isFile(join(folder, usualConfigFile)))) {
    opening.settings.logger.warn(
      `${usualConfigFile} in ${opening.shownUrl} is not read, because the manifest names no ` +
        'configFile. Archive it with --config-file.',
    )
  }
  const handlerFile = manifest.handler && (await findNamed(folder, manifest.handler))
  // It finds its own files, of which any number may be ONNX.
  const isPython = await isFile(join(folder, `${pythonModuleOf(manifest.handler ?? '')}.py`))
  return {
    name: manifest.modelName,
    version: manifest.modelVersion,
    runtime: manifest.runtime,
    handler: handlerFile ? relative(folder, handlerFile) : manifest.handler,
    modelFile:
      (await named('serializedFile')) ??
      (isPython ? undefined : await findOnnxFile(folder, opening)),
    configFile: await named('configFile'),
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
  const hubModel = await readHubFolder(folder)
  if (modelFile === undefined && !opening.options.hasHandler) {
    const hasArchives = (await readdir(folder)).some((file) => file.endsWith('.mar'))
    throw new ServeError(
      'INVALID_MODEL',
      `${opening.shownUrl} holds no ONNX file and no ${manifestPath}`,
      hasArchives ? 'To serve the archives in it, give it as the --model-store.' : exportAdvice,
    )
  }
  const configFile = join(folder, usualConfigFile)
  return {
    name,
    version: defaultVersion,
    runtime: defaultRuntime,
    handler: hubModel && handlerFor([hubModel.task], opening),
    modelFile,
    configFile: (await isFile(configFile)) ? configFile : undefined,
  }
}

async function findOnnxFile(folder: string, { shownUrl }: Opening): Promise<string | undefined> {
  const name = chooseOnnxFile(
    [...(await listFolder(folder, 1)).keys()],
    shownUrl,
    () => "Name one of them as the source, or as the manifest's serializedFile.",
  )
  return name && join(folder, name)
}
