import type { MessagePort } from 'node:worker_threads'
import type { PackedBatch } from './batch.js'
import type { LoadReport, RunLimits, RunReport, WorkerSpec } from './messages.js'

/** The functions that a worker thread exports to piscina. */
export interface ThreadTasks {
  load(task: {
    readonly spec: WorkerSpec
    /** Carries `WorkerEvent`s one way and `ChunkReceipt`s the other. */
    readonly events: MessagePort
    readonly guardMemory: SharedArrayBuffer
  }): Promise<LoadReport>
  run(task: { readonly batch: PackedBatch; readonly limits: RunLimits }): Promise<RunReport>
  dispose(task: undefined): Promise<void>
}
