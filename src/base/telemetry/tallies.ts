import { isClientError, isTimeout, isUnavailable, type LossKind } from '../core/errors.js'
import type { Outcome, Timing } from '../core/inference.js'
import type { TokenObserver, Usage } from '../core/metrics.js'
import type { ModelStatus } from '../core/servable.js'
import type { OutcomeCounts } from '../core/stats.js'
import type { BatchTiming, CacheUse } from '../core/worker.js'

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
export class ModelCounters {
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
  readonly versions = new Map<string, ModelCounters>()
  /** A version that is registered again while it still drains is here twice. */
  readonly statuses = new Set<() => ModelStatus>()
  undelivered = 0

  constructor(readonly name: string) {}
}

export function classify(outcome: Outcome): keyof OutcomeCounts {
  // A Python handler may answer with an error status, and not raise.
  if (outcome.kind !== 'failed') return classifyStatus(outcome.payload.head?.status ?? 200)
  const { failure } = outcome
  if (isUnavailable(failure)) return 'refused'
  if (isTimeout(failure.code)) return 'expired'
  if (failure.code === 'CANCELLED') return 'cancelled'
  return isClientError(failure) ? 'invalid' : 'failed'
}

function classifyStatus(status: number): keyof OutcomeCounts {
  if (status < 400) return 'ok'
  return status < 500 ? 'invalid' : 'failed'
}

const rateBounds = [1, 2.5, 5, 10, 25, 50, 100, 250, 500, 1000, 2500]

/** A generator's running totals. */
export class TokenTally implements TokenObserver {
  prompt = 0
  generated = 0
  cache: CacheUse = { held: 0, budget: 0 }
  readonly timeToFirst = new Distribution(secondsBounds)
  readonly rate = new Distribution(rateBounds)

  tokensHandled(prompt: number, generated: number): void {
    this.prompt += prompt
    this.generated += generated
  }

  firstToken(sinceArrivalMs: number): void {
    this.timeToFirst.observe(sinceArrivalMs / 1000)
  }

  generationEnded(tokensPerSecond: number): void {
    this.rate.observe(tokensPerSecond)
  }

  cacheChanged(use: CacheUse): void {
    this.cache = use
  }
}

class Stage {
  count = 0
  ms = 0

  add(count: number, eachMs: number): void {
    this.count += count
    this.ms += count * eachMs
  }
}

/** The totals behind Triton's statistics. */
export class UsageTally implements Usage {
  lastAt = 0
  rows = 0
  runs = 0
  readonly stages = {
    succeeded: new Stage(),
    failed: new Stage(),
    queued: new Stage(),
    preparing: new Stage(),
    running: new Stage(),
    finishing: new Stage(),
  }

  requestEnded(hasSucceeded: boolean, { queueMs, runMs }: Timing): void {
    this.stages[hasSucceeded ? 'succeeded' : 'failed'].add(1, queueMs + runMs)
    if (hasSucceeded) this.stages.queued.add(1, queueMs)
  }

  /** A handler with no ONNX model stands for the model, and each request for a row. */
  batchEnded(size: number, { workerMs, model }: Pick<BatchTiming, 'workerMs' | 'model'>): void {
    const { runs = 1, rows = size, leadMs = 0, runMs = workerMs } = model ?? {}
    this.lastAt = Date.now()
    this.rows += rows
    this.runs += runs
    this.stages.preparing.add(size, leadMs)
    this.stages.running.add(size, runMs)
    this.stages.finishing.add(size, Math.max(0, workerMs - leadMs - runMs))
  }
}
