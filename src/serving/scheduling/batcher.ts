import { WorkerLoss } from '../../base/core/errors.js'
import type { Outcome } from '../../base/core/inference.js'
import type { BatchResult, BatchRunner, BatchTiming } from '../../base/core/worker.js'
import {
  type Attachment,
  QueueScheduler,
  type ScheduledRequest,
  type SchedulerLimits,
  type SchedulerOptions,
  withResponseTimeout,
  workerDied,
} from './scheduler.js'

export interface BatchLimits {
  readonly batchSize: number
  readonly maxBatchDelayMs: number
  /** Give each worker an equal share of the demand, instead of filling the first one's batch. */
  readonly spread: boolean
  /** Keep batches to about this long, so that only quick work shares a message to the worker. */
  readonly targetBatchMs?: number | undefined
}

export interface QueueState {
  readonly queued: number
  readonly running: number
  readonly workers: number
  /** How long the oldest queued request has waited. */
  readonly waitedMs: number
}

export type BatchDecision = { readonly take: number } | { readonly waitMs: number }

/** What a free worker should do, given that at least one request is queued. */
export function decideBatch(limits: BatchLimits, demand: QueueState): BatchDecision {
  const { queued, running, workers, waitedMs } = demand
  if (queued < limits.batchSize && waitedMs < limits.maxBatchDelayMs) {
    return { waitMs: limits.maxBatchDelayMs - waitedMs }
  }
  const share = limits.spread ? Math.ceil((queued + running) / workers) : queued
  return { take: Math.min(queued, share, limits.batchSize) }
}

/** The size limit after a batch. It grows only while batches are full and quick and others wait. */
export function adaptBatchSize(
  { batchSize, targetBatchMs = Number.POSITIVE_INFINITY }: BatchLimits,
  limit: number,
  last: { readonly size: number; readonly ms: number; readonly queued: number },
): number {
  if (last.ms > targetBatchMs) return Math.max(1, Math.floor((last.size * targetBatchMs) / last.ms))
  return last.size >= limit && last.queued > 0 ? Math.min(batchSize, limit * 2) : limit
}

/** Its first rerun may itself meet a kill from outside, or another model's crash. */
const maxReruns = 2
const minLoneBatches = 16

interface Slot {
  readonly runner: BatchRunner
  readonly onLost: (loss: WorkerLoss) => void
  /** Resolves when the current batch is over. */
  current: Promise<void> | undefined
}

/** The default scheduler: one queue, from which any free worker takes a batch. */
export class Batcher extends QueueScheduler {
  readonly #slots = new Set<Slot>()
  readonly #free: Slot[] = []
  /** `limits` has the batch size that `targetBatchMs` allows just now. */
  #configured: SchedulerLimits
  /** The latest batches that had one request, with no other waiting. */
  #loneBatches = 0
  #isRerunning = false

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

  protected override get expectsNoOthers(): boolean {
    return this.#loneBatches >= minLoneBatches && this.running === 0
  }

  protected startNext(limits: SchedulerLimits, now: number): number | boolean {
    const { oldest } = this.queue
    const slot = this.#free.at(-1)
    if (oldest === undefined || slot === undefined) return false
    // One that runs again does so with nothing beside it, and has no batch to wait for.
    if (this.running > 0 && (this.#isRerunning || oldest.reruns > 0)) return false
    const decision = decideBatch(oldest.reruns > 0 ? { ...limits, maxBatchDelayMs: 0 } : limits, {
      queued: this.queue.length,
      running: this.running,
      workers: this.#slots.size,
      waitedMs: now - oldest.arrivedAt,
    })
    if ('waitMs' in decision) return decision.waitMs
    this.#free.pop()
    // A batch size that the user has set is obeyed.
    const max = limits.spread ? Math.min(decision.take, this.estimator.maxBatchSize) : decision.take
    this.#start(slot, this.queue.take(max, this.estimator.at(now)), now)
    return true
  }

  #start(slot: Slot, batch: readonly ScheduledRequest[], now: number): void {
    this.markStarted(batch, batch.length, now)
    this.#isRerunning = Boolean(batch[0]?.reruns)
    slot.current = this.#run(slot.runner, batch).then((result) =>
      result instanceof WorkerLoss
        ? this.#onLoss(slot, batch, result)
        : this.#onResult(slot, batch, result, now),
    )
  }

  #onResult(
    slot: Slot,
    batch: readonly ScheduledRequest[],
    result: BatchResult,
    startedAt: number,
  ): void {
    const now = this.clock.now()
    this.#learn(batch, startedAt, now, result)
    this.#release(slot)
    // The worker starts on its next batch while these responses are written, unless that would be far smaller.
    if (2 * this.queue.length > batch.length) this.dispatch()
    for (const [index, outcome] of result.outcomes ?? [])
      this.deliver(batch[index] as ScheduledRequest, outcome, now)
    this.options.observer.batchEnded(batch.length, now - startedAt, result)
    for (const entry of batch) if (entry.state !== 'ended') this.fail(entry, workerDied(undefined))
    if (this.queue.length > 0) this.dispatchSoon()
  }

  async #onLoss(slot: Slot, batch: readonly ScheduledRequest[], loss: WorkerLoss): Promise<void> {
    const { runner } = slot
    const failAll = (): void => {
      for (const entry of batch) if (entry.state === 'running') this.fail(entry, workerDied(loss))
    }
    if (loss.kind === 'hang' && runner.cancel !== undefined) {
      const cancelled = runner.cancel()
      failAll()
      if (await cancelled) {
        this.options.onCancelled?.(loss)
        this.#release(slot)
        return this.dispatch()
      }
    }
    slot.current = undefined
    this.#remove(slot)
    slot.onLost(loss)
    // Each runs alone next, so that in the end only the request that is the cause fails.
    const mayBeInnocent = batch.length > 1 || (loss.suspects ?? 1) > 1
    const again =
      runner.isRepeatable && mayBeInnocent && this.rejectionCause === undefined
        ? batch.filter((it) => it.state === 'running' && !it.hasChunks && it.reruns < maxReruns)
        : []
    this.queueAgain(again)
    failAll()
    this.dispatch()
  }

  #release(slot: Slot): void {
    slot.current = undefined
    if (this.#slots.has(slot)) this.#free.push(slot)
  }

  #run(runner: BatchRunner, batch: readonly ScheduledRequest[]): Promise<BatchResult | WorkerLoss> {
    const timeoutMs = batch.reduce(
      (longest, { request }) => Math.max(longest, request.node?.timeoutMs ?? 0),
      this.limits.responseTimeoutMs,
    )
    const requests = batch.map((entry) => entry.request)
    return withResponseTimeout(this.clock, timeoutMs, (keepAlive) => {
      const report = (index: number, outcome: Outcome): boolean => {
        keepAlive()
        const entry = batch[index]
        if (entry !== undefined) this.deliver(entry, outcome, this.clock.now())
        return entry?.state === 'running'
      }
      return runner.run(requests, report, () => {
        keepAlive()
        for (const { request } of [...batch, ...this.queue]) request.node?.onProgress()
        return [...batch.keys()].filter((index) => batch[index]?.state === 'ended')
      })
    })
  }

  #learn(
    batch: readonly ScheduledRequest[],
    startedAt: number,
    now: number,
    timing: BatchTiming,
  ): void {
    this.estimator.batchEnded(batch, startedAt, now)
    this.#loneBatches = this.running + this.queued === 1 ? this.#loneBatches + 1 : 0
    if (this.#configured.targetBatchMs === undefined) return
    const batchSize = adaptBatchSize(this.#configured, this.batchSize, {
      size: batch.length,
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
