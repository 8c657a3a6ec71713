import type { Cancel, Clock } from '../../base/core/clock.js'
import {
  type Failure,
  fullMessage,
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
  type Timing,
} from '../../base/core/inference.js'
import type { Lease, ModelVersion } from '../../base/core/servable.js'
import { bucketOf } from './router.js'

export interface CanaryStep {
  /** In a shadow step the candidate gets copies of requests, and its responses are dropped. */
  readonly kind: 'shadow' | 'canary'
  readonly percent: number
}

/** One client's request, which can be sent more than once. */
interface CanaryRequest {
  readonly key: string | undefined
  readonly live: ModelVersion
  send(to: ModelVersion, hooks: SendHooks): Cancel
}

/** How the canary follows one send of a request. */
export interface SendHooks {
  readonly listener: OutcomeListener
  readonly isCopy: boolean
  /** A worker has taken it, or one of its items. */
  onStart(): void
  /** It has reached a reward model that may have side effects. */
  onEffects(): void
  /** Each response to an item of a list, before they are joined. */
  onItem(response: Payload): void
  /** Whether the response will not go to the client. Once true, it stays so. */
  isDropped(): boolean
}

/** `problem` is the failure, or else what makes the response so far unusable. */
type AttemptListener = (outcome: Outcome, timing: Timing, problem: Failure | undefined) => void

export type Evidence = CanaryRun['evidence']

const maxSamples = 2000
/** With fewer latencies of the live versions, there is nothing to compare with. */
export const minLiveSamples = 5
/** A live version that fails every request gives no latencies, and must not keep its fix waiting. */
const maxHeldBack = 20
/** How long a rollback waits for a request that only the candidate may respond to. */
const minGraceMs = 10_000

const rolledBack: Failure = {
  code: 'WORKER_HUNG',
  message: 'The version that had this request was rolled back before it responded.',
  detail: 'The request was not repeated, since it may have had its effects.',
}

/** A built-in handler only computes. Anyone else's may write, send or charge. */
export function mayHaveEffects({ handlerKind }: ModelVersion): boolean {
  return handlerKind !== 'built-in'
}

/**
 * Tests a version on live requests. A request that it fails goes to the live version instead, unless
 * it could then have its side effects twice.
 */
export class CanaryRun {
  /** All requests that have come for the model. */
  calls = 0
  /** The candidate's attempts that are in flight. */
  readonly #attempts = new Set<Attempt>()
  /** These two are of the live versions, over all steps. */
  readonly #liveTimesMs: number[] = []
  readonly #live = { requests: 0, invalid: 0, failed: 0 }
  #step: CanaryStep = { kind: 'shadow', percent: 0 }
  #counters = newCounters()
  #hasLiveRejected = false
  #isPaused = false
  #cancelGrace: Cancel | undefined

  constructor(
    private readonly candidate: Lease<ModelVersion>,
    /** Why a response is of no use, if it is not. A part of a stream may be empty. */
    private readonly validate: (response: Payload, isPart: boolean) => string | undefined,
    private readonly clock: Clock,
  ) {}

  /** `waitingMs` is how long each of the candidate's unfinished requests has taken so far. */
  get evidence() {
    const now = this.clock.now()
    const waitingMs = [...this.#attempts].map(({ startedAt }) => now - startedAt)
    return { ...this.#counters, waitingMs, liveTimesMs: this.#liveTimesMs, live: this.#live }
  }

  begin(step: CanaryStep): void {
    this.#step = step
    this.#counters = newCounters()
  }

  /** After a failure that reached its client, the candidate gets no request until this is called. */
  resume(): void {
    this.#isPaused = false
  }

  /** Moves the candidate's requests to the live version. Those that cannot move get time to end. */
  takeBack(): void {
    const slowestMs = Math.max(...this.#liveTimesMs, ...this.#counters.timesMs)
    this.begin({ kind: 'shadow', percent: 0 })
    for (const attempt of [...this.#attempts]) if (attempt.canMove) attempt.cancel?.()
    if (this.#attempts.size === 0) return
    this.#cancelGrace = this.clock.after(Math.max(minGraceMs, 10 * slowestMs), () => {
      for (const attempt of [...this.#attempts]) if (!attempt.hasStreamed) attempt.cancel?.()
    })
  }

  serve(request: CanaryRequest, listener: ResponseListener): Cancel {
    const { kind, percent } = this.#step
    const { servable } = this.candidate
    this.calls += 1
    // The salt is part of the hash, so a new one would move sticky clients.
    const isChosen = bucketOf(request.key, `trial of ${servable.version}`) * 100 < percent
    if (isChosen && kind === 'canary') {
      const isRepeatable = !mayHaveEffects(request.live) || !mayHaveEffects(servable)
      // With no step before it, or after a restart, the live version may not have been measured yet.
      const isHeldBack =
        (percent === 100 || !isRepeatable) &&
        this.#liveTimesMs.length < minLiveSamples &&
        this.calls <= maxHeldBack
      if (isHeldBack || this.#isPaused) return this.#serveLive(request, listener)
      return this.#serveCanary(request, isRepeatable, listener)
    }
    return this.#serveLive(request, listener, ({ isRepeatable }) => {
      // Copies never queue up, so a slow candidate takes a bounded share of the machine.
      const hasRoom = this.#attempts.size < servable.capacity
      if (!isChosen || !hasRoom || !isRepeatable || this.#step.percent === 0) return
      const counters = this.#counters
      this.#sendToCandidate(request, new Attempt('copy', this.clock), (outcome, _, problem) => {
        if (outcome.kind !== 'chunk' && problem !== undefined) this.#countError(counters, problem)
      })
    })
  }

  #serveLive(
    request: CanaryRequest,
    listener: ResponseListener,
    onUsable?: (attempt: Attempt) => void,
  ): Cancel {
    const attempt = new Attempt('live', this.clock)
    return this.#send(request, request.live, attempt, (outcome, timing, problem) => {
      const ms = this.clock.now() - attempt.startedAt
      listener(outcome, timing, request.live.version)
      if (isUnavailable(problem)) this.#hasLiveRejected = true
      if (outcome.kind === 'chunk' || this.#isExcused(problem)) return
      this.#live.requests += 1
      if (failureOf(outcome) === undefined) addSample(this.#liveTimesMs, ms)
      if (problem === undefined) onUsable?.(attempt)
      else this.#live[isClientError(problem) ? 'invalid' : 'failed'] += 1
    })
  }

  #serveCanary(request: CanaryRequest, isRepeatable: boolean, listener: ResponseListener): Cancel {
    const [counters, attempt] = [this.#counters, new Attempt('canary', this.clock, isRepeatable)]
    let hasLeft = false
    let cancelLive: Cancel | undefined
    this.#sendToCandidate(request, attempt, (outcome, timing, problem) => {
      if (outcome.kind === 'chunk') attempt.hasStreamed = true
      else if (problem !== undefined && !hasLeft && attempt.canMove) {
        cancelLive = this.#serveLive(request, listener, () => this.#countError(counters, problem))
        return
      } else if (problem !== undefined && !this.#isExcused(problem)) {
        counters.unconfirmed[isClientError(problem) ? 'invalid' : 'failed'] += 1
        counters.lastError = fullMessage(problem)
        this.#isPaused = true
      }
      const isRolledBack = problem?.code === 'CANCELLED' && !hasLeft
      const { version } = this.candidate.servable
      listener(isRolledBack ? { kind: 'failed', failure: rolledBack } : outcome, timing, version)
    })
    return () => {
      hasLeft = true
      ;(cancelLive ?? attempt.cancel)?.()
    }
  }

  #sendToCandidate(request: CanaryRequest, attempt: Attempt, listener: AttemptListener): void {
    const [counters, lease] = [this.#counters, this.candidate.acquire()]
    this.#attempts.add(attempt)
    attempt.cancel = this.#send(request, lease.servable, attempt, (outcome, timing, problem) => {
      if (outcome.kind !== 'chunk') {
        this.#attempts.delete(attempt)
        if (this.#attempts.size === 0) this.#cancelGrace?.()
        lease.release()
        const code = failureOf(outcome)?.code
        if (code !== 'CANCELLED') counters.requests += 1
        if (problem === undefined) counters.usable += 1
        // A client that gave up had waited at least this long.
        if (code === undefined || code === 'CANCELLED' || isTimeout(code))
          addSample(counters.timesMs, this.clock.now() - attempt.startedAt)
      }
      listener(outcome, timing, problem)
    })
  }

  #send(request: CanaryRequest, to: ModelVersion, attempt: Attempt, listener: AttemptListener) {
    const isCopy = attempt.role === 'copy'
    let message: string | undefined
    let isPart = false
    return request.send(to, {
      isCopy,
      onStart() {
        attempt.hasStarted = true
      },
      onEffects() {
        attempt.isRepeatable = false
      },
      onItem: (response) => {
        message ??= this.validate(response, false)
        isPart = true
      },
      isDropped: () =>
        isCopy || (attempt.role === 'canary' && message !== undefined && attempt.canMove),
      listener: (outcome, timing) => {
        isPart ||= outcome.kind === 'chunk'
        if (outcome.kind !== 'failed') message ??= this.validate(outcome.payload, isPart)
        const unusable = message ? ({ code: 'HANDLER_FAILED', message } as const) : undefined
        listener(outcome, timing, failureOf(outcome) ?? unusable)
      },
    })
  }

  /** Under overload, which of two versions has room is chance. */
  #isExcused(problem: Failure | undefined): boolean {
    return problem?.code === 'CANCELLED' || (isUnavailable(problem) && this.#hasLiveRejected)
  }

  #countError(counters: ReturnType<typeof newCounters>, problem: Failure): void {
    if (this.#isExcused(problem)) return
    counters.errors += 1
    counters.lastError = fullMessage(problem)
  }
}

class Attempt {
  readonly startedAt: number
  /** A worker has it, so its side effects may have happened. */
  hasStarted = false
  /** A part of its response has gone out. */
  hasStreamed = false
  cancel: Cancel | undefined

  constructor(
    readonly role: 'live' | 'canary' | 'copy',
    clock: Clock,
    public isRepeatable = true,
  ) {
    this.startedAt = clock.now()
  }

  /** Whether the request may still go to the live version instead. */
  get canMove(): boolean {
    return !this.hasStreamed && (this.isRepeatable || !this.hasStarted)
  }
}

/** What the candidate has done in one step. */
function newCounters() {
  return {
    requests: 0,
    usable: 0,
    /** Requests that it failed, and that a live version served. */
    errors: 0,
    /** Those that it failed, with a 4xx or otherwise, and that could not be repeated to compare. */
    unconfirmed: { invalid: 0, failed: 0 },
    lastError: undefined as string | undefined,
    timesMs: [] as number[],
  }
}

function failureOf(outcome: Outcome): Failure | undefined {
  if (outcome.kind === 'chunk') return undefined
  return outcome.kind === 'failed' ? outcome.failure : failureIn(outcome.payload)
}

function addSample(timesMs: number[], ms: number): void {
  if (timesMs.push(ms) > maxSamples) timesMs.splice(0, maxSamples / 2)
}
