import { isUnavailable } from '../../base/core/errors.js'
import type { TrafficObserver } from '../../base/core/metrics.js'
import type { Demand } from './policy.js'

const minWindowMs = 2000
/** Over fewer service times, three slow requests at once would look like a high rate. */
const servicesPerWindow = 5

/** Turns a scheduler's events into rates. Between reads, an event costs an addition. */
export class DemandMeter {
  /** Between the last two reads: the requests that came, and the time that passed inside workers. */
  latest = { arrivals: 0, workerMs: 0 }
  #workerMs = 0
  #events = noEvents()
  /** The same, fading with age. */
  readonly #recent = noEvents()
  #serviceMs: number | undefined
  /** The time that workers have spent on requests that have not ended. */
  #unfinishedMs = 0
  #wasRunning = false
  #backlogMs = 0

  /** `observer`, with its events counted here too. */
  watch<Observer extends TrafficObserver>(observer: Observer, onArrival: () => void): Observer {
    return {
      ...observer,
      requestArrived: (request) => {
        onArrival()
        this.#events.arrivals += 1
        observer.requestArrived(request)
      },
      requestEnded: (request, outcome, timing) => {
        if (timing.batchSize > 0) this.#events.served += 1
        else if (outcome.kind === 'failed' && isUnavailable(outcome.failure))
          this.#events.rejections += 1
        observer.requestEnded(request, outcome, timing)
      },
      batchEnded: (size, roundTripMs, timing) => {
        this.#events.busyMs += roundTripMs
        this.#workerMs += timing.workerMs
        observer.batchEnded(size, roundTripMs, timing)
      },
    }
  }

  /** `busy` workers have a batch just now. */
  read(
    sinceMs: number,
    now: Pick<Demand, 'backlog' | 'running'> & { readonly busy: number },
  ): Demand {
    const [events, recent] = [this.#events, this.#recent]
    this.#events = noEvents()
    const windowMs = Math.max(minWindowMs, servicesPerWindow * (this.#serviceMs ?? 0))
    for (const key of ['arrivals', 'rejections', 'served', 'busyMs'] as const)
      recent[key] = recent[key] * Math.exp(-sinceMs / windowMs) + events[key]
    if (events.served > 0 && recent.busyMs > 0) this.#serviceMs = recent.busyMs / recent.served
    const isStalled = events.served === 0 && now.running > 0 && this.#wasRunning
    this.#wasRunning = now.running > 0
    // Unlike a round trip, this has no time in which the HTTP thread was behind.
    const workerMs = this.#workerMs || (isStalled ? sinceMs * now.busy : 0)
    this.latest = { arrivals: events.arrivals, workerMs }
    this.#workerMs = 0
    this.#unfinishedMs = isStalled ? this.#unfinishedMs + sinceMs * now.busy : 0
    this.#backlogMs = now.backlog > 0 ? this.#backlogMs + sinceMs : 0
    const soFarMs = this.#unfinishedMs / Math.max(1, now.running)
    return {
      backlog: now.backlog,
      running: now.running,
      arrivalRate: (recent.arrivals * 1000) / windowMs,
      rejectionRate: events.rejections === 0 ? 0 : (recent.rejections * 1000) / windowMs,
      serviceMs: Math.max(soFarMs, this.#serviceMs ?? 0),
      // Requests may also have become far slower than the earlier ones.
      isServiceKnown:
        this.#serviceMs !== undefined && soFarMs <= servicesPerWindow * this.#serviceMs,
      backlogMs: this.#backlogMs,
    }
  }
}

function noEvents(): Record<'arrivals' | 'rejections' | 'served' | 'busyMs', number> {
  return { arrivals: 0, rejections: 0, served: 0, busyMs: 0 }
}

/** How much of its weight an earlier read keeps. */
const fading = 0.9
/** The kernel counts a process's time in steps of 10 ms, and a first request also compiles code. */
const minBusyMs = 100

/** Learns whether busy workers compute, or wait for something else. */
export class ComputingShare {
  #last: ReadonlyMap<number, number> = new Map()
  #computedMs = 0
  #busyMs = 0

  /** `computed` has each worker's total so far. Undefined while too little is known. */
  learn(computed: ReadonlyMap<number, number> | undefined, busyMs: number): number | undefined {
    if (computed === undefined) return 1
    // A worker that has just joined has no earlier total.
    if (busyMs > 0 && [...computed.keys()].every((id) => this.#last.has(id))) {
      const fresh = [...computed].reduce(
        (sum, [id, ms]) => sum + ms - (this.#last.get(id) ?? ms),
        0,
      )
      const kept = this.#busyMs < 4 * minBusyMs ? 1 : fading
      this.#computedMs = this.#computedMs * kept + fresh
      this.#busyMs = this.#busyMs * kept + busyMs
    }
    this.#last = computed
    if (this.#busyMs < minBusyMs) return undefined
    return Math.min(1, this.#computedMs / this.#busyMs)
  }
}
