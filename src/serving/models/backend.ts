import type { Logger } from '../../base/core/logger.js'
import type { Scratch } from '../../base/core/model-package.js'
import type { PythonSettings } from '../../base/core/python.js'
import type { HandlerKind, ModelSpec } from '../../base/core/servable.js'
import type { GpuInventory } from '../../base/system/gpus.js'
import type { PythonWorkerOptions } from '../workers/python-worker.js'
import type { Worker } from '../workers/worker.js'
import type { DeviceOption } from './device-plan.js'
import type { ModelFileFacts } from './model-file.js'
import type { WorkerOrder } from './model-plan.js'

export type WorkerHooks = Pick<PythonWorkerOptions, 'runLimits' | 'share' | 'onMetric'>

/** What it takes to start one model's workers, in whichever language its handler is. */
export interface Backend {
  readonly handlerKind: HandlerKind
  /** Its workers hold their requests, and go a token at a time. */
  readonly generates?: boolean
  readonly file: ModelFileFacts
  readonly devices: readonly DeviceOption[]
  createWorker(order: WorkerOrder, hooks: WorkerHooks, logger: Logger): Worker
  /** Removes what was made for the workers. */
  release(): Promise<void>
}

export interface KitSettings {
  readonly gpus: GpuInventory
  readonly numberOfGpu: number | undefined
  readonly scratch: Scratch
  readonly decodeBodies: boolean
  readonly maxResponseBytes: number
  readonly hiddenVariables: readonly string[]
  readonly python: PythonSettings
  /** Ends the installs that are under way. */
  readonly signal: AbortSignal
}

export interface KitOrder extends KitSettings {
  readonly spec: ModelSpec
  readonly logger: Logger
}
