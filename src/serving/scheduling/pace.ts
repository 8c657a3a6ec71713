import { fitToDeadlines } from './batch-policy.js'
import { ClientTimeoutEstimator } from './patience.js'
import { dueAt, type Outlook, type Waiting } from './queue-order.js'

/** How far each batch moves the estimate of a batch's time. */
const runSmoothing = 0.2

/** Learns how long a model's batches take and its clients wait, and so what size is in time. */
export class BatchTimeEstimator {
  readonly patience = new ClientTimeoutEstimator()
  #runMs = 0
  #fittingSize = Number.POSITIVE_INFINITY

  get runMs(): number {
    return this.#runMs
  }

  get fittingSize(): number {
    return this.#fittingSize
  }

  outlook(now: number): Outlook {
    return { now, runMs: this.#runMs, patienceMs: this.patience.at(now) }
  }

  batchEnded(batch: readonly Waiting[], startedAt: number, now: number): void {
    const [size, ms] = [batch.length, now - startedAt]
    const leftMs = dueAt(batch[size >> 1] as Waiting, this.patience.at(now)) - startedAt
    this.#fittingSize = fitToDeadlines(this.#fittingSize, { size, ms, leftMs })
    this.#runMs += (ms - this.#runMs) * (this.#runMs === 0 ? 1 : runSmoothing)
  }
}
