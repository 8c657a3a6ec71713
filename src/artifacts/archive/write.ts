// Writes a model's archive, as `ortserve archive` does.
import { randomUUID } from 'node:crypto'
import { copyFile, mkdir, rename, rm, writeFile } from 'node:fs/promises'
import { basename, dirname, join, resolve } from 'node:path'
import { messageOf, ServeError } from '../../base/core/errors.js'
import { defaultHandler } from '../../base/core/handler-description.js'
import { handlerEndings, isHandlerFile } from '../../base/core/model-package.js'
import { isInside } from '../../base/formats/paths.js'
import { builtInHandlerNames, findBuiltInHandler } from '../../base/system/built-in-handlers.js'
import { isFile, isFolder, statIfPresent } from '../../base/system/files.js'
import { requireCompanions, requireDataFiles } from '../onnx/model-files.js'
import { type FileList, listExtraFiles } from './file-list.js'
import {
  type ArchiveFormat,
  archiveExtensions,
  formatManifest,
  isVersion,
  manifestPath,
} from './manifest.js'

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

export interface OutputOptions {
  readonly exportPath: string
  /** Replace an archive of the same name. */
  readonly force: boolean
  readonly signal?: AbortSignal | undefined
}

/** What a format's writer is given: the manifest's text, and paths on disk by entry name. */
export interface Packing {
  readonly manifestPath: string
  readonly manifest: string
  readonly files: ReadonlyMap<string, string>
  readonly signal: AbortSignal | undefined
}

/** Writes an archive whole or not at all, and resolves with its path. */
export async function writeArchive(
  request: ArchiveRequest,
  { format, exportPath, force, signal }: OutputOptions & { readonly format: ArchiveFormat },
): Promise<string> {
  const { manifest, files } = await gatherContents(request)
  const output = resolve(exportPath, request.modelName + archiveExtensions[format])
  await requireReplaceable(output, format === 'no-archive' ? 'folder' : 'file', force)
  dropOwnOutput(files, output)

  const packing = { manifestPath, manifest: formatManifest(manifest, new Date()), files, signal }
  await writeWhole(output, signal, async (partial) => {
    if (format === 'no-archive') return writeFolder(partial, packing)
    if (format === 'tgz')
      return (await import('./tar.js')).writeTarGz(partial, request.modelName, packing)
    return (await import('./zip.js')).writeZip(partial, format === 'default', packing)
  })
  return output
}

export async function writeFolder(folder: string, packing: Packing): Promise<void> {
  await mkdir(dirname(join(folder, packing.manifestPath)), { recursive: true })
  await writeFile(join(folder, packing.manifestPath), packing.manifest)
  await copyFiles(packing.files, folder, packing.signal)
}

export async function copyFiles(
  files: Iterable<readonly [name: string, path: string]>,
  folder: string,
  signal?: AbortSignal,
): Promise<void> {
  for (const [name, path] of files) {
    signal?.throwIfAborted()
    await mkdir(dirname(join(folder, name)), { recursive: true })
    await copyFile(path, join(folder, name))
  }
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

async function gatherContents(request: ArchiveRequest) {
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
    const { input, output } = findBuiltInHandler(handler) ?? {}
    const list =
      output === 'generated-text' || input === 'audio' ? requireCompanions : requireDataFiles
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

export async function requireReplaceable(
  output: string,
  kind: 'file' | 'folder',
  force: boolean,
): Promise<void> {
  const existing = await statIfPresent(output)
  if (existing === undefined) return
  // --force must never cost someone the folder of sources that has the model's name.
  const isArchive = kind === 'folder' ? await isFile(join(output, manifestPath)) : existing.isFile()
  if (isArchive && force) return
  throw new ServeError(
    'CONFLICT',
    isArchive ? `${output} already exists` : `${output} already exists, and is not an archive`,
    `${isArchive ? 'Replace it with --force' : 'Move it away'}, or choose another --export-path.`,
  )
}

/** With `--extra-files .`, the last run's output would otherwise end up inside this one. */
export function dropOwnOutput(files: FileList, output: string): void {
  for (const [name, path] of files) {
    const isOwnOutput = resolve(path) === output || isInside(output, resolve(path))
    if (isOwnOutput && name.split('/').includes(basename(output))) files.delete(name)
  }
}

/** What `write` makes at the path that it is given appears at `output` whole, or not at all. */
export async function writeWhole(
  output: string,
  signal: AbortSignal | undefined,
  write: (partial: string) => Promise<void>,
): Promise<void> {
  const partial = join(dirname(output), `.${randomUUID()}.partial`)
  try {
    await mkdir(dirname(output), { recursive: true })
    await write(partial)
    await moveIntoPlace(partial, output)
  } catch (error) {
    await rm(partial, { recursive: true, force: true }).catch(() => {})
    if (signal?.aborted) throw new ServeError('CANCELLED', `Stopped before ${output} was written`)
    throw new ServeError('INTERNAL', `Cannot write ${output}`, messageOf(error))
  }
}

/** A rename replaces a file in one step, but not a folder. */
async function moveIntoPlace(partial: string, output: string): Promise<void> {
  if (!(await isFolder(output))) return rename(partial, output)
  const replaced = `${partial}.replaced`
  await rename(output, replaced)
  await rename(partial, output).catch(async (error: unknown) => {
    await rename(replaced, output)
    throw error
  })
  await rm(replaced, { recursive: true })
}
