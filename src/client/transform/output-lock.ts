import { mkdir } from 'node:fs/promises'
import { ServeError } from '../../core/errors.js'
import { StateLock } from '../../state/lock.js'
import { cannotWrite } from './output-folder.js'
import type { OutputPaths } from './output-paths.js'

/** Two runs in one folder would write each other's lines twice. A run that dies frees the lock. */
export async function lockOutput(
  paths: OutputPaths,
  tell: (notice: string) => void,
): Promise<StateLock> {
  await mkdir(paths.state, { recursive: true }).catch((error: unknown) => {
    throw cannotWrite(paths, error)
  })
  const quiet = (): void => {}
  const lock = new StateLock(paths.state, { debug: quiet, info: quiet, warn: quiet, error: quiet })
  const isLocked = await lock.take().catch(() => {
    const detail = 'Wait for it, or name another --output.'
    throw new ServeError('CONFLICT', `Another transform is writing to ${paths.folder}`, detail)
  })
  if (!isLocked) tell(`Cannot lock ${paths.folder}, so take care that no other run writes there.`)
  return lock
}
