import type { Clock } from '../../base/core/clock.js'
import type { Logger } from '../../base/core/logger.js'
import type { ObserveModel } from '../../base/core/metrics.js'
import type { Scratch } from '../../base/core/model-package.js'
import type { PythonSettings } from '../../base/core/python.js'
import type { HandlerKind, ModelSpec } from '../../base/core/servable.js'
import type { Tracer } from '../../base/core/tracing.js'
import type { Scorer } from '../../base/core/worker.js'
import type { GpuInventory } from '../../base/system/gpus.js'
import type { WorkerSpec } from '../../runtime/wire/messages.js'
import type { Hosts } from '../hosts/hosts.js'
import type { CpuBudget } from '../scaling/cpu-budget.js'
import { estimateMemory, type MemoryBudget } from '../scaling/memory-budget.js'
import type { SequenceHistory } from '../scheduling/sequence-history.js'
import type { PythonWorkerOptions } from '../workers/python-worker.js'
import type { ModelWorker } from '../workers/worker.js'
import type { DeviceOption } from './devices.js'
import type { WatchSettings } from './source-files.js'
import type { StuckThreads } from './stuck-threads.js'

/** What all models on one server share. */
export interface ModelEnvironment {
  readonly clock: Clock
  readonly cpuBudget: CpuBudget
  readonly memory: MemoryBudget
  readonly hosts: Hosts
  readonly stuckThreads: StuckThreads
  readonly gpus: GpuInventory
  readonly numberOfGpu: number | undefined
  readonly scratch: Scratch
  readonly decodeBodies: boolean
  readonly maxResponseBytes: number
  readonly hiddenVariables: readonly string[]
  readonly python: PythonSettings
  readonly sequenceHistory: SequenceHistory
  readonly score: Scorer
  readonly observe: ObserveModel
  readonly tracer: Tracer | undefined
  readonly watch: WatchSettings | undefined
  /** Ends the installs that are in progress. */
  readonly signal: AbortSignal
  nextWorkerId(): number
  loggerFor(name: string, version: string, worker?: number): Logger
}

export interface ModelContext extends ModelEnvironment {
  readonly spec: ModelSpec
  readonly logger: Logger
}

/** What differs between the workers of one model. */
export interface LaunchOptions
  extends Pick<WorkerSpec, 'providers' | 'threads' | 'sharedThreads' | 'checkJoining'> {
  /** No other worker can keep its device busy while it prepares a batch. */
  readonly isAloneOnDevice: boolean
}

export type WorkerHooks = Pick<PythonWorkerOptions, 'runLimits' | 'share' | 'onMetric'>

/** Starts one model's workers, in whichever language its handler is. */
export interface Backend {
  readonly handlerKind: HandlerKind
  /** Its workers hold their requests, and go a token at a time. */
  readonly generates: boolean
  readonly weightBytes: number
  /** Its requests need so little work that a second worker would not help to feed a GPU. */
  readonly isSmall: boolean
  readonly devices: readonly DeviceOption[]
  /** Whether its workers have one copy of the weights between them there. */
  sharesSessionOn(provider: Pick<DeviceOption, 'name'>): boolean
  createWorker(launch: LaunchOptions, hooks: WorkerHooks, logger: Logger): ModelWorker
  /** Removes what was made for the workers. */
  release(): Promise<void>
}

/** Before a worker has shown which device is taken, the first is assumed. */
export function memoryOf({
  weightBytes,
  devices,
  sharesSessionOn,
}: Backend): ReturnType<typeof estimateMemory> {
  return estimateMemory(weightBytes, devices.slice(0, 1).some(sharesSessionOn))
}
