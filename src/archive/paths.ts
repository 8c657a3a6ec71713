import { existsSync, type Stats, statSync } from 'node:fs'
import { stat } from 'node:fs/promises'
import { systemCodeOf } from '../core/errors.js'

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

export async function isFile(path: string): Promise<boolean> {
  return (await statIfPresent(path))?.isFile() ?? false
}

export async function isFolder(path: string): Promise<boolean> {
  return (await statIfPresent(path))?.isDirectory() ?? false
}

export function isFolderSync(path: string): boolean {
  return existsSync(path) && statSync(path).isDirectory()
}
