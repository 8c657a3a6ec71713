// Questions about the file system: what is at a path, where its links lead, and whether there is room.
import { createHash } from 'node:crypto'
import { createReadStream, existsSync, type Stats, statSync } from 'node:fs'
import { lstat, open, readdir, readlink, stat, statfs } from 'node:fs/promises'
import { basename, dirname, isAbsolute, join, resolve, sep } from 'node:path'
import { ServeError, systemCodeOf } from '../core/errors.js'
import { didYouMean } from '../formats/messages.js'
import { explainPlaceholder } from '../formats/text-file.js'

/** Large enough to keep the disk busy, small enough to checksum without holding the event loop. */
export const chunkBytes = 1024 * 1024

const absenceCodes = ['ENOENT', 'ENOTDIR', 'ENAMETOOLONG', 'ELOOP', 'ERR_INVALID_ARG_VALUE']

/** Follows links. Undefined if nothing is there; a path that may not be read still rejects. */
export async function statIfPresent(path: string): Promise<Stats | undefined> {
  try {
    return await stat(path)
  } catch (error) {
    if (absenceCodes.includes(systemCodeOf(error) ?? '')) return undefined
    throw error
  }
}

/**
 * As `realpath`, but it stays below `/proc/PID/root`, where KServe's `oci://` storage puts a model.
 * That link reads as `/`, though it leads into the files of another container.
 */
export async function resolveLinks(path: string): Promise<string> {
  async function follow(at: string): Promise<string> {
    if (dirname(at) === at) return resolve(at)
    const folder = await follow(dirname(at))
    const entry = join(folder, basename(at))
    if (/^\/proc\/\d+\/root$/.test(entry) || !(await lstat(entry)).isSymbolicLink()) return entry
    const target = await readlink(entry)
    // Not joined, since a `..` after a link in it must not be tidied away.
    return follow(isAbsolute(target) ? target : folder + sep + target)
  }
  // This rejects a loop.
  await stat(path)
  return follow(path)
}

export async function isFile(path: string): Promise<boolean> {
  return (await statIfPresent(path))?.isFile() ?? false
}

export async function isFolder(path: string): Promise<boolean> {
  return (await statIfPresent(path))?.isDirectory() ?? false
}

export function isFolderSync(path: string): boolean {
  return existsSync(path) && statSync(path).isDirectory()
}

/** The file that a manifest names. Finder writes "é" as two characters, and editors as one. */
export async function findNamed(folder: string, name: string): Promise<string | undefined> {
  for (const spelling of new Set([name, name.normalize('NFC'), name.normalize('NFD')])) {
    if (await isFile(join(folder, spelling))) return join(folder, spelling)
  }
  return undefined
}

/** Sentences to append to a message about a missing file, or nothing. */
export async function hintAtMissing(folder: string, name: string): Promise<string> {
  if (/\P{ASCII}/u.test(name)) {
    return (
      ' Some zip tools, such as Windows Explorer, garble names that are not ASCII: rename the ' +
      'file, or pack it with ortserve.'
    )
  }
  return didYouMean(basename(name), await readdir(join(folder, dirname(name))).catch(() => []))
}

/** Enough to tell a file's format by. */
export async function readHead(path: string): Promise<Buffer> {
  const file = await open(path)
  try {
    const { buffer, bytesRead } = await file.read(Buffer.alloc(512), 0, 512, 0)
    return buffer.subarray(0, bytesRead)
  } finally {
    await file.close()
  }
}

/** Why a file should not be read into memory, if there is a reason. `tooLarge` is the one for its size. */
export async function explainUnreadable(
  path: string,
  maxBytes: number,
  tooLarge: string,
): Promise<string | undefined> {
  return (await stat(path)).size > maxBytes ? tooLarge : explainPlaceholder(await readHead(path))
}

export async function sha256Of(path: string, signal: AbortSignal | undefined): Promise<string> {
  const hash = createHash('sha256')
  for await (const chunk of createReadStream(path, { signal })) hash.update(chunk)
  return hash.digest('hex')
}

/** A folder that the server writes to, and the setting that moves it. */
export interface Place {
  readonly folder: string
  readonly setting: string
}

const causes = new Map([
  ['ENOSPC', 'The disk is full.'],
  ['EDQUOT', 'The disk quota is used up.'],
  ['EFBIG', 'A file is larger than the disk or `ulimit -f` allows.'],
])

export async function freeBytesIn(folder: string): Promise<number> {
  const disk = await statfs(folder).catch(() => undefined)
  // Some network file systems report no size at all.
  return disk?.blocks ? disk.bavail * disk.bsize : Infinity
}

/** `what` is a file's name. */
export function noRoom(what: string, { folder, setting }: Place, cause: string): ServeError {
  return new ServeError(
    'INTERNAL',
    `There is no room for ${what} in ${folder}`,
    `${cause} Make room, or set ${setting} to a folder on a larger disk.`,
  )
}

/** A write's error as `noRoom` if that is its cause, and otherwise as it is. */
export function orNoRoom(error: unknown, what: string, place: Place): unknown {
  const cause = causes.get(systemCodeOf(error) ?? '')
  return cause === undefined ? error : noRoom(what, place, cause)
}
