import type { Clock } from '../../base/core/clock.js'
import {
  type ErrorCode,
  type Failure,
  type LossKind,
  messageOf,
  WorkerLoss,
} from '../../base/core/errors.js'

/** Resolves with a loss if `task` fails, or goes for `timeoutMs` without calling `heard`. */
export function watched<Result>(
  clock: Clock,
  timeoutMs: number,
  task: (heard: () => void) => Promise<Result>,
): Promise<Result | WorkerLoss> {
  return new Promise((resolve) => {
    let heardAt = clock.now()
    const watch = (): void => {
      const remainingMs = heardAt + timeoutMs - clock.now()
      if (remainingMs > 0) {
        stopWatching = clock.after(remainingMs, watch)
        return
      }
      const cause = `It gave no answer within responseTimeout (${timeoutMs / 1000} s).`
      resolve(new WorkerLoss('hang', cause))
    }
    let stopWatching = clock.after(timeoutMs, watch)
    const end = (result: Result | WorkerLoss): void => {
      stopWatching()
      resolve(result)
    }
    task(() => {
      heardAt = clock.now()
    }).then(end, (error: unknown) =>
      end(
        error instanceof WorkerLoss
          ? error
          : new WorkerLoss('crash', 'It failed', messageOf(error)),
      ),
    )
  })
}

const codes: Readonly<Record<LossKind, ErrorCode>> = {
  crash: 'WORKER_DIED',
  hang: 'WORKER_HUNG',
  memory: 'OUT_OF_MEMORY',
}

/** For a request that its batch left without an answer. */
export function unanswered(loss: WorkerLoss | undefined): Failure {
  const detail = loss?.summary ?? 'The worker gave no answer to this request.'
  return { code: codes[loss?.kind ?? 'crash'], message: 'Worker died.', detail }
}
