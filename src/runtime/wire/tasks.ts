import type { MessagePort } from 'node:worker_threads'
import type { StepOrder, StepResult } from '../../base/core/worker.js'
import type { PackedBatch } from './batch.js'
import type {
  ChunkReceipt,
  LoadReport,
  RunLimits,
  RunReport,
  WorkerEvent,
  WorkerSpec,
} from './messages.js'

/** What the server asks of a worker of any kind, one task at a time. */
export interface WorkerTasks {
  load(task: { readonly spec: WorkerSpec }): Promise<LoadReport>
  run(task: { readonly batch: PackedBatch; readonly limits: RunLimits }): Promise<RunReport>
  step(task: StepTask): Promise<StepResult>
  dispose(task: undefined): Promise<void>
}

/** A `StepOrder`, with those who join as a batch and their `keys`. */
export interface StepTask extends Omit<StepOrder, 'joining'> {
  readonly batch: PackedBatch
  readonly keys: readonly number[]
  readonly limits: RunLimits
}

export type TaskName = keyof WorkerTasks
export type TaskOf<Name extends TaskName> = Parameters<WorkerTasks[Name]>[0]
export type ResultOf<Name extends TaskName> = Awaited<ReturnType<WorkerTasks[Name]>>

export type ToWorker =
  | { [Name in TaskName]: { readonly kind: Name; readonly task: TaskOf<Name> } }[TaskName]
  | ChunkReceipt

export type FromWorker =
  | WorkerEvent
  | { readonly kind: 'result'; readonly value: unknown }
  | { readonly kind: 'error'; readonly message: string }

/** What a thread gets with its `load` task. */
export interface ThreadSetup {
  /** Carries the later tasks and their results, as a process's channel does. */
  readonly port: MessagePort
  readonly guardMemory: SharedArrayBuffer
  readonly hiddenVariables: readonly string[]
}
