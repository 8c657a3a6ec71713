import type { Outcome, Timing } from './inference.js'
import type { NodeReport } from './run.js'
import type { ModelVersion, PreparedModel, Servable } from './servable.js'
import type { WorkflowPackage } from './workflow-package.js'

export interface ServedWorkflow extends Servable {
  readonly files: WorkflowPackage
  /** The models that it loaded for itself, by node name. */
  readonly ownModels: ReadonlyMap<string, ModelVersion>
  /** Runs that have been accepted and have not ended. */
  readonly pending: number
}

/** A workflow's own models, which start and stop with it. */
export interface ModelGroup {
  /** In the order of the candidates. */
  readonly members: readonly { readonly servable: ModelVersion; start(): Promise<void> }[]
  /** Waits for direct clients, and unloads. */
  retire(): Promise<unknown>
}

/** A workflow that has been checked, with all of its models, but holds no name or thread yet. */
export interface PreparedWorkflow {
  readonly name: string
  readonly files: WorkflowPackage
  readonly models: readonly PreparedModel[]
  /** Call either this or `discard`, once. */
  create(group: ModelGroup): ServedWorkflow
  discard(): Promise<void>
}

/** What one workflow reports, from its registration until `close`. */
export interface WorkflowObserver {
  runEnded(outcome: Outcome, timing: Timing): void
  attemptEnded(node: string, hasFailed: boolean): void
  nodeEnded(report: NodeReport): void
  close(): void
}

export type ObserveWorkflow = (
  name: string,
  nodes: readonly string[],
  pending: () => number,
) => WorkflowObserver
