import type { Outcome, Payload } from '../../base/core/inference.js'
import type { LogLevel } from '../../base/core/logger.js'
import type { MetricSample } from '../../base/core/metrics.js'
import type { ExecutionProvider } from '../../base/core/model-settings.js'
import type { TensorMetadata } from '../../base/core/tensor.js'
import type { BatchTiming } from '../../base/core/worker.js'

export interface ProviderChoice {
  readonly name: ExecutionProvider
  readonly deviceId?: number | undefined
  /** Refuse a WebGPU adapter that is emulated on the CPU. */
  readonly hardwareOnly?: boolean | undefined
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
export interface WorkerSpec {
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
  /** Tried in order. */
  readonly providers: readonly ProviderChoice[]
  readonly threads: number
  /** Only a model's first worker need check how it batches. */
  readonly checkJoining: boolean
  readonly decodeBodies: boolean
  readonly maxResponseBytes: number
  /** For a built-in text handler: the limit of an answer that is a list. */
  readonly maxListBytes?: number | undefined
}

/**
 * `safe`: joining leaves the answers unchanged. `unsafe`: it may change them. `impossible`: the model
 * cannot take joined inputs at all.
 */
export interface JoinFinding {
  readonly kind: 'safe' | 'unsafe' | 'impossible'
  readonly reason: string
}

export interface LoadReport {
  readonly provider: ProviderChoice
  /** Why each provider before the chosen one was passed over. */
  readonly passedOver: readonly string[]
  readonly inputs?: readonly TensorMetadata[]
  readonly outputs?: readonly TensorMetadata[]
  /** Undefined if it was not asked for, or if the handler takes whole batches. */
  readonly joining?: JoinFinding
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

export interface RunReport extends BatchTiming {
  /** Those that were not sent ahead as events. */
  readonly outcomes: readonly IndexedOutcome[]
}

/** What a worker says without being asked. Each `chunk` is answered with a `ChunkReceipt`. */
export type WorkerEvent =
  | { readonly kind: 'outcomes'; readonly outcomes: readonly IndexedOutcome[] }
  | { readonly kind: 'chunk'; readonly index: number; readonly payload: Payload }
  /** A long batch, such as one with a list, is starting another run of the model. */
  | { readonly kind: 'progress' }
  | { readonly kind: 'metric'; readonly sample: MetricSample }
  | {
      readonly kind: 'log'
      readonly level: LogLevel
      readonly fields: object
      readonly message: string | undefined
    }

export interface ChunkReceipt {
  readonly kind: 'receipt'
  readonly index: number
  readonly wantsMore: boolean
}
