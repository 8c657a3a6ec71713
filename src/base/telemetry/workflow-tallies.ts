import type { Outcome, Timing } from '../core/inference.js'
import type { NodeReport } from '../core/run.js'
import type { WorkflowObserver } from '../core/workflow.js'
import { classify, Distribution, noOutcomes, secondsBounds, UsageTally } from './tallies.js'

export class NodeTally {
  readonly duration = new Distribution(secondsBounds)
  attempts = 0
  errors = 0
  skips = 0
}

/** One workflow name's running totals. A replacement goes on with them. */
export class WorkflowTally implements Omit<WorkflowObserver, 'close'> {
  readonly outcomes = noOutcomes()
  readonly duration = new Distribution(secondsBounds)
  readonly usage = new UsageTally()
  readonly nodes = new Map<string, NodeTally>()
  /** One for each workflow of this name that is loaded: two during a replacement. */
  readonly holders = new Set<{ readonly nodes: readonly string[]; pending(): number }>()
  undelivered = 0

  constructor(readonly name: string) {}

  /** Keeps a tally for each node that a holder has, and for no other. */
  refreshNodes(): void {
    const names = new Set([...this.holders].flatMap(({ nodes }) => nodes))
    for (const name of names) if (!this.nodes.has(name)) this.nodes.set(name, new NodeTally())
    for (const name of this.nodes.keys()) if (!names.has(name)) this.nodes.delete(name)
  }

  runEnded(outcome: Outcome, timing: Timing): void {
    const { runMs, nodes } = timing
    const ending = classify(outcome)
    this.usage.requestEnded(ending === 'ok', timing)
    if (outcome.kind === 'done') this.usage.batchEnded(1, { workerMs: runMs })
    this.outcomes[ending] += 1
    if (nodes !== undefined) this.duration.observe(runMs / 1000)
  }

  attemptEnded(name: string, hasFailed: boolean): void {
    const node = this.nodes.get(name)
    if (node === undefined) return
    node.attempts += 1
    if (hasFailed) node.errors += 1
  }

  nodeEnded({ name, state, ms }: NodeReport): void {
    const node = this.nodes.get(name)
    if (node === undefined || state === 'cancelled') return
    if (state === 'skipped') node.skips += 1
    else node.duration.observe(ms / 1000)
  }
}
