import type { Clock } from './clock.js'
import type { Failure } from './errors.js'

export type MemoryKind = 'request' | 'result' | 'response'

/** The other end of a request's connection. */
export interface Peer {
  /** It moves as the client sends or reads. Undefined while the server is not waiting for it. */
  readonly position: number | undefined
  /** Ends the request, to free what it holds. */
  drop(): void
}

export const noMemory: Failure = {
  code: 'UNAVAILABLE',
  message: 'The server has no memory free for this request.',
  detail: 'Other requests hold all of request_memory_budget. Try again later, or raise it.',
}

const checkMs = 250
/** A client has stalled once it has moved less than `minProgressBytes` in this many checks. */
const stalledChecks = 3
const minProgressBytes = 16 * 1024

interface Progress {
  readonly peer: Peer
  position: number | undefined
  idleChecks: number
}

/** The memory budget's account of what is held for requests, on every port. */
export class RequestMemory {
  readonly bytesByKind: Record<MemoryKind, number> = { request: 0, result: 0, response: 0 }
  /** Those that may be waiting for their client. */
  readonly watched = new Map<Reservation, Progress>()
  bytes = 0
  /** One request at a time may outgrow the budget, so that any of an allowed size can be served. */
  #oversize: Reservation | undefined
  #isChecking = false

  constructor(
    readonly limitBytes: number,
    /** For what has no size limit of its own: a workflow's results, or a stream's unread chunks. */
    readonly maxBacklogBytes: number,
    private readonly clock: Clock,
  ) {}

  /** Drops stalled clients, the longest stalled first, if that is what it takes. */
  makeRoom(reservation: Reservation, bytes: number): boolean {
    if (this.#fits(reservation, bytes)) return true
    const stalled = [...this.watched]
      .filter(([other, { idleChecks }]) => other !== reservation && idleChecks >= stalledChecks)
      .sort(([a, one], [b, other]) => other.idleChecks - one.idleChecks || b.bytes - a.bytes)
    for (const [other, { peer }] of stalled) {
      if (peer.position === undefined) continue
      other.close()
      peer.drop()
      if (this.#fits(reservation, bytes)) return true
    }
    return false
  }

  watch(reservation: Reservation, peer: Peer): void {
    if (this.watched.has(reservation)) return
    this.watched.set(reservation, { peer, position: peer.position, idleChecks: 0 })
    if (!this.#isChecking) this.#checkLater()
  }

  /** A request must leave room for four more of its size, so large ones never crowd out smaller. */
  #fits(reservation: Reservation, bytes: number): boolean {
    const { limitBytes } = this
    const size = reservation.bytes + bytes
    const excess = Math.max(0, (this.#oversize?.bytes ?? 0) - limitBytes / 2)
    if (size <= limitBytes / 2)
      return this.bytes - excess + bytes + Math.min(4 * size, limitBytes / 4) <= limitBytes
    if (excess === 0) this.#oversize = reservation
    return this.#oversize === reservation
  }

  /** Checks are counted, and not time, so a blocked server does not count against a client. */
  #checkLater(): void {
    this.#isChecking = this.watched.size > 0
    if (!this.#isChecking) return
    this.clock.after(checkMs, () => {
      for (const progress of this.watched.values()) {
        const { position } = progress.peer
        const moved = Math.abs((position ?? Number.NaN) - (progress.position ?? Number.NaN))
        if (moved < minProgressBytes) progress.idleChecks += 1
        else Object.assign(progress, { position, idleChecks: 0 })
      }
      this.#checkLater()
    })
  }
}

/** What one request holds. Once it is closed, nothing counts, so late work cannot leak. */
export class Reservation {
  bytes = 0
  readonly #byKind: Record<MemoryKind, number> = { request: 0, result: 0, response: 0 }
  #isClosed = false

  constructor(readonly memory: RequestMemory) {}

  /** Returns false, and counts nothing, if there is no room. */
  reserve(kind: MemoryKind, bytes: number): boolean {
    if (!this.#isClosed && !this.memory.makeRoom(this, bytes)) return false
    this.add(kind, bytes)
    return true
  }

  /** For bytes that cannot be refused. */
  add(kind: MemoryKind, bytes: number): void {
    if (this.#isClosed) return
    this.#byKind[kind] += bytes
    this.bytes += bytes
    this.memory.bytesByKind[kind] += bytes
    this.memory.bytes += bytes
  }

  release(kind: MemoryKind, bytes = this.#byKind[kind]): void {
    this.add(kind, -bytes)
  }

  bytesOf(kind: MemoryKind): number {
    return this.#byKind[kind]
  }

  /** From now on, a client that stalls may be dropped when room is short. */
  watch(peer: Peer): void {
    if (!this.#isClosed) this.memory.watch(this, peer)
  }

  close(): void {
    this.release('request')
    this.release('result')
    this.release('response')
    this.#isClosed = true
    this.memory.watched.delete(this)
  }
}
