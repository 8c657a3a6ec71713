import { isAbsolute, relative, sep } from 'node:path'

/** Whether `path` lies below `folder`. A folder is not inside itself. */
export function isInside(folder: string, path: string): boolean {
  const route = relative(folder, path)
  return route !== '' && route.split(sep)[0] !== '..' && !isAbsolute(route)
}
