import type { IncomingHttpHeaders } from 'node:http'
import { pause, systemClock } from '../../base/core/clock.js'
import { messageOf, ServeError, systemCodeOf } from '../../base/core/errors.js'
import { certificateAdvice } from '../../base/formats/outgoing-http.js'
import { redactUrl } from '../../base/formats/redact.js'
import type { Opening } from './opening.js'

interface Facts {
  readonly status?: number | undefined
  /** How long the server has asked us to wait. */
  readonly waitMs?: number | undefined
  /** No connection was made, which is a wrong address unless that server has answered before. */
  readonly isUnreachable?: boolean
}

/** A fault of the network or the server. Its message is the cause, and holds no secret. */
export class TransferError extends Error {
  constructor(
    message: string,
    /** Whether a retry may help. */
    readonly isPassing: boolean,
    readonly facts: Facts = {},
  ) {
    super(message)
  }
}

const passingStatuses = [408, 429, 500, 502, 503, 504]
const shortBodyCodes = ['UND_ERR_SOCKET', 'UND_ERR_RES_CONTENT_LENGTH_MISMATCH', 'ECONNRESET']
const stallCodes = ['UND_ERR_HEADERS_TIMEOUT', 'UND_ERR_BODY_TIMEOUT', 'UND_ERR_CONNECT_TIMEOUT']

export function statusError(
  message: string,
  status: number,
  headers: IncomingHttpHeaders,
): TransferError {
  const waitMs = askedWaitMs(status, headers)
  return new TransferError(message, passingStatuses.includes(status), { status, waitMs })
}

export function networkError(error: unknown): TransferError {
  const code = systemCodeOf(error) ?? ''
  if (shortBodyCodes.includes(code)) {
    return new TransferError('The connection closed before the whole file had arrived.', true)
  }
  if (stallCodes.includes(code)) return stalled()
  const cause = messageOf(error).replace(/\.$/, '') || code
  const isUnreachable = /^(ECONNREFUSED|ENOTFOUND|EAI_AGAIN|E\w+UNREACH|ETIMEDOUT)$/.test(code)
  const advice = isUnreachable
    ? 'Check the address and the network; behind a proxy, set HTTPS_PROXY.'
    : certificateAdvice(code)
  const isPassing = code === 'EAI_AGAIN' || code === 'ETIMEDOUT'
  return new TransferError(`${cause}. ${advice ?? ''}`.trimEnd(), isPassing, { isUnreachable })
}

export function stalled(): TransferError {
  return new TransferError('The server stopped answering.', true)
}

/** The hub's `RateLimit: "api";r=0;t=55` outranks `Retry-After`, as in huggingface_hub. */
function askedWaitMs(status: number, headers: IncomingHttpHeaders): number | undefined {
  // Both count whole seconds, which the server may have rounded down.
  const afterSeconds = (seconds: string): number => (Number(seconds) + 1) * 1000
  const reset = /;\s*r\s*=\s*0\s*;\s*t\s*=\s*(\d+)/.exec(String(headers.ratelimit))?.[1]
  if (status === 429 && reset !== undefined) return afterSeconds(reset)
  const retryAfter = String(headers['retry-after']).trim()
  if (retryAfter === '0') return 0
  if (/^\d+$/.test(retryAfter)) return afterSeconds(retryAfter)
  // By the server's own clock, since ours may differ.
  const untilDate = Date.parse(retryAfter) - (Date.parse(String(headers.date)) || Date.now())
  return untilDate >= 0 ? untilDate + 1000 : undefined
}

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
      const tooLong = `${fault.message} It asks for a wait of ${wait}.`
      if (waitMs > maxWaitMs) throw new TransferError(tooLong, true, fault.facts)
      logger.warn(`Trying ${redactUrl(url)} again in ${wait}. ${fault.message}`)
      await pause(clock, waitMs, signal)
    }
  }
}
