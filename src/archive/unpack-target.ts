import { createWriteStream } from 'node:fs'
import { mkdir, statfs } from 'node:fs/promises'
import { dirname, join } from 'node:path'
import { pipeline } from 'node:stream/promises'
import { isFinderLitter } from './file-list.js'
import { confine } from './paths.js'

export interface UnpackLimits {
  readonly entries: number
  readonly bytes: number
}

export const unpackLimits: UnpackLimits = { entries: 200_000, bytes: 512 * 2 ** 30 }

/** Large enough to keep the disk busy, small enough to checksum without holding the event loop. */
export const chunkBytes = 1024 * 1024

export const truncatedArchive = 'The archive is truncated. Copy or download it again.'

export function damagedArchive(cause: string): Error {
  return new Error(`The archive is damaged (${cause}). Copy, download or make it again.`)
}

export interface EntryHeader {
  readonly name: string
  readonly kind: 'file' | 'folder' | 'link or device'
  readonly size: number
  readonly mode: number
}

/** The folder that an archive unpacks into. It applies the rules that all formats share. */
export class UnpackTarget {
  #entries = 0
  #bytes = 0

  private constructor(
    private readonly folder: string,
    private readonly limits: UnpackLimits,
    private readonly freeBytes: number,
    readonly signal: AbortSignal | undefined,
  ) {}

  static async at(
    folder: string,
    limits: UnpackLimits,
    signal: AbortSignal | undefined,
  ): Promise<UnpackTarget> {
    const disk = await statfs(folder).catch(() => undefined)
    // Some network file systems report no size at all.
    const freeBytes = disk?.blocks ? disk.bavail * disk.bsize : Infinity
    return new UnpackTarget(folder, limits, freeBytes, signal)
  }

  /** Checks and counts an entry. Returns its path on disk, or undefined if it is to be skipped. */
  admit({ name, kind, size }: EntryHeader): string | undefined {
    this.signal?.throwIfAborted()
    const quoted = JSON.stringify(name)
    const clean = confine(name)
    if (clean === undefined) {
      throw new Error(`The entry ${quoted} leads outside the archive. Use relative paths in it.`)
    }
    if (kind === 'link or device') {
      throw new Error(`The entry ${quoted} is a link or a device. Archive the file itself instead.`)
    }
    this.#entries += 1
    this.#bytes += size
    if (this.#entries > this.limits.entries) {
      throw new Error(`The archive has more than ${this.limits.entries} entries, the limit.`)
    }
    if (this.#bytes > this.limits.bytes) {
      throw new Error(`The archive unpacks to more than ${this.limits.bytes} bytes, the limit.`)
    }
    if (this.#bytes > this.freeBytes) {
      throw new Error(
        `The archive unpacks to more than the ${this.freeBytes} bytes that are free on the disk. ` +
          'Make room, or set state_dir to a folder on a larger disk.',
      )
    }
    const isSkipped = clean === '' || clean.split('/').some(isFinderLitter)
    return isSkipped ? undefined : join(this.folder, clean)
  }

  async write(
    path: string,
    { kind, mode }: EntryHeader,
    content: AsyncIterable<Buffer>,
  ): Promise<void> {
    await mkdir(kind === 'folder' ? path : dirname(path), { recursive: true })
    if (kind === 'folder') return
    const options = { mode: mode & 0o100 ? 0o755 : 0o644, highWaterMark: chunkBytes }
    const file = createWriteStream(path, options)
    // A failed pipeline settles before the file has opened, which would race with the clean-up.
    const closed = new Promise<void>((resolve) => file.once('close', resolve))
    await pipeline(content, file, { signal: this.signal }).finally(() => {
      file.destroy()
      return closed
    })
  }
}
