import type { Fault } from '../faults.js'

const firstWaitMs = 100
const longestWaitMs = 30_000
const longestRetryAfterMs = 600_000

/** A model's error seldom passes, and a file may hold thousands of bad records. */
const afterModelError = { retries: 3, firstWaitMs: 20 }

/** A server that has never answered is more likely a typo than a restart. */
const retriesBeforeContact = 5

export interface RetryState {
  /** The retries that this request has had, and may have. */
  readonly used: number
  readonly allowed: number
  readonly hasServerAnswered: boolean
}

/** How long to wait before the next try, or undefined to give up. `jitter` is from 0 to 1. */
export function retryWaitMs(fault: Fault, state: RetryState, jitter: number): number | undefined {
  const { used, allowed, hasServerAnswered } = state
  const backOff = (mostRetries: number, startMs: number): number | undefined => {
    if (used >= Math.min(allowed, mostRetries)) return undefined
    const ownMs = Math.min(startMs * 2 ** used, longestWaitMs)
    const askedMs = Math.min(fault.retryAfterMs ?? 0, longestRetryAfterMs)
    // Or the requests that were refused together would all come back together.
    return Math.max(ownMs, askedMs) * (1 + jitter / 4)
  }
  switch (fault.kind) {
    case 'failed':
      return backOff(afterModelError.retries, afterModelError.firstWaitMs)
    case 'unreachable':
      return backOff(hasServerAnswered ? allowed : retriesBeforeContact, firstWaitMs)
    case 'busy':
    case 'broken':
      return backOff(allowed, firstWaitMs)
    default:
      return undefined
  }
}
