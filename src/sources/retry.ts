import { pause, systemClock } from '../core/clock.js'
import { ServeError } from '../core/errors.js'
import { redactUrl } from '../formats/redact.js'
import type { Opening } from './opening.js'
import { networkError, TransferError } from './transfer-error.js'

/** huggingface_hub's, for a server that is busy or away and does not say for how long. */
const backoffMs = [1000, 2000, 4000, 8000, 8000]
const reconnectMs = 250
/** Twice the window of the hub's rate limits. */
const maxWaitMs = 600_000

/**
 * Runs `attempt` again after each passing fault. The count starts anew whenever `progress` has
 * grown. Rejects with a `TransferError`, or with the attempt's own `ServeError`.
 */
export async function withRetries<Result>(
  url: string | URL,
  { settings, options }: Opening,
  attempt: () => Promise<Result>,
  progress: () => number = () => 0,
): Promise<Result> {
  const { logger, clock = systemClock } = settings
  const { signal = new AbortController().signal } = options
  let [retries, furthest, hasAnswered] = [0, 0, false]
  for (;;) {
    try {
      return await attempt()
    } catch (error) {
      if (error instanceof ServeError || signal.aborted) throw error
      const fault = error instanceof TransferError ? error : networkError(error)
      const { status, isUnreachable, waitMs: askedMs } = fault.facts
      if (progress() > furthest) [retries, furthest] = [0, progress()]
      hasAnswered ||= !isUnreachable
      const backoff = backoffMs[retries++]
      if (backoff === undefined || !(fault.isPassing || (isUnreachable && hasAnswered))) throw fault
      const waitMs = askedMs ?? (status !== undefined || isUnreachable ? backoff : reconnectMs)
      const wait = `${waitMs / 1000} s`
      if (waitMs > maxWaitMs) {
        throw new TransferError(
          `${fault.message} It asks for a wait of ${wait}.`,
          true,
          fault.facts,
        )
      }
      logger.warn(`Trying ${redactUrl(url)} again in ${wait}. ${fault.message}`)
      await pause(clock, waitMs, signal)
    }
  }
}
