import { createHash } from 'node:crypto'
import { mkdir, open } from 'node:fs/promises'
import { dirname } from 'node:path'
import { pipeline } from 'node:stream/promises'
import { chunkBytes, unpackLimits } from '../archive/unpack-target.js'
import {
  type GetOptions,
  type HttpClient,
  type HttpResponse,
  TransferError,
} from './http-client.js'
import type { DownloadProgress } from './progress.js'

export interface DownloadOptions extends GetOptions {
  /** What progress reports call the file. */
  readonly name: string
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
  const { name, sha256, onProgress } = options
  let progress: DownloadProgress | undefined

  async function save({ headers, body }: HttpResponse): Promise<void> {
    const length = headers['content-length']
    const totalBytes = options.size ?? (length === undefined ? undefined : Number(length))
    const hash = sha256 === undefined ? undefined : createHash('sha256')
    let receivedBytes = 0

    async function* checked(): AsyncIterable<Buffer> {
      for await (const chunk of body as AsyncIterable<Buffer>) {
        receivedBytes += chunk.length
        if (Math.max(receivedBytes, totalBytes ?? 0) > unpackLimits.bytes) {
          throw new TransferError(`${name} is over ${unpackLimits.bytes} bytes, the limit.`, false)
        }
        if (receivedBytes > (totalBytes ?? Infinity)) return
        hash?.update(chunk)
        progress = { name, receivedBytes, totalBytes, done: false }
        onProgress(progress)
        yield chunk
      }
    }

    await mkdir(dirname(path), { recursive: true })
    const file = await open(path, 'w')
    await pipeline(checked(), file.createWriteStream({ highWaterMark: chunkBytes }))
    if (totalBytes !== undefined && receivedBytes !== totalBytes) {
      throw new TransferError(`${name} did not arrive with its ${totalBytes} bytes.`, true)
    }
    if (hash?.digest('hex') !== sha256) {
      throw new TransferError(`${name} arrived with the wrong SHA-256 checksum.`, true)
    }
  }

  try {
    await client.get(url, options, save)
  } finally {
    if (progress) onProgress({ ...progress, done: true })
  }
}
