// Streams one remote file to disk, with checks of its size and checksum, and resumes after a failure.
import { createHash, type Hash } from 'node:crypto'
import { createWriteStream } from 'node:fs'
import { mkdir } from 'node:fs/promises'
import type { IncomingHttpHeaders } from 'node:http'
import { dirname } from 'node:path'
import type { Readable } from 'node:stream'
import { pipeline } from 'node:stream/promises'
import type { DownloadProgress } from '../../base/core/progress.js'
import { chunkBytes, freeBytesIn, noRoom, orNoRoom, type Place } from '../../base/system/files.js'
import { showBytes, unpackLimits } from '../archive/unpack.js'
import { discard, type FileResponse, TransferError, withRetries } from './http.js'
import type { OpenContext } from './sources.js'

interface RemoteFile {
  /** For the log. */
  readonly url: string | URL
  /** What progress reports call the file. */
  readonly name: string
  readonly size?: number | undefined
  readonly sha256?: string | undefined
  /** Whether the URL names one version for good, as a commit on the hub does. */
  readonly isImmutable?: boolean
  /** One GET, with these headers. Rejects unless the status is 200 or 206. */
  get(headers: Record<string, string>): Promise<FileResponse>
}

/** What has been written, and what tells whether a later response goes on with the same file. */
interface PartialFile {
  receivedBytes: number
  readonly totalBytes: number | undefined
  readonly validator: string | undefined
  readonly hash: Hash | undefined
  canResume: boolean
}

/** Streams a file to `path`, which the caller removes if this rejects. A retry resumes. */
export async function download(
  file: RemoteFile,
  path: string,
  place: Place,
  context: OpenContext,
  onProgress: (progress: DownloadProgress) => void = context.settings.onProgress,
): Promise<void> {
  const { name } = file
  const throwAsNoRoom = (error: unknown): never => {
    throw orNoRoom(error, name, place)
  }
  await mkdir(dirname(path), { recursive: true }).catch(throwAsNoRoom)
  const freeBytes = await freeBytesIn(dirname(path))
  let part: PartialFile | undefined
  let progress: DownloadProgress | undefined

  function restart(message: string): TransferError {
    part = undefined
    return new TransferError(message, true)
  }

  function begin({ headers }: FileResponse): PartialFile {
    const length = headers['content-length']
    const totalBytes = file.size ?? (length === undefined ? undefined : Number(length))
    requireWithinLimit(name, totalBytes ?? 0)
    if ((totalBytes ?? 0) > freeBytes) {
      throw noRoom(name, place, `It has ${totalBytes} bytes, and ${freeBytes} are free.`)
    }
    const validator = file.isImmutable ? undefined : validatorOf(headers)
    const hash = file.sha256 === undefined ? undefined : createHash('sha256')
    const canResume = file.isImmutable ?? validator !== undefined
    return { receivedBytes: 0, totalBytes, validator, hash, canResume }
  }

  async function save(body: Readable, into: PartialFile): Promise<void> {
    let interruption: unknown
    // An interruption ends the file in good order, so that it holds every byte that has been counted.
    async function* counted(): AsyncIterable<Buffer> {
      try {
        for await (const chunk of body as AsyncIterable<Buffer>) {
          if (into.receivedBytes === 0 && hasOwnChecksums(chunk)) into.canResume = true
          into.receivedBytes += chunk.length
          const { receivedBytes, totalBytes } = into
          requireWithinLimit(name, receivedBytes)
          if (receivedBytes > (totalBytes ?? Infinity)) return
          into.hash?.update(chunk)
          progress = { name, receivedBytes, totalBytes, done: false }
          onProgress(progress)
          yield chunk
        }
      } catch (error) {
        interruption = error
      }
    }
    const flags = into.receivedBytes > 0 ? 'a' : 'w'
    const output = createWriteStream(path, { flags, highWaterMark: chunkBytes })
    await pipeline(counted(), output).catch(throwAsNoRoom)
    if (interruption !== undefined) throw interruption
  }

  async function attempt(): Promise<void> {
    const earlier = part && isUnfinished(part) ? part : undefined
    const response = await file
      .get(earlier ? rangeHeaders(earlier) : {})
      .catch((error: unknown) => {
        if (!(earlier && error instanceof TransferError && error.details.status === 416))
          throw error
        throw restart(`${name} changed during the download.`)
      })
    try {
      // A server that knows no ranges, or whose file has changed, sends all of it.
      const into = response.statusCode === 200 ? begin(response) : earlier
      if (into === undefined || (into === earlier && !continues(into, response.headers))) {
        throw restart(`${name} changed during the download.`)
      }
      part = into
      await save(response.body, into)
      if (into.receivedBytes !== (into.totalBytes ?? into.receivedBytes)) {
        throw new TransferError(`${name} did not arrive with its ${into.totalBytes} bytes.`, true)
      }
      if (into.hash?.digest('hex') !== file.sha256) {
        throw restart(`${name} arrived with the wrong SHA-256 checksum.`)
      }
    } finally {
      discard(response)
    }
  }

  try {
    await withRetries(file.url, context, attempt, () => part?.receivedBytes ?? 0)
  } catch (error) {
    if (progress) onProgress({ ...progress, done: true, hasFailed: true })
    throw error
  }
  if (progress) onProgress({ ...progress, done: true })
}

function isUnfinished({ canResume, receivedBytes, totalBytes }: PartialFile): boolean {
  return canResume && receivedBytes > 0 && receivedBytes < (totalBytes ?? Infinity)
}

function rangeHeaders({ receivedBytes, validator }: PartialFile): Record<string, string> {
  return { range: `bytes=${receivedBytes}-`, ...(validator && { 'if-range': validator }) }
}

/** A weak ETag does not promise the same bytes. */
function validatorOf({ etag, 'last-modified': modified }: IncomingHttpHeaders): string | undefined {
  return typeof etag === 'string' && !etag.startsWith('W/') ? etag : modified
}

/** Checked here too, since not every server honors `If-Range`. */
function continues(part: PartialFile, headers: IncomingHttpHeaders): boolean {
  const [, first, last, total] =
    /^bytes (\d+)-(\d+)\/(\d+)$/.exec(`${headers['content-range']}`) ?? []
  return (
    Number(first) === part.receivedBytes &&
    // With no known size, a range that stops early would pass for the file's end.
    Number(total) === (part.totalBytes ?? Number(last) + 1) &&
    (part.validator === undefined || part.validator === (validatorOf(headers) ?? part.validator))
  )
}

/** A zip or a gzip that was put together from two versions fails to unpack. */
function hasOwnChecksums(head: Buffer): boolean {
  return ['504b', '1f8b'].includes(head.toString('hex', 0, 2))
}

function requireWithinLimit(name: string, bytes: number): void {
  if (bytes <= unpackLimits.bytes) return
  throw new TransferError(
    `${name} is over ${showBytes(unpackLimits.bytes)}, the limit. Fetch it yourself, and serve the file.`,
    false,
  )
}
