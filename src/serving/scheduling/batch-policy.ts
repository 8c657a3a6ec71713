export interface BatchLimits {
  readonly batchSize: number
  readonly maxBatchDelayMs: number
  /** Give each worker an equal share of the demand, instead of filling the first one's batch. */
  readonly spread: boolean
  /** Keep batches to about this long, so that only quick work shares a message to the worker. */
  readonly targetBatchMs?: number | undefined
}

export interface Demand {
  readonly queued: number
  readonly running: number
  readonly workers: number
  /** How long the oldest queued request has waited. */
  readonly waitedMs: number
}

export type BatchDecision = { readonly take: number } | { readonly waitMs: number }

/** What a free worker should do, given that at least one request is queued. */
export function decideBatch(limits: BatchLimits, demand: Demand): BatchDecision {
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

/** Of the time that its clients have left, a batch should take about this much. */
const deadlineShare = 0.6

/**
 * The most requests for the next batch, so that it ends while its clients still wait. `leftMs` is what
 * the last batch's middle client had when it began. Only a miss shrinks it: on some hardware a small
 * batch is no quicker.
 */
export function fitToDeadlines(
  most: number,
  last: { readonly size: number; readonly ms: number; readonly leftMs: number },
): number {
  if (!Number.isFinite(last.leftMs)) return Number.POSITIVE_INFINITY
  const fitting = Math.floor((last.size * deadlineShare * last.leftMs) / last.ms)
  return last.ms > last.leftMs ? Math.max(1, fitting) : Math.max(most, fitting)
}
