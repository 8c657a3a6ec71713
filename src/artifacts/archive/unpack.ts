// Unpacks a zip or a tar, within limits, and never outside its folder.
import { createWriteStream } from 'node:fs'
import { constants, copyFile, mkdir, stat } from 'node:fs/promises'
import { basename, dirname, join, posix } from 'node:path'
import { pipeline } from 'node:stream/promises'
import { messageOf, ServeError, systemCodeOf } from '../../base/core/errors.js'
import { confine, isMacMetadata } from '../../base/formats/paths.js'
import { explainWrongFile } from '../../base/formats/text-file.js'
import {
  chunkBytes,
  freeBytesIn,
  noRoom,
  orNoRoom,
  readHead,
  statIfPresent,
} from '../../base/system/files.js'

export const unpackLimits = { entries: 200_000, bytes: 512 * 2 ** 30 }

/** Trained weights shrink by less than half. Small archives may hold anything, such as zeros. */
const expansion = { ratio: 100, aboveBytes: 4 * 2 ** 30 }

const maxNameLength = 1024

/** Linux's limit. */
const maxLinkSteps = 40

const contentKinds = {
  model: { code: 'INVALID_MODEL', command: 'ortserve archive' },
  workflow: { code: 'INVALID_WORKFLOW', command: 'ortserve archive-workflow' },
} as const

const truncated = 'The archive is truncated. Copy or download it again.'
const damaged = (cause: string) =>
  `The archive is damaged (${cause}). Copy, download or make it again.`

interface UnpackOptions {
  /** What the archive should hold, which decides how an error is reported. */
  readonly holds?: keyof typeof contentKinds
  readonly limits?: typeof unpackLimits
  /** For an archive that came out of another: the size of that one. */
  readonly outerBytes?: number | undefined
  readonly signal?: AbortSignal | undefined
}

/** Goes by the content, since archives are often misnamed. */
export async function isArchive(path: string): Promise<boolean> {
  return formatOf(await readHead(path)) !== undefined
}

/** Unpacks a zip or a tar into an empty folder, which the caller removes if this rejects. */
export async function unpack(
  path: string,
  folder: string,
  { holds = 'model', limits = unpackLimits, outerBytes, signal }: UnpackOptions = {},
): Promise<void> {
  const { code, command } = contentKinds[holds]
  const name = basename(path)
  try {
    const head = await readHead(path)
    const format = formatOf(head)
    if (format === undefined) {
      throw new Error(
        explainWrongFile(head) ??
          `It is neither a zip nor a tar.gz file. Make it with \`${command}\`.`,
      )
    }
    const { size } = await stat(path)
    const [packedBytes, freeBytes] = [outerBytes ?? size, await freeBytesIn(folder)]
    const target = new UnpackTarget(folder, { name, limits, packedBytes, freeBytes, signal })
    if (format === 'zip') await (await import('./zip.js')).unpackZip(path, size, target)
    else await (await import('./tar.js')).unpackTar(path, format === 'tar.gz', target)
    await target.finish()
  } catch (error) {
    const cause = orNoRoom(error, name, { folder, setting: 'state_dir' })
    if (cause instanceof ServeError) throw cause
    const libraryCode = systemCodeOf(error) ?? ''
    const detail = /^(Z|TAR)_/.test(libraryCode) ? damaged(messageOf(error)) : messageOf(error)
    throw new ServeError(
      code,
      `Cannot unpack ${name}`,
      libraryCode === 'Z_BUF_ERROR' ? truncated : detail,
    )
  }
}

function formatOf(head: Buffer) {
  if (['PK\x03\x04', 'PK\x05\x06'].includes(head.toString('latin1', 0, 4))) return 'zip'
  if (head[0] === 0x1f && head[1] === 0x8b) return 'tar.gz'
  return ['ustar\0', 'ustar '].includes(head.toString('latin1', 257, 263)) ? 'tar' : undefined
}

export function showBytes(bytes: number): string {
  return bytes > 0 && bytes % 2 ** 30 === 0 ? `${bytes / 2 ** 30} GiB` : `${bytes} bytes`
}

export interface EntryHeader {
  readonly name: string
  readonly kind: 'file' | 'folder' | 'link' | 'device'
  readonly size: number
  readonly mode: number
}

/** The folder that an archive unpacks into. It applies the rules that all formats share. */
export class UnpackTarget {
  #entries = 0
  #bytes = 0
  /** Whether each path so far is a file or a folder, with the folders that are only implied. */
  readonly #kinds = new Map<string, EntryHeader['kind']>()

  /** Where each symbolic link leads. Its target may come later in the archive. */
  readonly #links = new Map<string, string>()

  constructor(
    private readonly folder: string,
    readonly rules: {
      /** The archive's file name. */
      readonly name: string
      readonly limits: typeof unpackLimits
      /** The size of the archive, or of the one that it came in. */
      readonly packedBytes: number
      readonly freeBytes: number
      readonly signal: AbortSignal | undefined
    },
  ) {}

  /** Checks and counts an entry. Returns its path on disk, or undefined if it is to be skipped. */
  admit({ name, kind, size }: EntryHeader): string | undefined {
    this.rules.signal?.throwIfAborted()
    if (name.length > maxNameLength) {
      throw new Error(
        `The entry ${JSON.stringify(name.slice(0, 80))}... has a name of more than ` +
          `${maxNameLength} characters, the limit. Shorten it.`,
      )
    }
    const quoted = JSON.stringify(name)
    const clean = confine(name)
    if (clean === undefined) {
      throw new Error(`The entry ${quoted} leads outside the archive. Use relative paths in it.`)
    }
    if (kind === 'device')
      throw new Error(`The entry ${quoted} is a device or a pipe. Leave it out.`)
    if (!Number.isSafeInteger(size) || size < 0) throw this.damaged(`${quoted} has no valid size`)
    const isSkipped = clean === '' || clean.split('/').some(isMacMetadata)
    this.#entries += 1
    if (!isSkipped) this.#claim(clean, kind === 'folder' ? 'folder' : 'file')
    // Of two entries with one name, the later holds.
    this.#links.delete(clean)
    this.requireFewEntries(Math.max(this.#entries, this.#kinds.size))
    this.#countBytes(size)
    return isSkipped ? undefined : join(this.folder, clean)
  }

  /** `target` is the name of an earlier entry. */
  async addHardLink(name: string, target: string): Promise<void> {
    const path = confine(name) ?? ''
    const from = requireInside(name, target)
    // tar writes a file that it is given twice as a link to itself.
    if (from !== path) await this.#copy(path, from)
  }

  /** `target` is relative to the link's folder. */
  addSymbolicLink(name: string, target: string): void {
    const path = confine(name) ?? ''
    const isAbsolute = /^([/\\]|[a-z]:)/i.test(target)
    const joined = isAbsolute ? `/${target}` : posix.join(posix.dirname(path), target)
    this.#links.set(path, requireInside(name, joined))
  }

  /** After the last entry. */
  async finish(): Promise<void> {
    for (const [path, target] of this.#links) await this.#copy(path, target)
  }

  /** A link becomes a copy, so that nothing is ever written or read through one. */
  async #copy(path: string, target: string): Promise<void> {
    this.rules.signal?.throwIfAborted()
    let from = target
    for (let step = 0; step < maxLinkSteps; step++) from = this.#links.get(from) ?? from
    const [source, destination] = [join(this.folder, from), join(this.folder, path)]
    const stats = this.#links.has(from) ? undefined : await statIfPresent(source)
    if (!stats?.isFile()) {
      throw new Error(
        `The entry ${JSON.stringify(path)} is a link to ${JSON.stringify(target)}, which is no ` +
          'file in the archive. Archive what it stands for instead.',
      )
    }
    this.#countBytes(stats.size)
    await mkdir(dirname(destination), { recursive: true })
    await copyFile(source, destination, constants.COPYFILE_FICLONE)
  }

  damaged(cause: string): Error {
    return new Error(damaged(cause))
  }

  truncated(): Error {
    return new Error(truncated)
  }

  requireFewEntries(count: number): void {
    const { entries } = this.rules.limits
    if (count <= entries) return
    throw new Error(
      `The archive has more than ${entries} entries, the limit. Leave out the files that are not ` +
        'needed, or unpack it and serve the folder.',
    )
  }

  #countBytes(size: number): void {
    this.#bytes += size
    const { limits, packedBytes, freeBytes } = this.rules
    const fix = 'If it is sound, unpack it and serve the folder.'
    if (this.#bytes > limits.bytes) {
      throw new Error(
        `The archive unpacks to more than ${showBytes(limits.bytes)}, the limit. ${fix}`,
      )
    }
    if (this.#bytes > Math.max(expansion.aboveBytes, packedBytes * expansion.ratio)) {
      throw new Error(
        `The archive unpacks to more than ${showBytes(expansion.aboveBytes)} and to more than ` +
          `${expansion.ratio} times its size, the limit. ${fix}`,
      )
    }
    if (this.#bytes > freeBytes) {
      const cause = `It unpacks to more than the ${freeBytes} bytes that are free.`
      throw noRoom(this.rules.name, { folder: this.folder, setting: 'state_dir' }, cause)
    }
  }

  #claim(path: string, kind: EntryHeader['kind']): void {
    const earlier = this.#kinds.get(path)
    if (earlier === kind) return
    if (earlier !== undefined) {
      throw new Error(`${JSON.stringify(path)} is both a file and a folder in it. Rename one.`)
    }
    this.#kinds.set(path, kind)
    if (path.includes('/')) this.#claim(posix.dirname(path), 'folder')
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
    await pipeline(content, file, { signal: this.rules.signal }).finally(() => {
      file.destroy()
      return closed
    })
  }
}

function requireInside(link: string, target: string): string {
  const clean = confine(target)
  if (clean !== undefined) return clean
  throw new Error(
    `The entry ${JSON.stringify(link)} is a link that leads outside the archive. Archive the file itself instead.`,
  )
}
