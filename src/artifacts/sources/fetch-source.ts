import { randomBytes } from 'node:crypto'
import { rm } from 'node:fs/promises'
import { basename } from 'node:path'
import type { Identity } from '../../base/core/model-package.js'
import { isInside, isS3Url, placeIn } from '../../base/formats/paths.js'
import { isFile, isFolder } from '../archive/paths.js'
import type { HubReference } from './hub/reference.js'
import { type Location, locate, unsupportedScheme } from './locate.js'
import type { Opening } from './opening.js'
import { isInStore, keepInStore, requireFreeName } from './store.js'

/** Makes sense of a source once it is on this machine. */
export interface SourceReader<Found> {
  read(path: string, opening: Opening): Promise<Found>
  /** Whether the file is an ONNX model, which is served as it is and never kept in the store. */
  isBare?(path: string): Promise<boolean>
  readHub?(reference: HubReference, opening: Opening): Promise<Found>
}

export async function fetchSource<Found extends Identity>(
  opening: Opening,
  reader: SourceReader<Found>,
): Promise<Found> {
  const location = (await adoptEarlierDownload(opening)) ?? (await locate(opening.url, opening))
  switch (location.kind) {
    case 'path':
      return reader.read(location.path, opening)
    case 'file-url': {
      const { path } = location
      const { store } = opening
      const staysPut = (store !== undefined && isInside(store, path)) || (await isFolder(path))
      return staysPut ? reader.read(path, opening) : readAndKeep(path, opening, reader)
    }
    case 'hub':
      if (reader.readHub === undefined) throw unsupportedScheme('hf', opening)
      return reader.readHub(location.reference, opening)
    case 'web': {
      const name = (await import('./web-source.js')).fileNameOf(location.url, opening.kind.noun)
      // A name that is taken is refused before the download.
      if (!/\.onnx$/i.test(name)) await choosePlace(name, opening)
    }
  }
  const path = await downloadFrom(location, opening, reader.isBare)
  // What is in S3 can be fetched again at any time, so it is not kept in the store.
  const isKept = location.kind === 'web'
  const found = await (isKept ? readAndKeep(path, opening, reader) : reader.read(path, opening))
  // What has been unpacked need not take up the disk twice.
  if ((await isFile(path)) && !(await reader.isBare?.(path))) await rm(path)
  return found
}

/** Remote sources are imported on first use, so that a local one starts without undici. */
export async function downloadFrom(
  { kind, url }: Extract<Location, { url: unknown }>,
  opening: Opening,
  isBare?: (path: string) => Promise<boolean>,
): Promise<string> {
  if (kind === 'web') return (await import('./web-source.js')).downloadSource(url, opening, isBare)
  return (await import('./s3/s3-source.js')).downloadFromS3(url, opening, isBare)
}

async function adoptEarlierDownload(opening: Opening): Promise<Location | undefined> {
  const { storePlace, options } = opening
  if (storePlace === undefined || options.storedAs === undefined) return undefined
  const name = basename(options.storedAs)
  if (!(await isInStore(storePlace, name))) return undefined
  const place = placeIn(storePlace, name)
  opening.adopt(place)
  return isS3Url(place) ? { kind: 's3', url: place } : { kind: 'path', path: place }
}

/** As in TorchServe, an archive that the API fetched stays in the store while it is registered. */
async function readAndKeep<Found extends Identity>(
  path: string,
  opening: Opening,
  reader: SourceReader<Found>,
): Promise<Found> {
  const isBare = await reader.isBare?.(path)
  const place = isBare ? undefined : await choosePlace(basename(path), opening)
  const found = await reader.read(path, opening)
  if (place === undefined) return found
  await opening.options.beforeStoring?.(found, place.name)
  await keepInStore(path, place.store, place.name, opening)
  return found
}

/** Where a download of this name is to be kept, if anywhere. */
async function choosePlace(
  name: string,
  opening: Opening,
): Promise<{ store: string; name: string } | undefined> {
  const { storePlace: store, options } = opening
  const isKept =
    options.namedBy === 'api' && options.workflowFolder === undefined && !options.isMaterial
  if (store === undefined || !isKept) return undefined
  if (options.isReplacement && (await isInStore(store, name))) {
    return { store, name: `${randomBytes(4).toString('hex')}-${name}` }
  }
  // Another replica may have chosen its name.
  const chosen = basename(options.storedAs ?? name)
  await requireFreeName(store, chosen, opening.kind)
  return { store, name: chosen }
}
