import type { Cancel, Clock } from '../core/clock.js'
import { errorFrom, explain, type Failure } from '../core/errors.js'
import {
  type AnswerListener,
  failureIn,
  type Outcome,
  type OutcomeListener,
} from '../core/inference.js'
import type { Lease, Servable } from '../core/servable.js'
import { lotOf } from './split.js'

export interface TrialStep {
  /** In the shadow, the candidate gets copies, and its answers are dropped. */
  readonly kind: 'shadow' | 'canary'
  readonly percent: number
}

/** What the candidate has done in one step. */
export interface Evidence {
  readonly requests: number
  /** Requests that it failed, and that a live version then answered or had answered. */
  readonly faults: number
  readonly lastFault: string | undefined
  readonly timesMs: readonly number[]
  /** How long each of its unanswered requests has taken so far. */
  readonly waitingMs: readonly number[]
  /** The latest of the live versions', from every step. */
  readonly liveTimesMs: readonly number[]
}

/** One caller's request, which can be sent more than once. */
export interface TrialCall {
  readonly key: string | undefined
  readonly liveVersion: string
  toLive(listener: OutcomeListener): Cancel
  toCandidate(candidate: Servable, isCopy: boolean, listener: OutcomeListener): Cancel
}

interface Tally {
  requests: number
  faults: number
  lastFault: string | undefined
  readonly timesMs: number[]
}

interface Attempt {
  readonly startedAt: number
  takeBack(): void
}

const timesKept = 2000
/** With fewer of the live versions' times, there is nothing to compare with. */
export const leastLiveTimes = 5
/** A live version that fails every request gives no times, and must not keep its cure waiting. */
const mostCallsHeldBack = 20

/** Tries a version on live requests. A request that it fails goes to the live version instead. */
export class Trial {
  readonly #attempts = new Set<Attempt>()
  readonly #liveTimesMs: number[] = []
  #step: TrialStep = { kind: 'shadow', percent: 0 }
  #tally = newTally()
  #calls = 0
  #hasLiveRefused = false

  constructor(
    private readonly candidate: Lease<Servable>,
    private readonly clock: Clock,
  ) {}

  /** All that have come for the model. */
  get calls(): number {
    return this.#calls
  }

  get evidence(): Evidence {
    const now = this.clock.now()
    const waitingMs = [...this.#attempts].map(({ startedAt }) => now - startedAt)
    return { ...this.#tally, waitingMs, liveTimesMs: this.#liveTimesMs }
  }

  begin(step: TrialStep): void {
    this.#step = step
    this.#tally = newTally()
  }

  /** Moves the requests that the candidate has not begun to answer to the live version. */
  takeBack(): void {
    this.begin({ kind: 'shadow', percent: 0 })
    for (const attempt of [...this.#attempts]) attempt.takeBack()
  }

  serve(call: TrialCall, listener: AnswerListener): Cancel {
    const { kind, percent } = this.#step
    this.#calls += 1
    const isDrawn = lotOf(call.key, `trial of ${this.candidate.servable.version}`) * 100 < percent
    if (isDrawn && kind === 'canary') {
      // With no step before it, or after a restart, a step of 100% would never time the live version.
      const lacksTimes = this.#liveTimesMs.length < leastLiveTimes
      return percent === 100 && lacksTimes && this.#calls <= mostCallsHeldBack
        ? this.#serveLive(call, listener, () => {})
        : this.#serveByCandidate(call, listener)
    }
    return this.#serveLive(call, listener, () => {
      // Copies never queue up, so a slow candidate takes a bounded share of the machine.
      const hasRoom = this.#attempts.size < this.candidate.servable.capacity
      if (isDrawn && hasRoom && this.#step.percent > 0) this.#sendCopy(call)
    })
  }

  #serveLive(call: TrialCall, listener: AnswerListener, onSuccess: () => void): Cancel {
    const startedAt = this.clock.now()
    return call.toLive((outcome, timing) => {
      const ms = this.clock.now() - startedAt
      listener(outcome, timing, call.liveVersion)
      const failure = failureOf(outcome)
      if (failure?.code === 'UNAVAILABLE') this.#hasLiveRefused = true
      if (outcome.kind === 'chunk' || failure !== undefined) return
      keep(this.#liveTimesMs, ms)
      onSuccess()
    })
  }

  #sendCopy(call: TrialCall): void {
    const tally = this.#tally
    this.#attempt(call, true, (outcome) => {
      const failure = failureOf(outcome)
      if (failure !== undefined) this.#blame(tally, failure)
    })
  }

  #serveByCandidate(call: TrialCall, listener: AnswerListener): Cancel {
    const tally = this.#tally
    let [hasBegun, hasLeft] = [false, false]
    let cancelLive: Cancel | undefined
    const hear: OutcomeListener = (outcome, timing) => {
      const failure = failureOf(outcome)
      if (failure !== undefined && !hasBegun && !hasLeft) {
        cancelLive = this.#serveLive(call, listener, () => this.#blame(tally, failure))
        return
      }
      if (failure !== undefined) this.#blame(tally, failure)
      hasBegun = true
      listener(outcome, timing, this.candidate.servable.version)
    }
    const cancel = this.#attempt(call, false, hear, () => hasBegun)
    return () => {
      hasLeft = true
      ;(cancelLive ?? cancel)()
    }
  }

  #attempt(
    call: TrialCall,
    isCopy: boolean,
    listener: OutcomeListener,
    mustStay = () => false,
  ): Cancel {
    const [tally, lease] = [this.#tally, this.candidate.lend()]
    const attempt: Attempt = { startedAt: this.clock.now(), takeBack: () => mustStay() || cancel() }
    this.#attempts.add(attempt)
    const cancel = call.toCandidate(lease.servable, isCopy, (outcome, timing) => {
      if (outcome.kind !== 'chunk') {
        this.#attempts.delete(attempt)
        lease.release()
        const code = failureOf(outcome)?.code
        if (code !== 'CANCELLED') tally.requests += 1
        // A caller that gave up had waited at least this long.
        if (code === undefined || code === 'CANCELLED' || code === 'DEADLINE_EXCEEDED')
          keep(tally.timesMs, this.clock.now() - attempt.startedAt)
      }
      listener(outcome, timing)
    })
    return cancel
  }

  #blame(tally: Tally, failure: Failure): void {
    // Under overload, which of two versions has room is chance.
    const isOverload = failure.code === 'UNAVAILABLE' && this.#hasLiveRefused
    if (isOverload || failure.code === 'CANCELLED') return
    tally.faults += 1
    tally.lastFault = explain(errorFrom(failure))
  }
}

function newTally(): Tally {
  return { requests: 0, faults: 0, lastFault: undefined, timesMs: [] }
}

function failureOf(outcome: Outcome): Failure | undefined {
  if (outcome.kind === 'chunk') return undefined
  return outcome.kind === 'failed' ? outcome.failure : failureIn(outcome.payload)
}

function keep(timesMs: number[], ms: number): void {
  if (timesMs.push(ms) > timesKept) timesMs.splice(0, timesKept / 2)
}
