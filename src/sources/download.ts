import { createHash } from 'node:crypto'
import { mkdir, open } from 'node:fs/promises'
import { dirname } from 'node:path'
import { pipeline } from 'node:stream/promises'
import { freeBytesIn, noRoom, orNoRoom, type Place } from '../archive/disk.js'
import { chunkBytes, showBytes, unpackLimits } from '../archive/unpack-target.js'
import type { DownloadProgress } from '../core/progress.js'
import {
  type GetOptions,
  type HttpClient,
  type HttpResponse,
  TransferError,
} from './http-client.js'

export interface DownloadOptions extends GetOptions {
  /** What progress reports call the file. */
  readonly name: string
  readonly place: Place
  readonly size?: number | undefined
  readonly sha256?: string | undefined
  onProgress(progress: DownloadProgress): void
}

/** Streams a URL to `path`, which the caller removes if this rejects. */
export async function download(
  client: HttpClient,
  url: URL,
  path: string,
  options: DownloadOptions,
): Promise<void> {
  const { name, place, sha256, onProgress } = options
  let progress: DownloadProgress | undefined

  async function save({ headers, body }: HttpResponse): Promise<void> {
    const length = headers['content-length']
    const totalBytes = options.size ?? (length === undefined ? undefined : Number(length))
    const hash = sha256 === undefined ? undefined : createHash('sha256')
    let receivedBytes = 0

    async function* checked(): AsyncIterable<Buffer> {
      for await (const chunk of body as AsyncIterable<Buffer>) {
        receivedBytes += chunk.length
        requireWithinLimit(name, receivedBytes)
        if (receivedBytes > (totalBytes ?? Infinity)) return
        hash?.update(chunk)
        progress = { name, receivedBytes, totalBytes, done: false }
        onProgress(progress)
        yield chunk
      }
    }

    await mkdir(dirname(path), { recursive: true })
    const file = await open(path, 'w')
    try {
      requireWithinLimit(name, totalBytes ?? 0)
      // Asked after the file is opened, which frees what an earlier try wrote.
      const freeBytes = await freeBytesIn(dirname(path))
      if ((totalBytes ?? 0) > freeBytes) {
        throw noRoom(name, place, `It has ${totalBytes} bytes, and ${freeBytes} are free.`)
      }
      await pipeline(checked(), file.createWriteStream({ highWaterMark: chunkBytes }))
    } finally {
      await file.close()
    }
    if (totalBytes !== undefined && receivedBytes !== totalBytes) {
      throw new TransferError(`${name} did not arrive with its ${totalBytes} bytes.`, true)
    }
    if (hash?.digest('hex') !== sha256) {
      throw new TransferError(`${name} arrived with the wrong SHA-256 checksum.`, true)
    }
  }

  try {
    await client.get(url, options, (response) =>
      save(response).catch((error: unknown) => {
        throw orNoRoom(error, name, place)
      }),
    )
  } catch (error) {
    if (progress) onProgress({ ...progress, done: true, hasFailed: true })
    throw error
  }
  if (progress) onProgress({ ...progress, done: true })
}

function requireWithinLimit(name: string, bytes: number): void {
  if (bytes <= unpackLimits.bytes) return
  throw new TransferError(
    `${name} is over ${showBytes(unpackLimits.bytes)}, the limit. Fetch it yourself, and serve the file.`,
    false,
  )
}
