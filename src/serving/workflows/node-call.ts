import type { Cancel, Clock } from '../../base/core/clock.js'
import { type Failure, isClientError, isWorkerCrash } from '../../base/core/errors.js'
import { buffered, type FinalOutcome, failureIn } from '../../base/core/inference.js'
import type { Reservation } from '../../base/core/request-memory.js'
import type { ModelVersion } from '../../base/core/servable.js'
import type { Node } from './node.js'
import type { NodeInput } from './node-input.js'

export interface CallSite {
  readonly node: Node
  readonly target: ModelVersion
  readonly clock: Clock
  readonly reservation: Reservation | undefined
  readonly wantsValue: boolean
  readonly wantedBy: number
  onAttempt(attempt: number): void
  /** The try has left the queue. */
  onWorker(): void
  onAttemptEnded(attempt: number, failure: Failure | undefined): void
}

const firstBackOffMs = 50
const longestBackOffMs = 5000

/** Calls a node until it answers or is out of tries. After a cancel, `done` is not called. */
export function callNode(
  site: CallSite,
  input: NodeInput,
  done: (ending: FinalOutcome) => void,
): Cancel {
  let cancel: Cancel
  const attempt = (number: number, isSuspect: boolean): void => {
    site.onAttempt(number)
    cancel = tryOnce(site, input, { number, isSuspect }, (ending) => {
      const failure = ending.kind === 'failed' ? ending.failure : undefined
      site.onAttemptEnded(number, failure)
      if (failure === undefined || isClientError(failure) || number === site.node.tries) {
        done(ending)
        return
      }
      const backOffMs = Math.min(longestBackOffMs, firstBackOffMs * 2 ** (number - 1))
      cancel = site.clock.after(backOffMs, () => attempt(number + 1, isWorkerCrash(failure)))
    })
  }
  attempt(1, false)
  return () => cancel()
}

/** `done` is never called before this returns, nor after a cancel. */
function tryOnce(
  { node, target, clock, reservation, wantsValue, wantedBy, onWorker }: CallSite,
  { id, parents, values, ...input }: NodeInput,
  { number, isSuspect }: { readonly number: number; readonly isSuspect: boolean },
  done: (ending: FinalOutcome) => void,
): Cancel {
  const timeoutMs = node.timeoutMsOn(target)
  let waitingSince = clock.now()
  let countedFrom: number | undefined
  let state: 'submitting' | 'waiting' | 'over' = 'submitting'

  // Waiting counts, but not for a worker to load, nor behind runs that the node did answer: the
  // door let this run in, so the backlog alone must not fail it halfway.
  const clockStart = (): number =>
    countedFrom ?? Math.max(waitingSince, node.answeredAt, Math.min(target.readyAt, clock.now()))
  const onStart = (): void => {
    countedFrom = clockStart()
    onWorker()
  }
  const onProgress = (): void => {
    if (countedFrom === undefined) waitingSince = clock.now()
    else countedFrom = clock.now()
  }
  const end = (ending: FinalOutcome): void => {
    if (state === 'over') return
    state = 'over'
    stopTimer()
    if (ending.kind === 'done') node.answeredAt = clock.now()
    done(ending)
  }
  const checkTime = (): void => {
    const remainingMs = clockStart() + timeoutMs - clock.now()
    if (remainingMs > 0) {
      stopTimer = clock.after(remainingMs, checkTime)
      return
    }
    const message = `No answer within timeout-ms (${timeoutMs})`
    const detail = countedFrom === undefined ? 'It was still waiting for a worker.' : undefined
    state = 'over'
    withdraw()
    done({ kind: 'failed', failure: { code: 'MODEL_TIMEOUT', message, detail } })
  }

  let stopTimer = clock.after(timeoutMs, checkTime)
  const call = { parents, values, wantsValue, timeoutMs, wantedBy, onStart, onProgress }
  const listener = buffered((given) => {
    const failure = given.kind === 'done' ? failureIn(given.payload) : undefined
    const ending: FinalOutcome = failure === undefined ? given : { kind: 'failed', failure }
    if (state === 'submitting') clock.soon(() => end(ending))
    else end(ending)
  }, reservation)
  const request = { id: `${id}:${number}`, ...input, isSuspect, node: call }
  const withdraw = target.infer(request, listener)
  state = 'waiting'
  return () => {
    state = 'over'
    stopTimer()
    withdraw()
  }
}
