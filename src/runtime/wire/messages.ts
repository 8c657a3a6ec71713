import type { MessagePort } from 'node:worker_threads'
import {
  bytesOf,
  type InferenceRequest,
  type NodeCall,
  type Outcome,
  type Payload,
} from '../../base/core/inference.js'
import type { LogLevel } from '../../base/core/logger.js'
import type { MetricSample } from '../../base/core/metrics.js'
import type { ExecutionProvider } from '../../base/core/model-settings.js'
import type { TensorMetadata } from '../../base/core/tensor.js'
import type { BatchTiming, StepInput, StepResult } from '../../base/core/worker.js'

export interface ProviderChoice {
  readonly name: ExecutionProvider
  readonly deviceId?: number | undefined
  /** Reject a WebGPU adapter that is emulated on the CPU. */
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

export interface RunReport extends BatchTiming {
  /** Those that were not sent ahead as events. */
  readonly outcomes: readonly IndexedOutcome[]
}

/** What a worker says without being asked. Each `chunk` is acknowledged with a `ChunkAck`. */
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

export interface ChunkAck {
  readonly kind: 'ack'
  readonly index: number
  readonly wantsMore: boolean
}

/** What the server asks of a worker of any kind, one task at a time. */
export interface WorkerTasks {
  load(task: { readonly spec: WorkerSpec }): Promise<LoadReport>
  run(task: { readonly batch: PackedBatch; readonly limits: RunLimits }): Promise<RunReport>
  step(task: StepTask): Promise<StepResult>
  dispose(task: undefined): Promise<void>
}

/** A `StepInput`, with those who join as a batch and their `keys`. */
export interface StepTask extends Omit<StepInput, 'joining'> {
  readonly batch: PackedBatch
  readonly keys: readonly number[]
  readonly limits: RunLimits
}

export type TaskName = keyof WorkerTasks
export type TaskOf<Name extends TaskName> = Parameters<WorkerTasks[Name]>[0]
export type ResultOf<Name extends TaskName> = Awaited<ReturnType<WorkerTasks[Name]>>

export type ToWorker =
  { [Name in TaskName]: { readonly kind: Name; readonly task: TaskOf<Name> } }[TaskName] | ChunkAck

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

/** A worker's connection to the server, whatever carries it. */
export interface ServerLink {
  send(event: Exclude<WorkerEvent, { kind: 'chunk' }>): void
  /** Resolves with whether the client still wants more. */
  sendChunk(index: number, payload: Payload): Promise<boolean>
  /** Every call into ONNX Runtime goes through this. */
  native<Result>(call: () => Promise<Result>): Promise<Result>
}

/**
 * A batch for one message. All bodies and values share one buffer, which is transferred. Posting
 * each body would copy the whole socket buffer that it is a view of.
 */
export interface PackedBatch {
  readonly requests: readonly PackedRequest[]
  readonly bodies: ArrayBuffer
}

/** A request as a worker sees it. */
export interface WorkerRequest
  extends Pick<
    InferenceRequest,
    'id' | 'headers' | 'body' | 'fields' | 'inputs' | 'intent' | 'protocol'
  > {
  readonly node: Pick<NodeCall, 'parents' | 'values' | 'wantsValue'> | undefined
}

type PackedRequest = readonly [
  id: string,
  bodyLength: number,
  headers: InferenceRequest['headers'],
  fields: InferenceRequest['fields'],
  node: PackedNodeCall | undefined,
  inputs: Lengths | undefined,
  intent: InferenceRequest['intent'],
  protocol: InferenceRequest['protocol'],
]

type PackedNodeCall = readonly [parents: readonly string[], wantsValue: boolean, values: Lengths]

type Lengths = readonly (readonly [name: string, length: number])[]

export function packBatch(requests: readonly InferenceRequest[]): PackedBatch {
  const bodies = new Uint8Array(requests.reduce((sum, request) => sum + bytesOf(request), 0))
  let offset = 0
  const put = (bytes: Uint8Array): number => {
    bodies.set(bytes, offset)
    offset += bytes.length
    return bytes.length
  }
  const putAll = (named: NodeCall['values']): Lengths => named.map(([name, it]) => [name, put(it)])
  const packed = requests.map(
    ({ id, body, headers, fields, node, inputs, intent, protocol }): PackedRequest => [
      id,
      put(body),
      headers,
      fields,
      node && [node.parents, node.wantsValue, putAll(node.values)],
      inputs && putAll(Object.entries(inputs)),
      intent,
      protocol,
    ],
  )
  return { requests: packed, bodies: bodies.buffer }
}

export function unpackBatch({ requests, bodies }: PackedBatch): WorkerRequest[] {
  let offset = 0
  const take = (length: number): Buffer => {
    offset += length
    return Buffer.from(bodies, offset - length, length)
  }
  const takeAll = (named: Lengths) => named.map(([name, length]) => [name, take(length)] as const)
  return requests.map(([id, bodyLength, headers, fields, node, inputs, intent, protocol]) => ({
    id,
    body: take(bodyLength),
    headers,
    fields,
    node: node && { parents: node[0], wantsValue: node[1], values: takeAll(node[2]) },
    inputs: inputs && Object.fromEntries(takeAll(inputs)),
    intent,
    protocol,
  }))
}
