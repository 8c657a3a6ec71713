import { WorkerLoss } from '../../base/core/errors.js'
import type { Outcome } from '../../base/core/inference.js'
import type { BatchRunner, BatchTiming } from '../../base/core/worker.js'
import { adaptBatchSize, decideBatch } from './batch-policy.js'
import { QueueScheduler, type Ticket } from './queue-scheduler.js'
import type { Attachment, SchedulerLimits, SchedulerOptions } from './scheduler.js'
import { unanswered, watched } from './watched-run.js'

interface Slot {
  readonly runner: BatchRunner
  readonly onLost: (loss: WorkerLoss) => void
  /** Resolves when the current batch is over. */
  current: Promise<void> | undefined
}

/** The usual scheduler: one queue, from which any free worker takes a batch. */
export class Batcher extends QueueScheduler {
  readonly #slots = new Set<Slot>()
  readonly #free: Slot[] = []
  /** `limits` has the batch size that `targetBatchMs` allows just now. */
  #configured: SchedulerLimits

  constructor(options: SchedulerOptions) {
    super({ ...options, limits: startingLimits(options.limits) })
    this.#configured = options.limits
  }

  attach(runner: BatchRunner, onLost: Slot['onLost']): Attachment {
    const slot: Slot = { runner, onLost, current: undefined }
    this.#slots.add(slot)
    this.#free.push(slot)
    this.dispatch()
    return {
      get busy() {
        return slot.current !== undefined
      },
      detach: async () => {
        this.#remove(slot)
        await slot.current
      },
    }
  }

  override setLimits(limits: SchedulerLimits): void {
    this.#configured = limits
    super.setLimits(startingLimits(limits))
  }

  protected get workers(): number {
    return this.#slots.size
  }

  protected get room(): number {
    return this.#free.length * this.batchSize
  }

  protected startNext(limits: SchedulerLimits, now: number): number | boolean {
    const { oldest } = this.queue
    const slot = this.#free.at(-1)
    if (oldest === undefined || slot === undefined) return false
    const decision = decideBatch(limits, {
      queued: this.queue.length,
      running: this.running,
      workers: this.#slots.size,
      waitedMs: now - oldest.arrivedAt,
    })
    if ('waitMs' in decision) return decision.waitMs
    this.#free.pop()
    // A batch size that the user has set is obeyed.
    const most = limits.spread ? Math.min(decision.take, this.pace.fittingSize) : decision.take
    this.#start(slot, this.queue.take(most, this.pace.outlook(now)), now)
    return true
  }

  #start(slot: Slot, batch: readonly Ticket[], now: number): void {
    this.markStarted(batch, batch.length, now)
    slot.current = this.#run(slot.runner, batch).then((result) => {
      const loss = result instanceof WorkerLoss ? result : undefined
      slot.current = undefined
      if (result instanceof WorkerLoss) {
        this.#remove(slot)
        slot.onLost(result)
      } else {
        this.#learn(batch, now, result)
        if (this.#slots.has(slot)) this.#free.push(slot)
      }
      for (const ticket of batch) if (ticket.state !== 'ended') this.fail(ticket, unanswered(loss))
      if (this.queue.length >= this.batchSize) this.dispatch()
      else if (this.queue.length > 0) this.dispatchSoon()
    })
  }

  #run(runner: BatchRunner, batch: readonly Ticket[]): Promise<BatchTiming | WorkerLoss> {
    const timeoutMs = batch.reduce(
      (longest, { request }) => Math.max(longest, request.node?.timeoutMs ?? 0),
      this.limits.responseTimeoutMs,
    )
    const requests = batch.map((ticket) => ticket.request)
    return watched(this.clock, timeoutMs, (heard) => {
      const report = (index: number, outcome: Outcome): boolean => {
        heard()
        const ticket = batch[index]
        if (ticket !== undefined) this.deliver(ticket, outcome, this.clock.now())
        return ticket?.state === 'running'
      }
      return runner.run(requests, report, () => {
        heard()
        for (const { request } of [...batch, ...this.queue]) request.node?.onProgress()
      })
    })
  }

  #learn(batch: readonly Ticket[], startedAt: number, timing: BatchTiming): void {
    const [size, now] = [batch.length, this.clock.now()]
    const roundTripMs = now - startedAt
    this.pace.batchEnded(batch, startedAt, now)
    this.options.observer.batchEnded(size, roundTripMs, timing)
    if (this.#configured.targetBatchMs === undefined) return
    const batchSize = adaptBatchSize(this.#configured, this.batchSize, {
      size,
      ms: timing.workerMs,
      queued: this.queued,
    })
    if (batchSize !== this.batchSize) this.limits = { ...this.#configured, batchSize }
  }

  #remove(slot: Slot): void {
    this.#slots.delete(slot)
    const position = this.#free.indexOf(slot)
    if (position !== -1) this.#free.splice(position, 1)
  }
}

function startingLimits(limits: SchedulerLimits): SchedulerLimits {
  return limits.targetBatchMs === undefined ? limits : { ...limits, batchSize: 1 }
}
