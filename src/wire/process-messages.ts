import type { LossKind } from '../core/errors.js'
import type { ChunkReceipt, WorkerEvent } from './messages.js'
import type { TaskName, TaskOf } from './tasks.js'

export type ToWorker =
  | { [Name in TaskName]: { readonly kind: Name; readonly task: TaskOf<Name> } }[TaskName]
  | { readonly kind: 'receipt'; readonly receipt: ChunkReceipt }

export type FromWorker =
  | WorkerEvent
  | { readonly kind: 'result'; readonly value: unknown }
  | { readonly kind: 'error'; readonly message: string }

/**
 * A pipe beside the message channel, which works while the worker's main thread is blocked. The
 * worker ends itself when it closes, and sends a `VitalSign` as JSON on each line.
 */
export const lifelineDescriptor = 4

export type VitalSign =
  | { readonly residentBytes: number }
  | { readonly lastWords: string; readonly kind: LossKind }
  /** It got SIGTERM or SIGINT. */
  | { readonly dismissed: true }
