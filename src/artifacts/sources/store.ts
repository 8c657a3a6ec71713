import { createHash, randomUUID } from 'node:crypto'
import { copyFile, link, readdir, rename, rm, stat } from 'node:fs/promises'
import { basename, join } from 'node:path'
import {
  type ErrorCode,
  explain,
  messageOf,
  rethrowAs,
  ServeError,
} from '../../base/core/errors.js'
import { deployedArchive } from '../../base/core/model-package.js'
import { isHousekeeping, isS3Url, placeIn } from '../../base/formats/paths.js'
import { orNoRoom, statIfPresent } from '../../base/system/files.js'
import { isWorkflowFolder } from '../archive/manifest.js'
import { withS3 } from './s3/connect.js'
import type { Opening } from './sources.js'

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
  for (const name of names.filter((it) => !isHousekeeping(it)).sort()) {
    const stats = await statIfPresent(join(store, name))
    if (stats?.isFile() && kind.endings.test(name)) found.push(name)
    if (!stats?.isDirectory()) continue
    // One folder may be both stores. What may not be read is a model, so that loading it says why.
    const isWorkflow = await isWorkflowFolder(join(store, name)).catch(() => false)
    if (isWorkflow === (kind.noun === 'workflow')) found.push(name)
  }
  return found
}

async function listS3Store(store: string, kind: SourceKind): Promise<string[]> {
  const names = (await withS3(undefined, (s3) => s3.list(store, 'top'))).map(({ name }) => name)
  // An unpacked workflow cannot be told from a model without reading it, so a folder is a model.
  const isOfKind = (name: string): boolean =>
    name.endsWith('/') ? kind.noun === 'model' : kind.endings.test(name)
  return names
    .filter((name) => isOfKind(name) && !isHousekeeping(name))
    .map((name) => name.replace(/\/$/, ''))
    .sort()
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
  if (isS3Url(place)) return withS3(undefined, (s3) => s3.remove(place))
  return rm(place, { recursive: true, force: true })
}

export async function isInStore(store: string, name: string): Promise<boolean> {
  const place = placeIn(store, name)
  const found = isS3Url(store) ? withS3(undefined, (s3) => s3.sizeOf(place)) : statIfPresent(place)
  return (await found) !== undefined
}

export async function requireFreeName(
  store: string,
  name: string,
  kind: SourceKind,
): Promise<void> {
  if (!(await isInStore(store, name))) return
  const fix = `The ${kind.noun} store has a file of that name. Register it with url=${name}, or remove it first.`
  throw new ServeError(kind.nameTakenCode, kind.nameTaken(name), fix)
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
    const { size: bytes } = await stat(file)
    await withS3(opening.options.signal, (s3) => s3.upload(destination, { path: file, bytes }))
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
