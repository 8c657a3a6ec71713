import { setMaxListeners } from 'node:events'
import pLimit, { type LimitFunction } from 'p-limit'
import { systemClock } from '../../base/core/clock.js'
import { ServeError } from '../../base/core/errors.js'
import { backoffMs, retry } from '../../base/core/retry.js'
import type { Endpoint, Payload, ReadResponse, Response } from '../client/endpoint.js'
import { asResult, RequestError } from '../client/request-error.js'
import { notify } from '../status-line.js'

interface Request<Result> {
  readonly payload: Payload
  /** Called once for each attempt. A `ServeError` from it ends the run. */
  readonly read: ReadResponse<Result>
  /** It will be sent again in parts, so a model's error need not be retried. */
  readonly isDivisible?: boolean
}

/** A delay that is long enough to be noticed is explained, but only now and then. */
const longDelayMs = 2000
const noticeIntervalMs = 30_000
/** After this many failures in a row, even those that blame the request are checked. */
const maxFailureStreak = 20

/**
 * Sends requests with retries, and tells a bad request from a bad server. Where the response leaves
 * that open, it sends a probe: the last request that succeeded, or else another that is waiting.
 */
export class Sender {
  readonly #limit: LimitFunction
  readonly #stopped = new AbortController()
  #successes = 0
  #failureStreak = 0
  #nextNoticeMs = 0
  #lastGood: Payload | undefined
  #newest: Payload | undefined

  constructor(
    private readonly endpoint: Endpoint,
    concurrency: number,
    private readonly maxRetries: number,
  ) {
    this.#limit = pLimit(concurrency)
    setMaxListeners(0, this.#stopped.signal)
  }

  /** Resolves with an error only if the request is to blame. Rejects if the run cannot go on. */
  send<Result>(request: Request<Result>): Promise<Result | RequestError> {
    this.#newest = request.payload
    // A request keeps its slot while it waits to retry, which takes load off a busy server.
    return this.#limit(() =>
      this.#sendAndBlame(request).catch((error: unknown) => {
        this.stop(error)
        throw this.#stopped.signal.reason
      }),
    )
  }

  /** Makes every request, now and later, reject with the first reason given. */
  stop(reason: unknown): void {
    this.#stopped.abort(reason)
    void this.endpoint.close()
  }

  async #sendAndBlame<Result>(request: Request<Result>): Promise<Result | RequestError> {
    const result = await this.#sendWithRetries(request, this.maxRetries)
    if (!(result instanceof RequestError)) return result
    if (blamesRequest(result)) {
      const isInDoubt = !request.isDivisible && ++this.#failureStreak >= maxFailureStreak
      if (!isInDoubt || this.#lastGood === undefined) return result
    }
    if (!mayBlameRequest(result) || !(await this.#isServerHealthy(request.payload))) {
      const { name } = this.endpoint
      const subject = result.status === undefined ? `No response from ${name}:` : `${name} returned`
      throw new ServeError('CALL_FAILED', `${subject} ${result.summary}`, result.advice)
    }
    // The server may have recovered only just now.
    const again = await this.#sendWithRetries(request, 0)
    return again instanceof RequestError && !mayBlameRequest(again)
      ? this.#sendAndBlame(request)
      : again
  }

  async #isServerHealthy(suspect: Payload): Promise<boolean> {
    const isKnownGood = this.#lastGood !== undefined
    const payload = this.#lastGood ?? this.#newest
    if (payload === undefined || payload === suspect) return false
    const probe = { payload, read: ({ body }: Response) => body.dump() }
    const result = await this.#sendWithRetries(probe, Math.min(this.maxRetries, 2))
    return !(result instanceof RequestError) || (!isKnownGood && blamesRequest(result))
  }

  #sendWithRetries<Result>(
    { payload, read, isDivisible }: Request<Result>,
    maxRetries: number,
  ): Promise<Result | RequestError> {
    const { signal } = this.#stopped
    let [retries, successesBefore] = [0, 0]
    let lastError: RequestError | undefined
    const attempt = async (): Promise<Result> => {
      signal.throwIfAborted()
      // A busy server that serves other requests is worth waiting for, so that retry is free.
      if (lastError && (lastError.kind !== 'busy' || this.#successes === successesBefore)) retries++
      successesBefore = this.#successes
      // A request that a stop has cut short is not to blame.
      const result = await this.endpoint.post(payload, read).finally(() => signal.throwIfAborted())
      this.#successes++
      this.#failureStreak = 0
      this.#lastGood = payload
      return result
    }
    const delayMs = (error: unknown): number | undefined => {
      if (!(error instanceof RequestError) || (isDivisible && error.kind === 'failed'))
        return undefined
      lastError = error
      const state = { retries, maxRetries, hasResponded: this.endpoint.hasResponded }
      const ms = retryDelayMs(error, state, Math.random())
      if ((ms ?? 0) >= longDelayMs && performance.now() >= this.#nextNoticeMs) {
        this.#nextNoticeMs = performance.now() + noticeIntervalMs
        notify(`Waiting to try again: ${error.summary}`)
      }
      return ms
    }
    return retry(attempt, { clock: systemClock, signal, delayMs }).catch(asResult)
  }
}

function blamesRequest({ kind }: RequestError): boolean {
  return kind === 'rejected' || kind === 'failed'
}

function mayBlameRequest(error: RequestError): boolean {
  return blamesRequest(error) || error.kind === 'broken' || error.kind === 'denied'
}

const maxDelayMs = 30_000
const maxRetryAfterMs = 600_000

/** How long to wait before the next attempt, or undefined to give up. `jitter` is from 0 to 1. */
export function retryDelayMs(
  { kind, retryAfterMs = 0 }: RequestError,
  {
    retries,
    maxRetries,
    hasResponded,
  }: { retries: number; maxRetries: number; hasResponded: boolean },
  jitter: number,
): number | undefined {
  const limits: Partial<Record<typeof kind, number>> = {
    // A model's error is seldom transient, and a file may hold thousands of bad records.
    failed: 3,
    // A server that has never responded is more likely a typo than a restart.
    unreachable: hasResponded ? maxRetries : 5,
    busy: maxRetries,
    broken: maxRetries,
  }
  if (retries >= Math.min(maxRetries, limits[kind] ?? 0)) return undefined
  const ownMs = backoffMs({ firstMs: kind === 'failed' ? 20 : 100, maxMs: maxDelayMs }, retries + 1)
  // Without jitter, the requests that were rejected together would all come back together.
  return Math.max(ownMs, Math.min(retryAfterMs, maxRetryAfterMs)) * (1 + jitter / 4)
}
