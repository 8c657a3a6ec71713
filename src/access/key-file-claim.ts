import { join } from 'node:path'
import type { Logger } from '../core/logger.js'
import { isRecord } from '../core/records.js'
import { keyFileName } from '../formats/key-file-names.js'
import { StateLock } from '../state/lock.js'
import { readKeyFile } from './key-file.js'

export interface KeyFileClaim {
  readonly path: string
  release(): Promise<void>
}

/** The first key file in `folder` that is neither a running server's nor the operator's own. */
export async function claimKeyFile(folder: string, logger: Logger): Promise<KeyFileClaim> {
  for (let number = 1; ; number++) {
    const path = join(folder, keyFileName(number))
    if (await holdsSuppliedKeys(path)) continue
    // Not in state_dir: two servers in one folder each have their own.
    const lock = new StateLock(join(folder, '.ortserve', 'keys', String(number)), logger)
    const isFree = await lock.take().then(
      () => true,
      () => false,
    )
    if (isFree) return { path, release: () => lock.release() }
  }
}

/** A file that a server wrote always has an `API` key. */
async function holdsSuppliedKeys(path: string): Promise<boolean> {
  const file: unknown = await readKeyFile(path)
    .then(JSON.parse)
    .catch(() => undefined)
  return isRecord(file) && !('API' in file) && ('inference' in file || 'management' in file)
}
