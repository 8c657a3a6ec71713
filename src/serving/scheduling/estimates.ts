import { dueAt, type Estimates, type Waiting } from './request-queue.js'

/** How far each batch moves the estimate of a batch's time. */
const runSmoothing = 0.2
/** Of the time that its clients have left, a batch should take about this much. */
const deadlineShare = 0.6

/** Learns how long a model's batches take, and so what batch size ends while its clients still wait. */
export class BatchTimeEstimator {
  readonly clientTimeout = new ClientTimeoutEstimator()
  runMs = 0
  maxBatchSize = Number.POSITIVE_INFINITY

  at(now: number): Estimates {
    return { now, runMs: this.runMs, clientWaitMs: this.clientTimeout.at(now) }
  }

  batchEnded(batch: readonly Waiting[], startedAt: number, now: number): void {
    const ms = now - startedAt
    const middle = batch[batch.length >> 1] as Waiting
    const leftMs = dueAt(middle, this.clientTimeout.at(now)) - startedAt
    const fitting = Math.floor((batch.length * deadlineShare * leftMs) / ms)
    // Only a missed deadline shrinks it: on some hardware a small batch is no quicker.
    this.maxBatchSize = Math.max(ms > leftMs ? 1 : this.maxBatchSize, fitting)
    this.runMs += (ms - this.runMs) * (this.runMs === 0 ? 1 : runSmoothing)
  }
}

const minDisconnects = 8
const maxDisconnects = 16
const minValidMs = 5000

/** Learns how long clients wait before they disconnect, since most never say. */
export class ClientTimeoutEstimator {
  readonly #disconnects: { readonly at: number; readonly waitedMs: number }[] = []
  #medianMs = Number.POSITIVE_INFINITY
  #validUntil = Number.NEGATIVE_INFINITY

  disconnected(waitedMs: number, now: number): void {
    if (this.#disconnects.push({ at: now, waitedMs }) > maxDisconnects) this.#disconnects.shift()
    const recent = this.#disconnects.slice(-minDisconnects)
    if (recent.length < minDisconnects) return
    const waits = recent.map((it) => it.waitedMs).sort((one, other) => one - other)
    this.#medianMs = waits[minDisconnects / 2] as number
    this.#validUntil = (recent[0]?.at ?? now) + Math.max(minValidMs, 4 * this.#medianMs)
  }

  /** Each client that waited longer cancels a disconnect: one that dies drops its requests at any age. */
  responded(waitedMs: number): void {
    if (waitedMs <= this.#medianMs) return
    this.#disconnects.shift()
    if (this.#disconnects.length < minDisconnects) this.#medianMs = Number.POSITIVE_INFINITY
  }

  /** Infinite unless several clients have disconnected lately. */
  at(now: number): number {
    return now < this.#validUntil ? this.#medianMs : Number.POSITIVE_INFINITY
  }
}
