import { setMaxListeners } from 'node:events'
import { setTimeout as delay } from 'node:timers/promises'
import pLimit, { type LimitFunction } from 'p-limit'
import { ServeError } from '../../../base/core/errors.js'
import type { Endpoint, Payload, Response } from '../endpoint.js'
import { describeFault, type Fault, faultOfConnection, faultOfResponse } from '../faults.js'
import { retryWaitMs } from './retry-policy.js'

export type Sent<Answer> = { readonly answer: Answer } | { readonly fault: Fault }

export interface Call<Answer> {
  readonly payload: Payload
  /** Takes a 2xx answer, once for each try. A `ServeError` from it ends the run. */
  read(response: Response): Promise<Answer>
  /** The client will send it again in parts, which makes a retry after a model's error needless. */
  readonly isDivisible?: boolean
}

/** A wait that is long enough to be noticed is explained, but only now and then. */
const longWaitMs = 2000
const waitNoticeGapMs = 30_000

/** After so many failures in a row, even those that blame the request are in doubt. */
const suspiciousStreak = 20

/**
 * Sends requests with retries, and tells a bad request from a bad server. Where the answer leaves
 * that open, it sends a witness: the last request that passed, or else another that is waiting.
 */
export class Sender {
  readonly #limit: LimitFunction
  readonly #stopped = new AbortController()
  #hasServerAnswered = false
  #successes = 0
  #failuresInARow = 0
  #nextNoticeMs = 0
  #lastGood: Payload | undefined
  #newest: Payload | undefined

  constructor(
    private readonly endpoint: Endpoint,
    concurrency: number,
    private readonly retries: number,
    private readonly tell: (notice: string) => void,
  ) {
    this.#limit = pLimit(concurrency)
    setMaxListeners(0, this.#stopped.signal)
  }

  /** Resolves with a fault only if the request is to blame. Rejects if the run cannot go on. */
  send<Answer>(call: Call<Answer>): Promise<Sent<Answer>> {
    this.#newest = call.payload
    // A request keeps its slot while it waits to retry, so that a busy server gets a rest.
    return this.#limit(() =>
      this.#settle(call).catch((error: unknown) => {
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

  async #settle<Answer>(call: Call<Answer>): Promise<Sent<Answer>> {
    const sent = await this.#tryPatiently(call)
    if ('answer' in sent) return sent
    const { fault } = sent
    if (blamesRequest(fault)) {
      const isInDoubt = !call.isDivisible && ++this.#failuresInARow >= suspiciousStreak
      if (!isInDoubt || this.#lastGood === undefined) return sent
    } else if (!mayBlameRequest(fault)) {
      throw this.#cannotGoOn(fault)
    }
    if (!(await this.#isServerWell(call.payload))) throw this.#cannotGoOn(fault)
    // The server may have recovered only just now.
    const again = await this.#try(call)
    if ('fault' in again && !mayBlameRequest(again.fault)) return this.#settle(call)
    return again
  }

  async #isServerWell(suspect: Payload): Promise<boolean> {
    const isKnownGood = this.#lastGood !== undefined
    const payload = this.#lastGood ?? this.#newest
    if (payload === undefined || payload === suspect) return false
    const witness = { payload, read: ({ body }: Response) => body.dump() }
    const sent = await this.#tryPatiently(witness, Math.min(this.retries, 2))
    return 'answer' in sent || (!isKnownGood && blamesRequest(sent.fault))
  }

  async #tryPatiently<Answer>(call: Call<Answer>, allowed = this.retries): Promise<Sent<Answer>> {
    for (let used = 0; ; ) {
      const successesBefore = this.#successes
      const sent = await this.#try(call)
      if ('answer' in sent || (call.isDivisible && sent.fault.kind === 'failed')) return sent
      const state = { used, allowed, hasServerAnswered: this.#hasServerAnswered }
      const waitMs = retryWaitMs(sent.fault, state, Math.random())
      if (waitMs === undefined) return sent
      if (waitMs >= longWaitMs && performance.now() >= this.#nextNoticeMs) {
        this.#nextNoticeMs = performance.now() + waitNoticeGapMs
        this.tell(`Waiting to try again: ${describeFault(sent.fault)}`)
      }
      await delay(waitMs, undefined, { signal: this.#stopped.signal })
      // A busy server that answers others is worth waiting for.
      if (sent.fault.kind !== 'busy' || this.#successes === successesBefore) used++
    }
  }

  async #try<Answer>({ payload, read }: Call<Answer>): Promise<Sent<Answer>> {
    this.#stopped.signal.throwIfAborted()
    try {
      const response = await this.endpoint.post(payload)
      this.#hasServerAnswered = true
      if (response.statusCode >= 300) return { fault: await faultOfResponse(response) }
      const answer = await read(response)
      this.#successes++
      this.#failuresInARow = 0
      this.#lastGood = payload
      return { answer }
    } catch (error) {
      if (error instanceof ServeError) throw error
      return { fault: faultOfConnection(error) }
    } finally {
      // What a stop has cut short is no fault of the request's.
      this.#stopped.signal.throwIfAborted()
    }
  }

  #cannotGoOn(fault: Fault): ServeError {
    const { name } = this.endpoint
    const opening = fault.status === undefined ? `No answer from ${name}:` : `${name} answered`
    return new ServeError('CALL_FAILED', `${opening} ${describeFault(fault)}`, fault.advice)
  }
}

function blamesRequest({ kind }: Fault): boolean {
  return kind === 'rejected' || kind === 'failed'
}

function mayBlameRequest(fault: Fault): boolean {
  return blamesRequest(fault) || fault.kind === 'broken' || fault.kind === 'denied'
}
