import { join, posix } from 'node:path'
import type { DownloadProgress } from '../../../base/core/progress.js'
import { placeIn } from '../../../base/formats/paths.js'
import { listDataFiles } from '../../archive/external-data.js'
import { confine } from '../../archive/paths.js'
import { showBytes, unpackLimits } from '../../archive/unpack-target.js'
import { download } from '../download.js'
import type { Opening } from '../opening.js'
import { TransferError, withRetries } from '../transfer-error.js'
import type { S3, S3Object } from './bucket.js'
import { withS3 } from './connect.js'

/** Downloads an object, an ONNX file with its data files, or all below a prefix. Returns the path. */
export function downloadFromS3(
  url: string,
  opening: Opening,
  isBare: ((path: string) => Promise<boolean>) | undefined,
): Promise<string> {
  const ask = <Result>(about: string, request: () => Promise<Result>): Promise<Result> =>
    withRetries(about, opening, () => request().catch(throwCause))
  return withS3(opening.options.signal, async (s3) => {
    const folder = await opening.makeFolder()
    const name = posix.basename(url)
    const parent = url.slice(0, url.lastIndexOf(name))
    const bytes = await ask(url, () => s3.sizeOf(url))
    const below = bytes === undefined ? await ask(url, () => s3.list(url, 'all')) : []
    const files = below
      .filter((it) => !it.name.endsWith('/'))
      .map((it) => ({ ...it, name: `${name}/${it.name}` }))
    if (bytes === undefined && files.length === 0) throw opening.notFound(`Nothing is at ${url}.`)
    const fetch = (objects: readonly S3Object[]): Promise<void> =>
      fetchAll(s3, parent, objects, folder, opening)
    await fetch(bytes === undefined ? files : [{ name, bytes }])
    const path = join(folder, name)
    const hasDataFiles = bytes !== undefined && (await isBare?.(path))
    for (const dataFile of hasDataFiles ? await listDataFiles(path) : []) {
      const size = await ask(url, () => s3.sizeOf(placeIn(parent, dataFile)))
      // Opening the model names a file that is missing.
      if (size !== undefined) await fetch([{ name: dataFile, bytes: size }])
    }
    return path
  }).catch((error: unknown) => {
    if (!(error instanceof TransferError)) throw error
    throw opening.downloadFailed(error.message, error.isPassing || error.facts.isUnreachable)
  })
}

/** Retries go by the fault itself, not by the message that was made of it. */
function throwCause(error: unknown): never {
  throw error instanceof Error && error.cause instanceof TransferError ? error.cause : error
}

async function fetchAll(
  s3: S3,
  parent: string,
  objects: readonly S3Object[],
  folder: string,
  opening: Opening,
): Promise<void> {
  const { settings } = opening
  const totalBytes = objects.reduce((sum, { bytes }) => sum + bytes, 0)
  if (totalBytes > unpackLimits.bytes)
    throw opening.downloadFailed(
      `It is over ${showBytes(unpackLimits.bytes)}, the limit. Name one model's own prefix.`,
    )
  const shownName = objects[0]?.name.split('/')[0] ?? ''
  const progress = { name: shownName, receivedBytes: 0, totalBytes, done: false }
  const place = { folder, setting: 'state_dir' }
  try {
    for (const { name } of objects) {
      if (confine(name) === undefined)
        throw opening.downloadFailed(`The key ${JSON.stringify(name)} leads outside its folder.`)
      const url = parent + name
      const get = ({ range }: Record<string, string>) => s3.get(url, range).catch(throwCause)
      const earlierBytes = progress.receivedBytes
      // A prefix is reported as one download.
      const report = ({ receivedBytes }: DownloadProgress): void => {
        progress.receivedBytes = earlierBytes + receivedBytes
        settings.onProgress(progress)
      }
      await download({ url, name, get }, join(folder, name), place, opening, report)
    }
  } catch (error) {
    settings.onProgress({ ...progress, done: true, hasFailed: true })
    throw error
  }
  settings.onProgress({ ...progress, done: true })
}
