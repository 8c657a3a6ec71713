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
