import type { Cancel, Clock } from '../../base/core/clock.js'
import { explain } from '../../base/core/errors.js'

/**
 * Calls `read` again and again, `intervalMs` after it last ended. An error that lasts is reported once.
 * Unlike a watcher, this also sees Kubernetes swap a mounted Secret, through a link to a folder.
 */
export function keepRereading(
  clock: Clock,
  intervalMs: number,
  read: () => Promise<void>,
  onError: (cause: string) => void,
): Cancel {
  let lastCause: string | undefined
  let isStopped = false
  const reread = async (): Promise<void> => {
    const cause = await read().then(() => undefined, explain)
    if (cause !== undefined && cause !== lastCause) onError(cause)
    lastCause = cause
    if (!isStopped) cancel = clock.after(intervalMs, reread)
  }
  let cancel = clock.after(intervalMs, reread)
  return () => {
    isStopped = true
    cancel()
  }
}
