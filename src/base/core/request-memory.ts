import type { Clock } from './clock.js'
import type { Failure } from './errors.js'

export type MemoryKind = 'overhead' | 'body' | 'result' | 'response'

/** The client's end of a request. */
export interface Peer {
  /** How many bytes it has sent or read. Undefined unless the server is waiting for it. */
  readonly position: number | undefined
  /** How long its position may stand still though it is moving, if that is over half a second. */
  readonly graceMs?: number | undefined
  /** Ends the request, to free what it holds. */
  drop(): void
}

export const noMemory: Failure = {
  code: 'REQUEST_MEMORY_FULL',
  message: 'The server has no memory free for this request.',
  detail: 'Other requests hold request_memory_budget. Try again later, or raise it.',
}

/** About what a request's objects and headers take. A response of this size needs no more. */
export const requestOverheadBytes = 8 * 1024
/** About what it takes to keep one chunk, however short. */
export const chunkOverheadBytes = 256

const checkMs = 250
/** A client has stalled once it has moved less than `minProgressBytes` in this long. */
const stalledMs = 500
const minProgressBytes = 16 * 1024
/** Past this, only size decides who is dropped first. */
const maxIdleMs = 10_000
/** What is read of an upload that waits. A request below this size is small. */
const smallBytes = 128 * 1024
/** An upload waits this long at most, and less if no other is let in meanwhile. */
const maxWaitMs = 10_000
const maxStandstillMs = 2000

interface WaitingUpload {
  readonly bytes: number
  readonly done: (rejection: Failure | undefined) => void
  waitedMs: number
}

/** The memory budget's account of what is held for requests, on every port. */
export class RequestMemory {
  readonly bytesByKind = noBytes()
  /** Not a Set: its old tables would keep ended requests alive, which costs a tenth of the rate. */
  readonly #reservations: Reservation[] = []
  bytes = 0
  /** One request at a time may outgrow the budget, so that any of an allowed size can be served. */
  #oversize: Reservation | undefined
  readonly #waiting = new Map<Reservation, WaitingUpload>()
  #standstillMs = 0
  #isChecking = false

  constructor(
    readonly limitBytes: number,
    /** For what has no size limit of its own: a workflow's results, or a stream's unread chunks. */
    readonly maxBacklogBytes: number,
    private readonly clock: Clock,
  ) {}

  /** The caller must close it. A job has no peer. */
  open(peer?: Peer): Reservation {
    const reservation = new Reservation(this, peer)
    reservation.index = this.#reservations.push(reservation) - 1
    reservation.add('overhead', requestOverheadBytes)
    if (!this.#isChecking) this.#checkLater()
    return reservation
  }

  forget(reservation: Reservation): void {
    const last = this.#reservations.pop() as Reservation
    if (last !== reservation) this.#reservations[reservation.index] = last
    last.index = reservation.index
    reservation.index = -1
  }

  /** Drops stalled clients if that is enough: first those that have held the most for longest. */
  makeRoom(reservation: Reservation, bytes: number): boolean {
    const shortfall = this.#shortfall(reservation, bytes)
    if (shortfall <= 0) return true
    // A large request would end many small ones that are only pausing, and gain little.
    const minBytes = reservation.bytes + bytes < smallBytes ? 0 : smallBytes
    const stalled = this.#reservations.filter(
      (it) => it !== reservation && it.bytes >= minBytes && it.isStalled,
    )
    if (stalled.reduce((sum, it) => sum + it.bytes, 0) < shortfall) return false
    for (const other of stalled.sort((a, b) => b.bytes * b.idleMs - a.bytes * a.idleMs)) {
      other.drop()
      if (this.#shortfall(reservation, bytes) <= 0) return true
    }
    return false
  }

  /** Reserves a body before it is read, which slows its client if there is no room yet. */
  awaitRoom(reservation: Reservation, bytes: number, done: WaitingUpload['done']): void {
    const rejection = reservation.reserve('body', bytes)
    const mayWait = bytes > smallBytes && this.#waiting.size * smallBytes < this.limitBytes / 8
    if (rejection === undefined || !mayWait || reservation.reserve('overhead', smallBytes)) {
      done(rejection)
      return
    }
    if (this.#waiting.size === 0) this.#standstillMs = 0
    this.#waiting.set(reservation, { bytes, done, waitedMs: 0 })
  }

  /** Later, so that what a request frees is there for its own response first. */
  noteRelease(): void {
    if (this.#waiting.size > 0) this.clock.after(0, () => this.#admit(0))
  }

  #admit(elapsedMs: number): void {
    this.#standstillMs += elapsedMs
    for (const [reservation, upload] of this.#waiting) {
      upload.waitedMs += elapsedMs
      const rejection = reservation.reserve('body', upload.bytes)
      if (rejection === undefined) this.#standstillMs = 0
      const isLate =
        upload.waitedMs >= maxWaitMs ||
        Math.min(upload.waitedMs, this.#standstillMs) >= maxStandstillMs
      if (rejection !== undefined && !isLate && reservation.index !== -1) continue
      this.#waiting.delete(reservation)
      reservation.release('overhead', smallBytes)
      upload.done(rejection)
    }
  }

  /** A request must leave room for four more of its size, so large ones never crowd out smaller. */
  #shortfall(reservation: Reservation, bytes: number): number {
    const { limitBytes } = this
    const size = reservation.bytes + bytes
    const excess = Math.max(0, (this.#oversize?.bytes ?? 0) - limitBytes / 2)
    // Uploads that wait take from this room, or they would fail the ones that are ahead of them.
    const maxRoom = limitBytes / 4 - this.#waiting.size * (smallBytes + requestOverheadBytes)
    if (size <= limitBytes / 2)
      return this.bytes - excess + bytes + Math.min(4 * size, maxRoom) - limitBytes
    if (excess > 0) return this.#oversize === reservation ? 0 : excess
    // It then counts as half of the budget, and the others must leave an eighth free.
    const shortfall = this.bytes - reservation.bytes - (limitBytes * 3) / 8
    if (shortfall <= 0) this.#oversize = reservation
    return shortfall
  }

  /** Checks are counted, and not time, so a blocked server does not count against a client. */
  #checkLater(): void {
    this.#isChecking = this.#reservations.length > 0
    if (!this.#isChecking) return
    this.clock.after(checkMs, () => {
      for (const reservation of this.#reservations) reservation.checkProgress()
      this.#admit(checkMs)
      this.#checkLater()
    })
  }
}

/** What one request holds. Once it is closed nothing counts, so work that ends late cannot leak. */
export class Reservation {
  bytes = 0
  idleMs = 0
  /** Among those that are open. */
  index = -1
  readonly #byKind = noBytes()
  #position: number | undefined
  #owners = 1

  constructor(
    readonly memory: RequestMemory,
    private readonly peer: Peer | undefined,
  ) {}

  get isStalled(): boolean {
    return this.idleMs >= (this.peer?.graceMs ?? stalledMs) && !this.#hasMoved(this.peer?.position)
  }

  bytesOf(kind: MemoryKind): number {
    return this.#byKind[kind]
  }

  /** Counts the bytes, or else gives the rejection. Work for a client that has gone gets no more. */
  reserve(kind: MemoryKind, bytes: number): Failure | undefined {
    if (this.#owners <= 0 || !this.memory.makeRoom(this, bytes)) return noMemory
    this.add(kind, bytes)
    return undefined
  }

  /** As `reserve`, for one more piece of what has no size limit of its own. */
  reserveBacklog(kind: MemoryKind, bytes: number): Failure | undefined {
    const { maxBacklogBytes } = this.memory
    const held = this.#byKind[kind]
    if (held === 0 || held + bytes <= maxBacklogBytes) return this.reserve(kind, bytes)
    const message = `The request's ${kind}s hold over ${maxBacklogBytes} bytes at once.`
    return { code: 'INTERNAL', message, detail: 'Ask for less, or raise request_memory_budget.' }
  }

  /** As `reserve`, for a body that is about to be parsed, which can take many times its length. */
  reserveParsed(bytes: number): Failure | undefined {
    const { maxBacklogBytes } = this.memory
    if (bytes <= maxBacklogBytes) return this.reserve('body', bytes)
    const message = `The request has too many values: parsed, they would take over ${maxBacklogBytes} bytes.`
    const detail = 'Send fewer at once, or raise request_memory_budget.'
    return { code: 'REQUEST_TOO_LARGE', message, detail }
  }

  /** For bytes that cannot be rejected. */
  add(kind: MemoryKind, bytes: number): void {
    if (bytes === 0 || this.#owners <= 0) return
    this.#byKind[kind] += bytes
    this.bytes += bytes
    this.memory.bytesByKind[kind] += bytes
    this.memory.bytes += bytes
  }

  release(kind: MemoryKind, bytes = this.#byKind[kind]): void {
    this.add(kind, -bytes)
    if (bytes > smallBytes) this.memory.noteRelease()
  }

  /** For work that keeps the bytes though the client has gone. It then takes one more `close`. */
  retain(): void {
    if (this.#owners > 0) this.#owners += 1
  }

  close(): void {
    if (this.#owners === 1) {
      this.release('overhead')
      this.release('body')
      this.release('result')
      this.release('response')
      this.memory.forget(this)
    }
    this.#owners -= 1
  }

  drop(): void {
    this.close()
    this.peer?.drop()
  }

  checkProgress(): void {
    const position = this.peer?.position
    if (this.#hasMoved(position)) {
      this.#position = position
      this.idleMs = 0
    } else if (this.idleMs < maxIdleMs) {
      this.idleMs += checkMs
    }
  }

  #hasMoved(position: number | undefined): boolean {
    if (position === undefined || this.#position === undefined) return true
    return Math.abs(position - this.#position) >= minProgressBytes
  }
}

function noBytes(): Record<MemoryKind, number> {
  return { overhead: 0, body: 0, result: 0, response: 0 }
}
