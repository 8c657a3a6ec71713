import { createHash, randomUUID } from 'node:crypto'
import type { Stats } from 'node:fs'
import { copyFile, link, readdir, rename, rm, stat } from 'node:fs/promises'
import { basename, join } from 'node:path'
import { orNoRoom } from '../archive/disk.js'
import { isHousekeeping } from '../archive/file-list.js'
import { statIfPresent } from '../archive/paths.js'
import { isWorkflowFolder } from '../archive/workflow-layout.js'
import { type ErrorCode, explain, messageOf, rethrowAs, ServeError } from '../core/errors.js'
import { deployedArchive } from '../core/model-package.js'
import { isS3Url, placeIn } from '../formats/paths.js'
import type { Opening } from './opening.js'
import { withS3 } from './s3/connect.js'

/** How models and workflows differ in where they are found, and in TorchServe's words for them. */
export interface SourceKind {
  /** Also names its store's key and flag: `model_store`, `--model-store`. */
  readonly noun: 'model' | 'workflow'
  readonly endings: RegExp
  readonly notFoundCode: ErrorCode
  readonly nameTakenCode: ErrorCode
  /** The URL schemes beyond http(s) and file. */
  readonly otherSchemes: readonly string[]
  readonly noStore: string
  notFound(url: string): string
  nameTaken(fileName: string): string
  /** Whether an entry of the store is of this kind. One folder may be both stores. */
  matches(path: string, stats: Stats): Promise<boolean>
}

export const modelKind: SourceKind = {
  noun: 'model',
  endings: /\.(mar|model|tar\.gz|tgz|onnx)$/i,
  notFoundCode: 'MODEL_NOT_FOUND',
  nameTakenCode: 'INTERNAL',
  otherSchemes: ['s3', 'hf'],
  noStore: 'Model store has not been configured.',
  notFound: (url) => `Model not found at: ${url}`,
  nameTaken: (fileName) => `Model file already exists ${fileName}`,
  async matches(path, stats) {
    // A folder that may not be read is listed, so that loading it says why.
    if (stats.isDirectory()) return !(await isWorkflowFolder(path).catch(() => false))
    return stats.isFile() && this.endings.test(path)
  },
}

export const workflowKind: SourceKind = {
  noun: 'workflow',
  endings: /\.war$/i,
  notFoundCode: 'WORKFLOW_NOT_FOUND',
  nameTakenCode: 'FILE_EXISTS',
  otherSchemes: ['s3'],
  noStore: 'Workflow store has not been configured.',
  notFound: (url) => `Workflow not found in workflow store: ${url}`,
  nameTaken: (fileName) => fileName,
  async matches(path, stats) {
    if (stats.isDirectory()) return isWorkflowFolder(path).catch(() => false)
    return stats.isFile() && this.endings.test(path)
  },
}

export async function listStore(store: string | undefined, kind = modelKind): Promise<string[]> {
  if (store === undefined) return []
  const names = isS3Url(store) ? await listS3Store(store, kind) : await listFolderStore(store, kind)
  // Some were rolled back, and the snapshot knows which are live.
  return names.filter((name) => !deployedArchive.test(name))
}

async function listFolderStore(store: string, kind: SourceKind): Promise<string[]> {
  const fix = `Set ${kind.noun}_store to a folder that the server can read.`
  const names = await readdir(store).catch(
    rethrowAs('INVALID_CONFIG', `Cannot read the ${kind.noun} store ${store}`, fix),
  )
  const found = []
  for (const name of names.sort()) {
    if (isHousekeeping(name)) continue
    const stats = await statIfPresent(join(store, name))
    if (stats && (await kind.matches(join(store, name), stats))) found.push(name)
  }
  return found
}

/** A file that cannot be deleted stays, as any other file of the store. */
export async function removeFromStore(store: string | undefined, name: string): Promise<void> {
  if (store === undefined) return
  // A crash may have cut its copy short.
  const partial = (await readdir(store).catch(() => [])).filter((it) =>
    it.startsWith(partialPrefix(name)),
  )
  for (const file of [basename(name), ...partial])
    await removePlace(placeIn(store, file)).catch(() => {})
}

function partialPrefix(name: string): string {
  return `.${createHash('sha256').update(name).digest('hex').slice(0, 16)}-`
}

export function removePlace(place: string): Promise<void> {
  return isS3Url(place) ? removeFromS3(place) : rm(place, { recursive: true, force: true })
}

export async function isInStore(store: string, name: string): Promise<boolean> {
  if (isS3Url(store)) return isInS3Store(store, name)
  return (await statIfPresent(join(store, name))) !== undefined
}

export async function requireFreeName(
  store: string,
  name: string,
  kind: SourceKind,
): Promise<void> {
  if (await isInStore(store, name)) throw nameTaken(name, kind)
}

/** Puts a whole copy of `file` in the store, or nothing, and never replaces what is there. */
export async function keepInStore(
  file: string,
  store: string,
  name: string,
  opening: Opening,
): Promise<void> {
  const destination = placeIn(store, name)
  if (isS3Url(store)) {
    await putInS3Store(destination, file, opening.options.signal)
    opening.storedFile = destination
    return
  }
  const partial = join(store, `${partialPrefix(name)}${randomUUID()}.partial`)
  try {
    // A file of the user's is copied, so that later edits to it leave the store's alone.
    await copyFile(file, partial)
    await link(partial, destination).catch(async () => {
      await requireFreeName(store, name, opening.kind)
      await rename(partial, destination)
    })
    opening.storedFile = destination
  } catch (error) {
    if (error instanceof ServeError) throw error
    const setting = `${opening.kind.noun}_store`
    const fault = orNoRoom(error, name, { folder: store, setting })
    throw new ServeError(
      'INTERNAL',
      `Failed to save ${opening.kind.noun}: ${opening.shownUrl}`,
      fault instanceof ServeError
        ? explain(fault)
        : `${messageOf(error)}. Set ${setting} to a folder that the server can write to.`,
    )
  } finally {
    await rm(partial, { force: true }).catch(() => {})
  }
}

function nameTaken(name: string, kind: SourceKind): ServeError {
  return new ServeError(
    kind.nameTakenCode,
    kind.nameTaken(name),
    `The ${kind.noun} store has a file of that name. Register it with url=${name}, or remove it first.`,
  )
}

// A model or workflow store that is a prefix in S3.

function listS3Store(store: string, kind: SourceKind): Promise<string[]> {
  return withS3(undefined, async (s3) => {
    const names = (await s3.list(store, 'top')).map(({ name }) => name)
    // An unpacked workflow cannot be told from a model without reading it, so a folder is a model.
    const isOfKind = (name: string): boolean =>
      name.endsWith('/') ? kind.noun === 'model' : kind.endings.test(name)
    return names
      .filter((name) => isOfKind(name) && !isHousekeeping(name))
      .map((name) => name.replace(/\/$/, ''))
      .sort()
  })
}

async function isInS3Store(store: string, name: string): Promise<boolean> {
  return (await withS3(undefined, (s3) => s3.sizeOf(placeIn(store, name)))) !== undefined
}

async function putInS3Store(
  url: string,
  path: string,
  signal: AbortSignal | undefined,
): Promise<void> {
  const { size: bytes } = await stat(path)
  await withS3(signal, (s3) => s3.upload(url, { path, bytes }))
}

function removeFromS3(url: string): Promise<void> {
  return withS3(undefined, (s3) => s3.remove(url))
}
