import { statfs } from 'node:fs/promises'
import { ServeError, systemCodeOf } from '../../base/core/errors.js'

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
