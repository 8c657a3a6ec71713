import type { Cancel } from './clock.js'
import type { BuiltInHandler } from './handler-description.js'
import type { InferenceRequest, OutcomeListener } from './inference.js'
import type { ModelPackage } from './model-package.js'
import type {
  ExecutionProvider,
  ModelSettings,
  SettingsChange,
  WorkerRange,
} from './model-settings.js'
import type { PythonHandler } from './python.js'
import type { TensorMetadata } from './tensor.js'

export const workerStates = ['loading', 'idle', 'busy', 'stopping', 'stuck'] as const

export interface WorkerStatus {
  readonly id: number
  readonly state: (typeof workerStates)[number]
  readonly startTime: Date
  readonly threads: number
  readonly pid: number | undefined
  readonly residentBytes: number
  /** Undefined until the worker has loaded. */
  readonly executionProvider: ExecutionProvider | undefined
  readonly deviceId: number | undefined
}

/** Whether several requests' tensors may share one run of the model. */
export interface JoinDecision {
  readonly joined: boolean
  readonly reason: string
}

export interface ModelStatus extends WorkerRange {
  readonly name: string
  readonly version: string
  readonly url: string
  readonly directory: string
  readonly storedAs: string | undefined
  readonly runtime: string
  readonly handler: string
  readonly isPython: boolean
  /** Set for a workflow's function node. */
  readonly functionName: string | undefined
  readonly loadedAtStartup: boolean
  readonly settings: ModelSettings
  readonly batchSize: number
  readonly maxBatchDelayMs: number
  readonly workers: readonly WorkerStatus[]
  readonly queued: number
  readonly running: number
  /** Why it has fewer workers than it should, if starting them has failed. */
  readonly startFailure: string | undefined
  readonly lastLoss: { readonly cause: string; readonly time: Date } | undefined
  /** These four are known once a worker has loaded. */
  readonly joining: JoinDecision | undefined
  readonly inputs: readonly TensorMetadata[] | undefined
  readonly outputs: readonly TensorMetadata[] | undefined
  readonly handlerSettings: Readonly<Record<string, unknown>> | undefined
}

/** A model version or a workflow: something that serves requests. */
export interface Servable {
  readonly name: string
  /** How many requests it can work on at once. */
  readonly capacity: number
  /** Why it would reject any request just now, however idle. */
  readonly unavailableCause: string | undefined
  /** The model that reads a request. */
  readonly first: ModelVersion
  /** The model whose result is the response, if that is one model's. */
  readonly last: ModelVersion | undefined
  /** Resolves once the workers are warm. Requests that come earlier wait. */
  start(): Promise<void>
  /** The listener gets exactly one final outcome, also after a cancel. */
  infer(request: InferenceRequest, listener: OutcomeListener): Cancel
  /** Until the result is called, its workers follow these jobs too, which wait outside its queue. */
  trackBacklog(waitingJobs: () => number): Cancel
  /** Stops waiting for fuller batches, because no more requests will come. */
  flush(): void
  /** Fails what is still queued, waits for what runs, and frees everything. Safe to call twice. */
  close(waitsForRuns?: boolean): Promise<void>
}

/** One version of a model. */
export interface ModelVersion extends Servable {
  readonly version: string
  readonly plan: ModelPlan
  readonly handlerKind: HandlerKind
  /** Undefined for a handler of the user's. */
  readonly builtInHandler: BuiltInHandler | undefined
  readonly settings: ModelSettings
  /** As `capacity`, but counting the batches that a quick function has grown to. */
  readonly batchRoom: number
  /** When it last went from no worker to having one. Infinite while it waits for that one to load. */
  readonly readyAt: number
  /** The server should not be called healthy, if this is a default version. */
  readonly isUnhealthy: boolean
  readonly usesGpu: boolean
  status(): ModelStatus
  /** Takes the place of earlier changes, but for a worker count. On failure, that goes back. */
  update(change: SettingsChange): Promise<void>
}

/** Keeps something loaded until it is released, once. */
export interface Lease<Held extends Servable = Servable> {
  readonly servable: Held
  /** Its first load is over. */
  readonly isWarm: boolean
  /** It has lost its name, and is kept only for the work that it has accepted. */
  readonly isDraining: boolean
  /** Another lease on the same thing, even if it has lost its name since. */
  acquire(): Lease<Held>
  release(): void
}

export interface ModelSpec {
  readonly name: string
  /** For a workflow's function node: the export of the handler file that it calls. */
  readonly functionName?: string | undefined
  /** The workers to start with, if the range allows. Default: the minimum. */
  readonly initialWorkers?: number | undefined
  /** A folder to keep its graphs' inputs in, for calibration. */
  readonly recordsInputsIn?: string | undefined
  readonly files: ModelPackage
  readonly handler: string
  readonly settings: ModelSettings
  readonly loadedAtStartup: boolean
}

/** How a model would be served. */
export interface ModelPlan extends Pick<ModelSpec, 'handler' | 'settings' | 'files'> {
  readonly handlerKind: HandlerKind
  readonly generates: boolean
  /** Estimates, from the size of its weights: for all of its workers together, and for each. */
  readonly sharedBytes: number
  readonly bytesPerWorker: number
  /** The file of a handler in JavaScript or TypeScript. */
  readonly script: string | undefined
  /** Set for a Python handler. */
  readonly python: PythonHandler | undefined
}

/** `function` is a workflow's node in JavaScript or TypeScript. */
export type HandlerKind = 'built-in' | 'own' | 'function' | 'python'

/** A model that has been checked and could be served, but holds no name, thread or share yet. */
export interface PreparedModel {
  readonly name: string
  readonly version: string
  readonly plan: ModelPlan
  /** Call either this or `discard`, once. The servable then owns the files. */
  create(): ModelVersion
  discard(): Promise<void>
}
