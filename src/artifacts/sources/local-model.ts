import { readdir, stat } from 'node:fs/promises'
import { basename, dirname, join, relative, sep } from 'node:path'
import { explain, ServeError } from '../../base/core/errors.js'
import { requireCompanions } from '../archive/external-data.js'
import { defaultRuntime, defaultVersion, manifestPath } from '../archive/manifest.js'
import { isFile, isFolder } from '../archive/paths.js'
import { sha256Of } from '../archive/read-file.js'
import { isArchive, unpack } from '../archive/unpack.js'
import { holdsOnnx } from '../onnx/outline.js'
import { enterModelFolder, readModelFolder } from './model-folder.js'
import type { FoundModel, Opening } from './opening.js'
import { findConfigOfBare } from './side-files.js'
import { isTritonFolder, isVersionFolder } from './triton/layout.js'
import { readTritonModel } from './triton/triton-model.js'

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
