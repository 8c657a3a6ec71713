import type { Failure } from './errors.js'
import { chunkOverheadBytes, type Reservation } from './request-memory.js'

export type Headers = Readonly<Record<string, string | string[] | undefined>>

/** A request as it arrived. Workers decode it, so a large body never holds up the HTTP thread. */
export interface InferenceRequest {
  readonly id: string
  /** Names are in lower case. `content-type` describes the body. */
  readonly headers: Headers
  readonly body: Uint8Array
  /** Inputs from outside the body, such as query parameters. */
  readonly fields?: Readonly<Record<string, unknown>> | undefined
  /** Named inputs in place of a body, as gRPC gives them. */
  readonly inputs?: Readonly<Record<string, Uint8Array>> | undefined
  /** Names and values in turn, as the client spelt them. Python handlers can tell. */
  readonly rawHeaders?: readonly string[] | undefined
  /** What is wanted, if not a prediction. */
  readonly intent?: 'explain' | 'describe' | undefined
  /** The body is a message of this protocol, and the response must be one. */
  readonly protocol?: 'open-inference' | undefined
  /** What follows the version in the URL. */
  readonly urlPath?: string | undefined
  /** The version that the client asked for, if any. */
  readonly version?: string | undefined
  /** When its first bytes came, on the server's clock. Unset for nodes and jobs. */
  readonly arrivedAt?: number | undefined
  /** The client wants no response later than this after `arrivedAt`. */
  readonly timeoutMs?: number | undefined
  /** It was in a worker that crashed, so it gets a batch to itself. */
  readonly isSuspect?: boolean | undefined
  /** A deployment sent it, as a sample or as a copy. No client waits for it, and no metric counts it. */
  readonly isCheck?: boolean | undefined
  /** Called as a worker takes it. From then on it may have had its effects. */
  readonly onStart?: (() => void) | undefined
  /** Called if its model passes it on to another, whose handler may have effects. */
  readonly onEffects?: (() => void) | undefined
  /** Its position, if it is an item of a list. Only the first takes a client's place in a queue. */
  readonly item?: number | undefined
  /** Set when a workflow calls one of its nodes. */
  readonly node?: NodeCall | undefined
  /** Where the results that are gathered for it count. Unset for nodes and the server's own checks. */
  readonly reservation?: Reservation | undefined
  /** Set for a job. */
  readonly journal?: RunJournal | undefined
}

export interface Payload {
  readonly contentType: string
  readonly data: string | Uint8Array
  /** From a Python handler, which decides all of its response's head, the content type too. */
  readonly head?: ResponseHead | undefined
}

export interface ResponseHead {
  readonly status: number
  readonly phrase: string
  readonly headers: Readonly<Record<string, string>>
}

/** For a client that cannot pass a head on: the failure that an error status in it stands for. */
export function failureIn({ head, data }: Payload): Failure | undefined {
  if (head === undefined || head.status < 400) return undefined
  const text = typeof data === 'string' ? data : new TextDecoder().decode(data)
  const code = head.status === 400 ? 'BAD_REQUEST' : 'HANDLER_FAILED'
  return { code, status: head.status, message: text || head.phrase }
}

/** A request gets any number of chunks, and then exactly one `done` or `failed`. */
export type Outcome =
  | { readonly kind: 'chunk'; readonly payload: Payload }
  | { readonly kind: 'done'; readonly payload: Payload }
  | { readonly kind: 'failed'; readonly failure: Failure }

/** A request's final outcome. */
export type FinalOutcome = Exclude<Outcome, { kind: 'chunk' }>

export interface Timing {
  readonly queueMs: number
  readonly runMs: number
  /** How many requests went to the worker together; 0 if this one never started. */
  readonly batchSize: number
  /** For a workflow's run, which has no queue or batch of its own. */
  readonly nodes?: readonly NodeReport[] | undefined
}

/** Of a request that never reached a queue. */
export const noTiming: Timing = { queueMs: 0, runMs: 0, batchSize: 0 }

/** Must not throw. It may be called before the call that took it returns. */
export type OutcomeListener = (outcome: Outcome, timing: Timing) => void

/** Also gets which version of a model gave the outcome. */
export type ResponseListener = (outcome: Outcome, timing: Timing, version?: string) => void

/** What a request is for. */
export interface Target {
  readonly kind: 'model' | 'workflow'
  readonly name: string
  /** Undefined for a model's default version, and for a workflow. */
  readonly version: string | undefined
}

/** Work that was accepted earlier, as a job, a run or a list, is never rejected for a full queue. */
export function isAlreadyAccepted({ node, journal, item }: InferenceRequest): boolean {
  return node !== undefined || journal !== undefined || Boolean(item)
}

/** What a request holds while it waits. */
export function bytesOf({ body, node, inputs }: InferenceRequest): number {
  if (inputs !== undefined)
    return Object.values(inputs).reduce((sum, it) => sum + it.length, body.length)
  return node?.values.reduce((sum, [, value]) => sum + value.length, body.length) ?? body.length
}

/** When the client's own time limit passes. Infinite if it set none. */
export function deadlineOf({ arrivedAt, timeoutMs }: InferenceRequest): number {
  if (arrivedAt === undefined || timeoutMs === undefined) return Number.POSITIVE_INFINITY
  return arrivedAt + timeoutMs
}

export function pastDeadline({ timeoutMs }: Pick<InferenceRequest, 'timeoutMs'>): Failure {
  return { code: 'DEADLINE_EXCEEDED', message: `No response within X-Timeout-Ms (${timeoutMs}).` }
}

/** For a client that cannot stream: it gets only the final outcome, with any chunks joined into the response. */
export function buffered(
  listener: (ending: FinalOutcome, timing: Timing, version?: string) => void,
  reservation?: Reservation,
): ResponseListener {
  const chunks: Payload[] = []
  let heldBytes = 0
  let failure: Failure | undefined
  return (outcome, timing, version) => {
    if (outcome.kind === 'chunk') {
      const bytes = outcome.payload.data.length + chunkOverheadBytes
      failure ??= reservation?.reserveBacklog('result', bytes)
      if (failure !== undefined) return
      chunks.push(outcome.payload)
      heldBytes += bytes
      return
    }
    reservation?.release('result', heldBytes)
    const all = chunks.splice(0)
    if (outcome.kind === 'failed') listener(outcome, timing, version)
    else if (failure !== undefined) listener({ kind: 'failed', failure }, timing, version)
    else listener({ kind: 'done', payload: joinChunks(all, outcome.payload) }, timing, version)
  }
}

/** The payload is of the first chunk's type. */
function joinChunks(chunks: readonly Payload[], last: Payload): Payload {
  const [first] = chunks
  if (first === undefined) return last
  const { head } = first
  const parts = [...chunks, last].map(({ data }) => data)
  const isText = parts.every((part) => typeof part === 'string')
  const data = isText ? parts.join('') : Buffer.concat(parts.map((part) => Buffer.from(part)))
  // Several JSON texts in a row are no longer JSON.
  const isJson =
    first.contentType === 'application/json' && parts.filter((it) => it.length > 0).length > 1
  return { contentType: isJson ? 'text/plain; charset=utf-8' : first.contentType, data, head }
}

// What a workflow's run shares with the queues, the workers and the job store.

/** What a workflow adds to a request when it calls one of its nodes. */
export interface NodeCall {
  /** Empty for the start node. Otherwise the body is a value, or is empty for a join. */
  readonly parents: readonly string[]
  /** Further values, by the name of the parent that returned them. */
  readonly values: readonly (readonly [parent: string, value: Uint8Array])[]
  /** The result goes on to other nodes, so it is wanted as a value and not as an HTTP body. */
  readonly wantsValue: boolean
  /** The worker is not given up any sooner than this. */
  readonly timeoutMs: number
  /** A later response would probably be of no use to the run. It orders the queue, and ends nothing. */
  readonly wantedBy: number
  /** Called when the request leaves the queue for a worker. */
  onStart(): void
  /** Called when the model has run a part of a long list: this one, or one that it waits behind. */
  onProgress(): void
}

export interface NodeReport {
  readonly name: string
  readonly state: 'pending' | 'running' | 'succeeded' | 'failed' | 'skipped' | 'cancelled'
  /** For a node that maps over a list, the max over its items. */
  readonly attempts: number
  /** From the first attempt's start to the last one's end. */
  readonly ms: number
}

export interface Checkpoint {
  /** Of the workflow that made it. Another one's nodes may mean other things. */
  readonly revision: string
  readonly report: NodeReport
  readonly result: Payload
}

/** Where the run of a job keeps its progress. Plain requests have none. */
export interface RunJournal {
  /** What earlier runs of this job finished. */
  readonly checkpoints: readonly Checkpoint[]
  progress(nodes: readonly NodeReport[]): void
  /** Resolves once it is on disk. Never rejects. */
  save(checkpoint: Checkpoint): Promise<void>
  /** Calls back if the server stops. The run should then finish what workers have, and start no more. */
  onPark(listener: () => void): void
}
