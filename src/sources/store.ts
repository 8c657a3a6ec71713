import { randomUUID } from 'node:crypto'
import { copyFile, link, readdir, rename, rm } from 'node:fs/promises'
import { basename, join } from 'node:path'
import { orNoRoom } from '../archive/disk.js'
import { isHousekeeping } from '../archive/file-list.js'
import { statIfPresent } from '../archive/paths.js'
import { explain, messageOf, rethrowAs, ServeError } from '../core/errors.js'
import { deployedArchive } from '../core/model-package.js'
import { isS3Url, placeIn } from '../formats/paths.js'
import type { Opening } from './opening.js'
import { isInS3Store, listS3Store, putInS3Store, removeFromS3 } from './s3/s3-store.js'
import { modelKind, type SourceKind } from './source-kinds.js'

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
  if (store !== undefined) await removePlace(placeIn(store, basename(name))).catch(() => {})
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
  const partial = join(store, `.${randomUUID()}.partial`)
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
