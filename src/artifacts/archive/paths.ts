import { existsSync, type Stats, statSync } from 'node:fs'
import { lstat, readdir, readlink, stat } from 'node:fs/promises'
import { basename, dirname, isAbsolute, join, resolve, sep } from 'node:path'
import { systemCodeOf } from '../../base/core/errors.js'
import { didYouMean } from '../../base/formats/suggest.js'

/**
 * A name from an archive, a model or a server as a clean relative path with forward slashes: empty
 * for the folder itself, and undefined if it could lead outside the folder on any platform.
 */
export function confine(name: string): string | undefined {
  if (/^([/\\]|[a-z]:[/\\])/i.test(name) || name.includes('\0')) return undefined
  const parts = name.split(/[/\\]/).filter((part) => part !== '' && part !== '.')
  return parts.includes('..') ? undefined : parts.join('/')
}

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
