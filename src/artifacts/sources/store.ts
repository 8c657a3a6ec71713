// The model store and the workflow store: a folder, or a prefix in S3.
import { createHash, randomBytes, randomUUID } from 'node:crypto'
import { copyFile, link, readdir, rename, rm, stat } from 'node:fs/promises'
import { basename, dirname, join, resolve } from 'node:path'
import { explain, rethrowAs, ServeError } from '../../base/core/errors.js'
import { deployedArchive, type Identity } from '../../base/core/model-package.js'
import { suggest } from '../../base/formats/messages.js'
import { isHiddenOrCache, isS3Url, placeIn } from '../../base/formats/paths.js'
import { orNoRoom, statIfPresent } from '../../base/system/files.js'
import { isWorkflowFolder } from '../archive/manifest.js'
import { withS3 } from './s3/connect.js'
import type { OpenContext } from './sources.js'

type Noun = 'model' | 'workflow'

const endings = { model: /\.(mar|model|tar\.gz|tgz|onnx)$/i, workflow: /\.war$/i }

export async function listStore(
  store: string | undefined,
  noun: Noun = 'model',
): Promise<string[]> {
  if (store === undefined) return []
  const names = isS3Url(store) ? await listS3Store(store, noun) : await listFolderStore(store, noun)
  // Some were rolled back, and the snapshot knows which are live.
  return names.filter((name) => !deployedArchive.test(name))
}

async function listFolderStore(store: string, noun: Noun): Promise<string[]> {
  const fix = `Set ${noun}_store to a folder that the server can read.`
  const names = await readdir(store).catch(
    rethrowAs('INVALID_CONFIG', `Cannot read the ${noun} store ${store}`, fix),
  )
  const found = []
  for (const name of names.filter((it) => !isHiddenOrCache(it)).sort()) {
    const stats = await statIfPresent(join(store, name))
    if (stats?.isFile() && endings[noun].test(name)) found.push(name)
    if (!stats?.isDirectory()) continue
    // One folder may be both stores. What may not be read is a model, so that loading it says why.
    const isWorkflow = await isWorkflowFolder(join(store, name)).catch(() => false)
    if (isWorkflow === (noun === 'workflow')) found.push(name)
  }
  return found
}

async function listS3Store(store: string, noun: Noun): Promise<string[]> {
  const names = (await withS3(undefined, (s3) => s3.list(store, 'top'))).map(({ name }) => name)
  // An unpacked workflow cannot be told from a model without reading it, so a folder is a model.
  const isOfKind = (name: string): boolean =>
    name.endsWith('/') ? noun === 'model' : endings[noun].test(name)
  return names
    .filter((name) => isOfKind(name) && !isHiddenOrCache(name))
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

async function isInStore(store: string, name: string): Promise<boolean> {
  const place = placeIn(store, name)
  const found = isS3Url(store) ? withS3(undefined, (s3) => s3.sizeOf(place)) : statIfPresent(place)
  return (await found) !== undefined
}

async function requireFreeName(store: string, name: string, noun: Noun): Promise<void> {
  if (!(await isInStore(store, name))) return
  const fix = `The ${noun} store has a file of that name. Register it with url=${name}, or remove it first.`
  if (noun === 'workflow') throw new ServeError('FILE_EXISTS', name, fix)
  throw new ServeError('INTERNAL', `Model file already exists ${name}`, fix)
}

/** The place of what an earlier call downloaded for this URL, if that is still in the store. */
export async function adoptEarlierDownload(context: OpenContext): Promise<string | undefined> {
  const { storePlace: store, options } = context
  const name = basename(options.storedAs ?? '')
  if (store === undefined || !(await isInStore(store, name))) return undefined
  context.storedFile = placeIn(store, name)
  context.isAdopted = true
  return context.storedFile
}

/** The name to store a download under, if it is to be stored. Rejects if that name is taken. */
export async function chooseStoredName(
  name: string,
  context: OpenContext,
): Promise<string | undefined> {
  const { storePlace: store, options } = context
  const isKept =
    options.namedBy === 'api' && options.workflowFolder === undefined && !options.isForDeployment
  if (store === undefined || !isKept) return undefined
  if (options.isReplacement && (await isInStore(store, name)))
    return `${randomBytes(4).toString('hex')}-${name}`
  // Another replica may have chosen its name.
  const chosen = basename(options.storedAs ?? name)
  await requireFreeName(store, chosen, context.kind.noun)
  return chosen
}

/** Only an archive that reads well is stored, and then whole or not at all. */
export async function readAndStore<Found extends Identity>(
  path: string,
  context: OpenContext,
  read: (path: string, context: OpenContext) => Promise<Found>,
): Promise<Found> {
  const { storePlace: store, options } = context
  const name = await chooseStoredName(basename(path), context)
  const found = await read(path, context)
  if (store === undefined || name === undefined) return found
  await options.beforeStoring?.(found, name)
  if (isS3Url(store)) {
    const { size: bytes } = await stat(path)
    await withS3(options.signal, (s3) => s3.upload(placeIn(store, name), { path, bytes }))
  } else await copyIntoStore(path, store, name, context)
  context.storedFile = placeIn(store, name)
  return found
}

/** It never replaces what is there. */
async function copyIntoStore(
  file: string,
  store: string,
  name: string,
  { kind, shownUrl }: OpenContext,
): Promise<void> {
  const partial = join(store, `${partialPrefix(name)}${randomUUID()}.partial`)
  try {
    // A user's file is copied, so that later edits to it leave the store's alone.
    await copyFile(file, partial)
    await link(partial, join(store, name)).catch(async () => {
      await requireFreeName(store, name, kind.noun)
      await rename(partial, join(store, name))
    })
  } catch (error) {
    if (error instanceof ServeError) throw error
    const setting = `${kind.noun}_store`
    const cause = orNoRoom(error, name, { folder: store, setting })
    const fix = cause === error ? `. Set ${setting} to a folder that the server can write to.` : ''
    throw new ServeError(
      'INTERNAL',
      `Failed to save ${kind.noun}: ${shownUrl}`,
      explain(cause) + fix,
    )
  } finally {
    await rm(partial, { force: true }).catch(() => {})
  }
}

/** Says where a name was looked for, and what may have been meant. */
export async function explainAbsence({
  shownUrl: name,
  options,
  store,
  kind,
}: OpenContext): Promise<string> {
  const { workflowFolder } = options
  const isOperator = options.namedBy === 'operator'
  const places = [
    workflowFolder && "the workflow's own files",
    store && `the ${kind.noun} store${isOperator ? ` (${store})` : ''}`,
    isOperator && dirname(resolve(name)),
  ]
  const absence = `Nothing of that name is in ${places.filter(Boolean).join(' or in ')}.`

  const listings = [workflowFolder, store].map((folder) =>
    listStore(folder, kind.noun).catch(() => []),
  )
  const stored = (await Promise.all(listings)).flat()
  const typed = basename(name)
  const near = stored.find((other) => other.startsWith(`${typed}.`)) ?? suggest(typed, stored)
  if (near !== undefined) return `${absence} Did you mean ${near}?`
  const looksLikeRepository = /^[\w-]+\/[\w.-]+$/.test(name) && !/\.(mar|onnx|gz|tgz)$/i.test(name)
  if (looksLikeRepository && kind.hasHub) {
    return `${absence} For a model on the Hugging Face Hub, write hf://${name}.`
  }
  return isOperator ? absence : `${absence} Put the ${kind.noun} there, or give its URL.`
}
