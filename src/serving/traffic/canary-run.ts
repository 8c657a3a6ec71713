import type { Cancel, Clock } from '../../base/core/clock.js'
import {
  errorFrom,
  explain,
  type Failure,
  isClientError,
  isTimeout,
  isUnavailable,
} from '../../base/core/errors.js'
import {
  failureIn,
  type Outcome,
  type OutcomeListener,
  type Payload,
  type ResponseListener,
} from '../../base/core/inference.js'
import type { Lease, ModelVersion } from '../../base/core/servable.js'
import { lotOf } from './router.js'

export interface CanaryStep {
  /** In the shadow, the candidate gets copies, and its answers are dropped. */
  readonly kind: 'shadow' | 'canary'
  readonly percent: number
}

/** Requests that got no usable answer: those turned down with a 4xx, and the rest. */
export type Misses = Record<'invalid' | 'failed', number>

/** What the candidate has done in one step. */
interface Tally {
  requests: number
  usable: number
  /** Requests that it failed, and that a live version then answered or had answered. */
  faults: number
  /** Those that it failed, and that could not be repeated to see whose fault that was. */
  readonly misses: Misses
  lastFault: string | undefined
  readonly timesMs: number[]
}

export interface Evidence extends Readonly<Tally> {
  /** How long each of its unanswered requests has taken so far. */
  readonly waitingMs: readonly number[]
  /** The latest of the live versions', from every step. */
  readonly liveTimesMs: readonly number[]
  /** From every step too. */
  readonly live: Readonly<Misses & { requests: number }>
}

/** What the trial hears of one sending of a request. */
export interface SendHooks {
  readonly listener: OutcomeListener
  readonly isCopy?: boolean
  /** A worker has taken it, or one of its items. */
  onStart(): void
  /** It has reached a reward model that may have effects. */
  onEffects(): void
  /** Each answer to an item of a list, before they are joined. */
  onItem(answer: Payload): void
  /** Whether the answer will not go to the client. Once true, it stays so. */
  isDropped(): boolean
}

/** One client's request, which can be sent more than once. */
export interface TrialCall {
  readonly key: string | undefined
  readonly live: ModelVersion
  send(to: ModelVersion, sending: SendHooks): Cancel
}

/** Why an answer is of no use, if it is not. A part of a stream may be empty. */
export type FindFlaw = (answer: Payload, isPart: boolean) => string | undefined

/** Also hears what is wrong with the answer so far. */
type Judged = (...heard: [...Parameters<OutcomeListener>, problem: Failure | undefined]) => void

interface Attempt {
  readonly startedAt: number
  /** A worker has it, so its effects may have happened. */
  hasStarted: boolean
  /** A part of its answer has gone out. */
  hasBegun: boolean
  isRepeatable: boolean
  cancel?: Cancel
}

const timesKept = 2000
/** With fewer of the live versions' times, there is nothing to compare with. */
export const minLiveSamples = 5
/** A live version that fails every request gives no times, and must not keep its cure waiting. */
const mostCallsHeldBack = 20
/** How long a rollback waits for a request that only the candidate may answer, at least. */
const leastGraceMs = 10_000

const withdrawn: Failure = {
  code: 'WORKER_HUNG',
  message: 'The version that had this request was rolled back before it answered.',
  detail: 'The request was not repeated, since it may have had its effects.',
}

/** A built-in handler only computes. Anyone else's may write, send or charge. */
export function mayHaveEffects({ handlerKind }: ModelVersion): boolean {
  return handlerKind !== 'built-in'
}

/**
 * Tries a version on live requests. A request that it fails goes to the live version instead, unless
 * it could then have its effects twice.
 */
export class CanaryRun {
  readonly #attempts = new Set<Attempt>()
  readonly #liveTimesMs: number[] = []
  readonly #live = { requests: 0, invalid: 0, failed: 0 }
  #step: CanaryStep = { kind: 'shadow', percent: 0 }
  #tally = newTally()
  #calls = 0
  #hasLiveRefused = false
  #isPaused = false
  #cancelGrace: Cancel | undefined

  constructor(
    private readonly candidate: Lease<ModelVersion>,
    private readonly findFlaw: FindFlaw,
    private readonly clock: Clock,
  ) {}

  /** All that have come for the model. */
  get calls(): number {
    return this.#calls
  }

  get evidence(): Evidence {
    const now = this.clock.now()
    const waitingMs = [...this.#attempts].map(({ startedAt }) => now - startedAt)
    return { ...this.#tally, waitingMs, liveTimesMs: this.#liveTimesMs, live: this.#live }
  }

  begin(step: CanaryStep): void {
    this.#step = step
    this.#tally = newTally()
  }

  /** After a failure that reached its client, the candidate gets no request until this is called. */
  resume(): void {
    this.#isPaused = false
  }

  /** Moves the candidate's requests to the live version. Those that cannot move get time to end. */
  takeBack(): void {
    const graceMs = Math.max(
      leastGraceMs,
      10 * Math.max(...this.#liveTimesMs, ...this.#tally.timesMs),
    )
    this.begin({ kind: 'shadow', percent: 0 })
    for (const attempt of [...this.#attempts]) if (canMove(attempt)) attempt.cancel?.()
    if (this.#attempts.size === 0) return
    this.#cancelGrace = this.clock.after(graceMs, () => {
      for (const attempt of [...this.#attempts]) if (!attempt.hasBegun) attempt.cancel?.()
    })
  }

  serve(call: TrialCall, listener: ResponseListener): Cancel {
    const { kind, percent } = this.#step
    this.#calls += 1
    const isDrawn = lotOf(call.key, `trial of ${this.candidate.servable.version}`) * 100 < percent
    if (isDrawn && kind === 'canary') {
      // With no step before it, or after a restart, the live version may not have been measured yet.
      const isHeldBack =
        (percent === 100 || !this.#isRepeatable(call)) &&
        this.#liveTimesMs.length < minLiveSamples &&
        this.#calls <= mostCallsHeldBack
      return isHeldBack || this.#isPaused
        ? this.#serveLive(call, listener, () => {})
        : this.#serveByCandidate(call, listener)
    }
    return this.#serveLive(call, listener, (hasEffects) => {
      // Copies never queue up, so a slow candidate takes a bounded share of the machine.
      const hasRoom = this.#attempts.size < this.candidate.servable.capacity
      if (isDrawn && hasRoom && !hasEffects && this.#step.percent > 0) this.#sendCopy(call)
    })
  }

  #isRepeatable({ live }: TrialCall): boolean {
    return !mayHaveEffects(live) || !mayHaveEffects(this.candidate.servable)
  }

  #serveLive(
    call: TrialCall,
    listener: ResponseListener,
    onUsable: (hasEffects: boolean) => void,
  ): Cancel {
    let hasEffects = false
    const onEffects = (): void => {
      hasEffects = true
    }
    const startedAt = this.clock.now()
    const { listener: hear, onItem } = this.#judging((outcome, timing, problem) => {
      const ms = this.clock.now() - startedAt
      listener(outcome, timing, call.live.version)
      if (isUnavailable(problem)) this.#hasLiveRefused = true
      if (outcome.kind === 'chunk' || this.#isExcused(problem)) return
      this.#live.requests += 1
      if (failureOf(outcome) === undefined) keep(this.#liveTimesMs, ms)
      if (problem === undefined) onUsable(hasEffects)
      else this.#live[kindOf(problem)] += 1
    })
    return call.send(call.live, {
      listener: hear,
      onItem,
      onEffects,
      onStart() {},
      isDropped: () => false,
    })
  }

  #sendCopy(call: TrialCall): void {
    const tally = this.#tally
    this.#attempt(call, true, this.#newAttempt(true), (outcome, _, problem) => {
      if (outcome.kind !== 'chunk' && problem !== undefined) this.#blame(tally, problem)
    })
  }

  #serveByCandidate(call: TrialCall, listener: ResponseListener): Cancel {
    const [tally, attempt] = [this.#tally, this.#newAttempt(this.#isRepeatable(call))]
    let hasLeft = false
    let cancelLive: Cancel | undefined
    this.#attempt(call, false, attempt, (outcome, timing, problem) => {
      if (outcome.kind === 'chunk') attempt.hasBegun = true
      else if (problem !== undefined && !hasLeft && canMove(attempt)) {
        cancelLive = this.#serveLive(call, listener, () => this.#blame(tally, problem))
        return
      } else if (problem !== undefined && !this.#isExcused(problem)) {
        tally.misses[kindOf(problem)] += 1
        tally.lastFault = explain(errorFrom(problem))
        this.#isPaused = true
      }
      const isTakenBack = problem?.code === 'CANCELLED' && !hasLeft
      const heard: Outcome = isTakenBack ? { kind: 'failed', failure: withdrawn } : outcome
      listener(heard, timing, this.candidate.servable.version)
    })
    return () => {
      hasLeft = true
      ;(cancelLive ?? attempt.cancel)?.()
    }
  }

  #newAttempt(isRepeatable: boolean): Attempt {
    return { startedAt: this.clock.now(), hasStarted: false, hasBegun: false, isRepeatable }
  }

  #attempt(call: TrialCall, isCopy: boolean, attempt: Attempt, listener: Judged): void {
    const [tally, lease] = [this.#tally, this.candidate.acquire()]
    this.#attempts.add(attempt)
    const { hasFlaw, ...sending } = this.#judging((outcome, timing, problem) => {
      if (outcome.kind !== 'chunk') {
        this.#attempts.delete(attempt)
        if (this.#attempts.size === 0) this.#cancelGrace?.()
        lease.release()
        const code = failureOf(outcome)?.code
        if (code !== 'CANCELLED') tally.requests += 1
        if (problem === undefined) tally.usable += 1
        // A client that gave up had waited at least this long.
        if (code === undefined || code === 'CANCELLED' || isTimeout(code))
          keep(tally.timesMs, this.clock.now() - attempt.startedAt)
      }
      listener(outcome, timing, problem)
    })
    const onStart = (): void => {
      attempt.hasStarted = true
    }
    const onEffects = (): void => {
      attempt.isRepeatable = false
    }
    const isDropped = (): boolean => isCopy || (hasFlaw() && canMove(attempt))
    attempt.cancel = call.send(lease.servable, {
      ...sending,
      isCopy,
      onStart,
      onEffects,
      isDropped,
    })
  }

  #judging(listener: Judged): Pick<SendHooks, 'listener' | 'onItem'> & { hasFlaw(): boolean } {
    let flaw: string | undefined
    let isPart = false
    return {
      hasFlaw: () => flaw !== undefined,
      onItem: (answer) => {
        flaw ??= this.findFlaw(answer, false)
        isPart = true
      },
      listener: (outcome, timing) => {
        isPart ||= outcome.kind === 'chunk'
        if (outcome.kind !== 'failed') flaw ??= this.findFlaw(outcome.payload, isPart)
        const flawed: Failure | undefined =
          flaw === undefined ? undefined : { code: 'HANDLER_FAILED', message: flaw }
        listener(outcome, timing, failureOf(outcome) ?? flawed)
      },
    }
  }

  /** Under overload, which of two versions has room is chance. */
  #isExcused(problem: Failure | undefined): boolean {
    return problem?.code === 'CANCELLED' || (isUnavailable(problem) && this.#hasLiveRefused)
  }

  #blame(tally: Tally, problem: Failure): void {
    if (this.#isExcused(problem)) return
    tally.faults += 1
    tally.lastFault = explain(errorFrom(problem))
  }
}

function canMove({ hasBegun, hasStarted, isRepeatable }: Attempt): boolean {
  return !hasBegun && (isRepeatable || !hasStarted)
}

function newTally(): Tally {
  const misses = { invalid: 0, failed: 0 }
  return { requests: 0, usable: 0, faults: 0, misses, lastFault: undefined, timesMs: [] }
}

function kindOf(failure: Failure): keyof Misses {
  return isClientError(failure) ? 'invalid' : 'failed'
}

function failureOf(outcome: Outcome): Failure | undefined {
  if (outcome.kind === 'chunk') return undefined
  return outcome.kind === 'failed' ? outcome.failure : failureIn(outcome.payload)
}

function keep(timesMs: number[], ms: number): void {
  if (timesMs.push(ms) > timesKept) timesMs.splice(0, timesKept / 2)
}
