import { type Clock, pause } from './clock.js'

export interface Backoff {
  readonly firstMs: number
  readonly maxMs: number
}

/** The delay after `failures` failures in a row: `firstMs`, doubled for each further one. */
export function backoffMs({ firstMs, maxMs }: Backoff, failures: number): number {
  return Math.min(maxMs, firstMs * 2 ** (failures - 1))
}

export interface RetryOptions {
  readonly clock: Clock
  /** Ends a wait between attempts, which then rejects with the signal's reason. */
  readonly signal?: AbortSignal | undefined
  /** How long to wait after attempt number `attempt` threw `error`. Undefined rethrows it. */
  delayMs(error: unknown, attempt: number): number | undefined
}

/** Runs `work`, with attempts counted from 1, until it succeeds or `delayMs` gives up. */
export async function retry<Result>(
  work: (attempt: number) => Promise<Result>,
  { clock, signal, delayMs }: RetryOptions,
): Promise<Result> {
  for (let attempt = 1; ; attempt++) {
    try {
      return await work(attempt)
    } catch (error) {
      const waitMs = delayMs(error, attempt)
      if (waitMs === undefined) throw error
      await pause(clock, waitMs, signal)
    }
  }
}
