import type { InferenceRequest, NodeCall, Outcome, Payload } from '../../base/core/inference.js'
import type { LogLevel } from '../../base/core/logger.js'
import type { MetricSample } from '../../base/core/metrics.js'
import type { ExecutionProvider, ModelSettings } from '../../base/core/model-settings.js'
import type { TensorMetadata } from '../../base/core/tensor.js'
import type { BatchTiming, StepInput } from '../../base/core/worker.js'

export interface ProviderChoice {
  readonly name: ExecutionProvider
  readonly deviceId?: number | undefined
  /** Reject a WebGPU adapter that is emulated on the CPU. */
  readonly hardwareOnly?: boolean | undefined
  /** The model's config asks for it, so it is taken even if most of the work stays on the CPU. */
  readonly isNamed?: boolean | undefined
}

/** Whether the C API serves it here. The binding's sessions stay in the thread that opened them. */
export function canShareSession({ name }: Pick<ProviderChoice, 'name'>): boolean {
  return process.platform === 'linux' && ['cpu', 'cuda', 'tensorrt'].includes(name)
}

/** How a model's sessions are opened. */
export interface SessionSpec {
  /** Its sessions last until the server unloads this. */
  readonly instance: number
  /** The instances in a host that have the same key share their sessions. */
  readonly sessionKey: string
  /** Tried in order. */
  readonly providers: readonly ProviderChoice[]
  /** For a session that is this worker's alone, and for one that its model's workers share. */
  readonly threads: number
  readonly sharedThreads: number
  /** Keep what a run frees for the next one. Large runs gain, but it is never given back. */
  readonly usesArena: boolean
  readonly gpu: GpuSpec
  /** Its graphs were quantized by ortserve, with weights that use all eight bits. */
  readonly mayOverflow?: boolean | undefined
  readonly recordsInputsIn?: string | undefined
}

export interface GpuSpec
  extends Pick<ModelSettings, 'allowTf32' | 'cudnnConvAlgoSearch'>,
    Partial<Pick<ModelSettings, 'maxGpuMemory' | 'tensorrtMinShapes' | 'tensorrtMaxShapes'>> {
  /** The rows of every run of a model with convolutions. Undefined leaves them as they come. */
  readonly fixedRows?: number | undefined
  /** The operator says that rows stay apart, whatever the graph shows. */
  readonly joinsAlways: boolean
  readonly maxRows: number
  /** The folder for TensorRT's engines. */
  readonly engineCache: string
}

/** A generator's graphs. Each is an absolute path. */
export interface GeneratorFiles {
  /** It takes a cache. */
  readonly decoder: string
  /** For the first step, if `decoder` cannot take that one. */
  readonly firstDecoder: string | undefined
  readonly encoder: string | undefined
  readonly weightBytes: number
  readonly hasGroupedAttention: boolean
}

/** All that a worker needs to load one model. */
export interface WorkerSpec extends SessionSpec {
  readonly modelName: string
  readonly modelVersion: string
  readonly modelDir: string
  readonly modelFile: string | undefined
  readonly generator?: GeneratorFiles | undefined
  readonly handlerFile: string
  /** For a workflow's function node: the export to call. */
  readonly functionName?: string | undefined
  readonly isBuiltInHandler: boolean
  /** The handler is the built-in one that gives a request's tensors to the model as they are. */
  readonly takesTensors?: boolean
  readonly config: Readonly<Record<string, unknown>>
  /** Only a model's first worker need check how it batches. */
  readonly checkJoining: boolean
  /** Its thread may busy-wait for a moment between quick requests. */
  readonly mayPoll?: boolean | undefined
  readonly decodeBodies: boolean
  readonly maxResponseBytes: number
  /** For a built-in text handler: the limit of a response that is a list. */
  readonly maxListBytes?: number | undefined
}

/**
 * `safe`: joining leaves the results unchanged. `unsafe`: it may change them. `impossible`: the model
 * cannot take joined inputs at all.
 */
export interface JoinCheck {
  readonly kind: 'safe' | 'unsafe' | 'impossible'
  readonly reason: string
}

export interface LoadReport {
  readonly provider: ProviderChoice
  /** Why each provider before the chosen one was passed over. */
  readonly skippedProviders: readonly string[]
  /** Set if the provider is a GPU's, and leaves most of the work to the CPU. */
  readonly workOnCpu?: string | undefined
  /** Its thread's folder in /proc. */
  readonly procPath?: string | undefined
  readonly inputs?: readonly TensorMetadata[]
  readonly outputs?: readonly TensorMetadata[]
  /** Undefined if it was not asked for, or if the handler takes whole batches. */
  readonly joining?: JoinCheck
  /** The model's time for one row, if the warm-up could run it. */
  readonly rowMs?: number
  /** For Python, which has no warm-up: the handler has imported a library that keeps cores busy. */
  readonly usesCores?: boolean
  readonly handlerSettings?: Readonly<Record<string, unknown>>
}

/** How the requests of a batch may share runs of the model. */
export interface RunLimits {
  readonly join: boolean
  /** Join, whatever the check at load found. */
  readonly isForced?: boolean
  readonly maxRows: number
  /** Rows times padded length, where the handler declares padding. */
  readonly maxTokens: number
}

export type IndexedOutcome = readonly [index: number, outcome: Outcome]

/** Final outcomes. With a `timing`, they are the batch's last. */
export interface Outcomes {
  readonly kind: 'outcomes'
  readonly outcomes: readonly IndexedOutcome[]
  readonly timing?: BatchTiming | undefined
  /** A long batch, such as one with a list, is starting another run of the model. */
  readonly isProgress?: boolean
}

/** What a worker says without being asked. Each `chunk` is acknowledged with a `ChunkAck`. */
export type WorkerEvent =
  | Outcomes
  /** Every later use of the GPU in this process would fail. */
  | { readonly kind: 'deviceLost'; readonly cause: string }
  | { readonly kind: 'chunk'; readonly index: number; readonly payload: Payload }
  | { readonly kind: 'metric'; readonly sample: MetricSample }
  | {
      readonly kind: 'log'
      readonly level: LogLevel
      readonly fields: object
      readonly message: string | undefined
    }

/** It also answers a report of progress, for each request that nobody waits for. */
export interface ChunkAck {
  readonly kind: 'ack'
  readonly index: number
  readonly wantsMore: boolean
}

export interface RunTask {
  readonly kind: 'run'
  readonly instance: number
  readonly requests: readonly WorkerRequest[]
  readonly limits: RunLimits
}

/** A `StepInput`, with those who join as `requests` and their `keys`. */
export interface StepTask extends Omit<StepInput, 'joining'>, Omit<RunTask, 'kind'> {
  readonly kind: 'step'
  readonly keys: readonly number[]
}

/** What the server asks of a worker, one at a time. */
export type Task =
  | { readonly kind: 'load'; readonly spec: WorkerSpec }
  | RunTask
  | StepTask
  | { readonly kind: 'dispose'; readonly instance: number }

export type ToWorker = Task | ChunkAck | { readonly kind: 'forget'; readonly instance: number }

export type FromWorker =
  | WorkerEvent
  | { readonly kind: 'result'; readonly value: unknown }
  | { readonly kind: 'error'; readonly message: string }

/** A request as a worker sees it. */
export interface WorkerRequest
  extends Pick<
    InferenceRequest,
    'id' | 'headers' | 'body' | 'fields' | 'inputs' | 'intent' | 'protocol'
  > {
  readonly node?: Pick<NodeCall, 'parents' | 'values' | 'wantsValue'> | undefined
}
