import type { Timing } from '../core/inference.js'
import type { Usage } from '../core/observer.js'
import type { BatchTiming } from '../core/worker.js'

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
