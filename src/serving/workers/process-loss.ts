import { WorkerLoss } from '../../base/core/errors.js'

const outOfMemory = /heap out of memory|bad_alloc|out of memory/i

/** Why a process ended that left no last words. `errorLines` are the last that it printed. */
export function explainExit(
  code: number | null,
  signal: NodeJS.Signals | null,
  errorLines: readonly string[],
): WorkerLoss {
  if (signal === 'SIGKILL') {
    const cause = 'It was killed (SIGKILL), as the system does when memory runs out.'
    return new WorkerLoss('memory', cause)
  }
  const complaint = errorLines.findLast((line) => outOfMemory.test(line))
  if (signal !== null && complaint !== undefined) {
    return new WorkerLoss('memory', 'It ran out of memory', complaint.trim())
  }
  // What it printed is in the log. It may hold another client's data, so it is not in the cause.
  const cause = signal === null ? `It exited with code ${code}.` : `It crashed (${signal}).`
  return new WorkerLoss('crash', cause)
}
