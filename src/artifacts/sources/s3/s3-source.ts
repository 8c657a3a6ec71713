// Downloads from S3, and signs a download that names S3 by its https:// URL.

import { join, posix } from 'node:path'
import aws4 from 'aws4'
import { ServeError } from '../../../base/core/errors.js'
import type { DownloadProgress } from '../../../base/core/progress.js'
import { confine, placeIn } from '../../../base/formats/paths.js'
import { showBytes, unpackLimits } from '../../archive/unpack.js'
import { listDataFiles } from '../../onnx/model-files.js'
import { download } from '../download.js'
import { TransferError, withRetries } from '../http.js'
import type { Fetched, OpenContext } from '../sources.js'
import { withS3 } from './connect.js'
import type { S3, S3Object } from './s3-client.js'

/** Downloads an object, an ONNX file with its data files, or all below a prefix. It can be fetched again, so it is not stored. */
export function fetchFromS3(url: string, context: OpenContext): Promise<Fetched> {
  const retried = <Result>(about: string, request: () => Promise<Result>): Promise<Result> =>
    withRetries(about, context, () => request().catch(throwCause))
  return withS3(context.options.signal, async (s3) => {
    const folder = await context.makeFolder()
    const name = posix.basename(url)
    const parent = url.slice(0, url.lastIndexOf(name))
    const bytes = await retried(url, () => s3.sizeOf(url))
    const below = bytes === undefined ? await retried(url, () => s3.list(url, 'all')) : []
    const files = below
      .filter((it) => !it.name.endsWith('/'))
      .map((it) => ({ ...it, name: `${name}/${it.name}` }))
    if (bytes === undefined && files.length === 0) throw context.notFound(`Nothing is at ${url}.`)
    const fetch = (objects: readonly S3Object[]): Promise<void> =>
      fetchAll(s3, parent, objects, folder, context)
    await fetch(bytes === undefined ? files : [{ name, bytes }])
    const path = join(folder, name)
    const hasDataFiles = bytes !== undefined && (await context.kind.isBare?.(path))
    for (const dataFile of hasDataFiles ? await listDataFiles(path) : []) {
      const size = await retried(url, () => s3.sizeOf(placeIn(parent, dataFile)))
      // Opening the model names a file that is missing.
      if (size !== undefined) await fetch([{ name: dataFile, bytes: size }])
    }
    return { path, isDownload: true }
  }).catch((error: unknown) => {
    if (!(error instanceof TransferError)) throw error
    throw context.downloadFailed(error.message, error.isTransient || error.details.isUnreachable)
  })
}

/** Retries go by the cause, not by the message that was made of it. */
function throwCause(error: unknown): never {
  throw error instanceof Error && error.cause instanceof TransferError ? error.cause : error
}

async function fetchAll(
  s3: S3,
  parent: string,
  objects: readonly S3Object[],
  folder: string,
  context: OpenContext,
): Promise<void> {
  const { settings } = context
  const totalBytes = objects.reduce((sum, { bytes }) => sum + bytes, 0)
  if (totalBytes > unpackLimits.bytes)
    throw context.downloadFailed(
      `It is over ${showBytes(unpackLimits.bytes)}, the limit. Name one model's own prefix.`,
    )
  const shownName = objects[0]?.name.split('/')[0] ?? ''
  const progress = { name: shownName, receivedBytes: 0, totalBytes, done: false }
  const place = { folder, setting: 'state_dir' }
  try {
    for (const { name } of objects) {
      if (confine(name) === undefined)
        throw context.downloadFailed(`The key ${JSON.stringify(name)} leads outside its folder.`)
      const url = parent + name
      const get = ({ range }: Record<string, string>) => s3.get(url, range).catch(throwCause)
      const earlierBytes = progress.receivedBytes
      // A prefix is reported as one download.
      const report = ({ receivedBytes }: DownloadProgress): void => {
        progress.receivedBytes = earlierBytes + receivedBytes
        settings.onProgress(progress)
      }
      await download({ url, name, get }, join(folder, name), place, context, report)
    }
  } catch (error) {
    settings.onProgress({ ...progress, done: true, hasFailed: true })
    throw error
  }
  settings.onProgress({ ...progress, done: true })
}

/** S3's own names. Other hosts below amazonaws.com, such as EC2's, belong to whoever rents them. */
const s3Host =
  /(?:^|\.)s3(?:-accesspoint|-accelerate|-external-1)?(?:-fips)?(?:\.dualstack)?(?:[.-]([a-z]{2,4}(?:-[a-z]+)+-\d+))?(?:\.vpce)?\.amazonaws\.com(?:\.cn)?$/

/**
 * Gives the headers that sign a GET with the server's own credentials. They are for S3 and for the
 * operator's endpoint: `first` must be one of them, and a redirect to any other host gets none.
 */
export function s3Signer(first: URL): Promise<(url: URL) => Record<string, string>> {
  return withS3(undefined, async (s3) => {
    const { endpoint, region } = s3.settings
    const isTrusted = (url: URL): boolean =>
      url.origin === endpoint?.origin || (url.protocol === 'https:' && s3Host.test(url.host))
    if (!isTrusted(first)) {
      throw new ServeError(
        'DOWNLOAD_FAILED',
        `s3_sse_kms does not sign a download from ${first.origin}`,
        "The server's AWS credentials go only to S3, over https, and to its AWS_ENDPOINT_URL. Leave s3_sse_kms out, or set that variable.",
      )
    }
    const credentials = await s3.credentials(first.origin)
    return (url) => {
      if (!isTrusted(url)) return {}
      const { host, pathname, search } = url
      const request = { host, path: pathname + search, region: s3Host.exec(host)?.[1] ?? region }
      const signed = aws4.sign({ ...request, service: 's3' }, credentials)
      const { Host: _, ...headers } = signed.headers ?? {}
      return headers as Record<string, string>
    }
  })
}
