// What can be told of a path, a URL or a file name from its text alone.
import { isAbsolute, join, relative, resolve, sep } from 'node:path'

/** Whether `path` lies below `folder`. A folder is not inside itself. */
export function isInside(folder: string, path: string): boolean {
  const route = relative(folder, path)
  return route !== '' && route.split(sep)[0] !== '..' && !isAbsolute(route)
}

export function isS3Url(place: string): boolean {
  return /^s3:\/\//i.test(place)
}

/** An entry of a folder, or of a prefix in S3. */
export function placeIn(folder: string, name: string): string {
  return isS3Url(folder) ? `${folder.replace(/\/+$/, '')}/${name}` : join(folder, name)
}

export function absolutePlace(place: string): string {
  return isS3Url(place) ? place : resolve(place)
}

/** Where a server writes the keys that it makes. Further servers in the folder count on from 2. */
export function keyFileName(number = 1): string {
  return number === 1 ? 'key_file.json' : `key_file.${number}.json`
}

/** Also true of a draft or a backup, such as `key_file.json.bak`. */
export function isKeyFileName(name: string): boolean {
  return /^key_file(\.\d+)?\.json\b/i.test(name)
}

/**
 * A name from an archive, a model or a server as a clean relative path with forward slashes: empty
 * for the folder itself, and undefined if it could lead outside the folder on any platform.
 */
export function confine(name: string): string | undefined {
  if (/^([/\\]|[a-z]:[/\\])/i.test(name) || name.includes('\0')) return undefined
  const parts = name.split(/[/\\]/).filter((part) => part !== '' && part !== '.')
  return parts.includes('..') ? undefined : parts.join('/')
}

/** What macOS adds to the archives and drives that it writes. */
export function isMacMetadata(name: string): boolean {
  return name === '__MACOSX' || name === '.DS_Store' || name.startsWith('._')
}

/** A name that belongs to a tool or to the file system, not to a model. */
export function isHiddenOrCache(name: string): boolean {
  return /^(\.|(__MACOSX|__pycache__|lost\+found|Thumbs\.db|desktop\.ini)$)/i.test(name)
}

export function isHttpUrl(text: string): boolean {
  return /^https?:\/\//i.test(text) && URL.canParse(text)
}
