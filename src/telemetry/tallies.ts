import type { LossKind } from '../core/errors.js'
import type { Outcome, Timing } from '../core/inference.js'
import type { ModelStatus } from '../core/servable.js'
import type { OutcomeCounts } from '../core/stats.js'
import type { TokenTally } from './token-tally.js'
import { UsageTally } from './usage-tally.js'

/** A histogram's counts. Observing is a few comparisons, with no labels to look up. */
export class Distribution {
  /** By bucket, not cumulative. The last is for what lies above every bound. */
  readonly counts: Float64Array
  sum = 0

  constructor(readonly bounds: readonly number[]) {
    this.counts = new Float64Array(bounds.length + 1)
  }

  observe(value: number): void {
    let bucket = 0
    while (value > (this.bounds[bucket] ?? Number.POSITIVE_INFINITY)) bucket += 1
    this.counts[bucket] = (this.counts[bucket] ?? 0) + 1
    this.sum += value
  }
}

export const secondsBounds = [
  0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800,
]
const batchSizeBounds = [1, 2, 4, 8, 16, 32, 64, 128, 256]

export function noOutcomes(): OutcomeCounts {
  return { ok: 0, invalid: 0, failed: 0, refused: 0, expired: 0, cancelled: 0 }
}

/** One model version's running totals, read when Prometheus scrapes. */
export class ModelTally {
  readonly outcomes = noOutcomes()
  readonly latency = new Distribution(secondsBounds)
  readonly queueTime = new Distribution(secondsBounds)
  readonly batchSize = new Distribution(batchSizeBounds)
  readonly usage = new UsageTally()
  readonly losses: Record<LossKind, number> = { crash: 0, hang: 0, memory: 0 }
  /** Only for a generator. */
  tokens: TokenTally | undefined

  constructor(
    readonly name: string,
    readonly version: string,
  ) {}

  requestEnded(outcome: Outcome, timing: Timing): void {
    const { queueMs, runMs, batchSize } = timing
    const ending = classify(outcome)
    this.usage.requestEnded(ending === 'ok', timing)
    this.outcomes[ending] += 1
    // A refusal takes no time, and would make an overloaded model look fast.
    if (batchSize === 0) return
    this.latency.observe((queueMs + runMs) / 1000)
    this.queueTime.observe(queueMs / 1000)
  }
}

/** What all versions of one name share. */
export class FamilyTally {
  readonly versions = new Map<string, ModelTally>()
  /** A version that is registered again while it still drains is here twice. */
  readonly statuses = new Set<() => ModelStatus>()
  undelivered = 0

  constructor(readonly name: string) {}
}

export function classify(outcome: Outcome): keyof OutcomeCounts {
  // A Python handler may answer with an error status, and not raise.
  if (outcome.kind !== 'failed') return classifyStatus(outcome.payload.head?.status ?? 200)
  const { code, status = 500 } = outcome.failure
  if (code === 'UNAVAILABLE') return 'refused'
  if (code === 'DEADLINE_EXCEEDED') return 'expired'
  if (code === 'CANCELLED') return 'cancelled'
  return classifyStatus(status)
}

function classifyStatus(status: number): keyof OutcomeCounts {
  if (status < 400) return 'ok'
  return status < 500 ? 'invalid' : 'failed'
}
