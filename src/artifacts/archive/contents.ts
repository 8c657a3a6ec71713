import { basename, dirname, join } from 'node:path'
import { ServeError } from '../../base/core/errors.js'
import { defaultHandler } from '../../base/core/handler-description.js'
import { builtInHandlerNames, findBuiltInHandler } from '../../base/system/built-in-handlers.js'
import { requireCompanions, requireDataFiles } from './external-data.js'
import { type FileList, listExtraFiles } from './file-list.js'
import { handlerEndings, isHandlerFile } from './handler-endings.js'
import { isVersion, type Manifest, manifestPath } from './manifest.js'
import { isFile } from './paths.js'

/** What goes into an archive. Files are paths on disk. */
export interface ArchiveRequest {
  readonly modelName: string
  readonly version: string
  readonly runtime: string
  readonly handler?: string | undefined
  readonly serializedFile?: string | undefined
  readonly modelFile?: string | undefined
  readonly requirementsFile?: string | undefined
  readonly configFile?: string | undefined
  readonly extraFiles?: readonly string[] | undefined
  /** The files that were found beside the model, by their names in the archive. */
  readonly sideFiles?: ReadonlyMap<string, string> | undefined
}

export interface ArchiveContents {
  readonly manifest: Manifest
  readonly files: FileList
}

const recordedHandlers: readonly string[] = [
  ...builtInHandlerNames,
  'base_handler',
  'dali_image_classifier',
  'trt_llm_handler',
  'vllm_handler',
  'BaseHandler',
  'TorchScriptHandler',
]

export async function gatherContents(request: ArchiveRequest): Promise<ArchiveContents> {
  const { modelName, runtime, serializedFile, handler = defaultHandler } = request
  requireArchiveName('--model-name', modelName)
  const modelVersion = request.version.trim()
  if (modelVersion === '') throw new ServeError('USAGE', '--version is empty', 'Give one: 1.0.')
  if (!isVersion(modelVersion)) {
    const message = `--version: ${JSON.stringify(modelVersion)} is not a valid version`
    throw new ServeError('USAGE', message, 'Give a short one with no slash: 1.0.')
  }

  const files = await listExtraFiles(request.extraFiles ?? [])
  // An unpacked archive given as extra files brings its old manifest.
  files.delete(manifestPath)
  for (const [name, path] of request.sideFiles ?? []) await files.add(name, path)
  async function include(flag: string, path: string | undefined): Promise<string | undefined> {
    return path === undefined ? undefined : includeFile(files, flag, path)
  }

  const manifest = {
    runtime,
    modelName,
    serializedFile: await include('--serialized-file', serializedFile),
    handler: basename(handler),
    modelFile: await include('--model-file', request.modelFile),
    modelVersion,
    requirementsFile: await include('--requirements-file', request.requirementsFile),
    configFile: await include('--config-file', request.configFile),
  }
  if (!recordedHandlers.includes(handler)) await include('--handler', await handlerFile(handler))
  if (serializedFile !== undefined && /\.onnx$/i.test(serializedFile)) {
    const generates = findBuiltInHandler(handler)?.output === 'generated-text'
    const list = generates ? requireCompanions : requireDataFiles
    for (const name of await list(serializedFile)) {
      await files.add(name, join(dirname(serializedFile), name))
    }
  }
  requireNoFileAsFolder([manifestPath, ...files.keys()])
  return { manifest, files }
}

export function requireArchiveName(flag: string, name: string): void {
  if (/^[A-Za-z0-9][\w.-]*$/.test(name)) return
  throw new ServeError(
    'USAGE',
    `${flag}: ${JSON.stringify(name)} is not a valid name`,
    'Start with a letter or a digit, then use letters, digits, "_", "-" and ".".',
  )
}

/** Puts the file that a flag names at the archive's root, and resolves with its name there. */
export async function includeFile(files: FileList, flag: string, path: string): Promise<string> {
  if (!(await isFile(path))) throw new ServeError('USAGE', `${flag}: there is no file at ${path}`)
  await files.add(basename(path), path)
  return basename(path)
}

/** A handler is a file, or a Python module without its extension; `:function` may follow. */
async function handlerFile(handler: string): Promise<string> {
  const module = handler.replace(/:\w+$/, '')
  const path = isHandlerFile(module) ? module : `${module}.py`
  if (await isFile(path)) return path
  throw new ServeError(
    'USAGE',
    `--handler: there is no file at ${path}`,
    `Give a ${handlerEndings} file, or one of ${builtInHandlerNames.join(', ')}.`,
  )
}

export function requireNoFileAsFolder(names: readonly string[]): void {
  const folders = new Set(
    names.flatMap((name) => [...name.matchAll(/\//g)].map(({ index }) => name.slice(0, index))),
  )
  const clash = names.find((name) => folders.has(name))
  if (clash === undefined) return
  throw new ServeError('USAGE', `A file and a folder would both be named ${clash}`, 'Rename one.')
}
