// The parts of the management API's answers that the console reads.
import type { HandlerDescription } from '../../../../base/core/handler-description.js'
import type { WorkerRange } from '../../../../base/core/model-settings.js'
import type { TensorMetadata } from '../../../../base/core/tensor.js'

export interface Worker {
  readonly id: string
  readonly state: string
  readonly startTime: string
  readonly executionProvider?: string
  readonly deviceId?: number
  readonly threads: number
  readonly memoryUsage: number
}

export interface Version extends WorkerRange {
  readonly modelName: string
  readonly modelVersion: string
  readonly modelUrl: string
  readonly handler: string
  readonly handlerInput?: HandlerDescription['input']
  readonly isolation: string
  readonly batchSize: number
  readonly maxBatchDelay: number
  readonly workers: readonly Worker[]
  readonly inputs?: readonly TensorMetadata[]
  readonly fault?: string
}

export interface Standing {
  readonly version: string
  readonly status: string
  readonly percent: number
  readonly battles: number
  readonly winRatio: number | null
  readonly rating: number | null
  readonly ratingInterval: readonly [number, number] | null
  readonly retired?: { readonly reason: string }
}

export interface Traffic {
  readonly model: string
  readonly versions: readonly Standing[]
}

export interface WorkflowNode extends Partial<WorkerRange> {
  readonly name: string
  readonly kind: 'model' | 'function' | 'shared'
  readonly parents: readonly string[]
  readonly modelName?: string
}

export interface Workflow extends WorkerRange {
  readonly workflowUrl: string
  readonly nodes: readonly WorkflowNode[]
}

export interface Step {
  readonly name: string
  readonly state: string
  readonly attempts: number
  readonly durationMs: number
}

export interface Job {
  readonly shortId: string
  readonly status: string
  readonly model?: string
  readonly workflow?: string
  readonly version?: string
  readonly createdAt: string
  readonly finishedAt?: string
  readonly nodes: readonly Step[]
}

type Latencies = Readonly<Partial<Record<'p50' | 'p90' | 'p99', number | null>>>

export interface Level {
  readonly concurrency: number
  readonly failed: number
  readonly throughput: number
  readonly latencyMs: Latencies
}

export interface RolloutStep {
  readonly kind: string
  readonly percent: number
  readonly requests: number
  readonly faults: number
  readonly latencyMs: Latencies
  readonly liveLatencyMs: Latencies
  readonly passed: boolean
}

export interface Stage extends Step {
  readonly summary?: string
  /** The profile has `levels`, and the rollout has `steps`. */
  readonly result?: { readonly levels?: readonly Level[]; readonly steps?: readonly RolloutStep[] }
}

export interface Deployment {
  readonly id: string
  readonly name: string
  readonly version: string
  readonly status: string
  readonly error?: string
  readonly createdAt: string
  readonly source: string
  readonly architecture?: string
  readonly parameters?: number
  readonly archive?: { readonly bytes: number }
  readonly stages: readonly Stage[]
  readonly traffic?: Omit<Standing, 'version' | 'status'>
}
