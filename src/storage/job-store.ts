// What a job is, and what the embedded and the PostgreSQL job store both promise.
import type {
  Checkpoint,
  FinalOutcome,
  InferenceRequest,
  NodeReport,
  Target,
  Timing,
} from '../base/core/inference.js'

export const jobStatuses = ['queued', 'running', 'succeeded', 'failed', 'cancelled'] as const

export type JobStatus = (typeof jobStatuses)[number]

/** No index has the status, so a search by it looks at only this many of the finished jobs. */
export const maxSearched = 10_000

/** Times are in milliseconds since 1970. */
export interface Job {
  readonly id: string
  readonly target: Target
  readonly status: JobStatus
  readonly nodes: readonly NodeReport[]
  /** Of its request's body. */
  readonly bytes: number
  /** How often the server has died while it ran, since it last got past the nodes that were running. */
  readonly interruptions: number
  readonly createdAt: number
  readonly finishedAt: number | undefined
  /** A digest of the client and its `Idempotency-Key`, and one of the request that it came with. */
  readonly idempotency: { readonly key: string; readonly request: string } | undefined
}

export type JobRequest = Pick<
  InferenceRequest,
  'id' | 'headers' | 'body' | 'fields' | 'rawHeaders' | 'intent' | 'urlPath' | 'protocol'
>

export interface JobWork {
  readonly request: JobRequest
  readonly checkpoints: Checkpoint[]
}

/** What the waiting client gets. */
export interface JobResponse {
  readonly outcome: FinalOutcome
  readonly timing: Timing
  /** Of the model that gave it. */
  readonly version?: string | undefined
}

export type JobProgress = Pick<Job, 'status' | 'nodes'> & { interruptions?: number | undefined }

export type JobEnding = Pick<Job, 'status' | 'nodes'> & { readonly finishedAt: number }

/** A store that is opened on first use. */
export interface LazyStore<Store> {
  open(): Promise<Store>
  /** Undefined if it has never been written. */
  openIfPresent(): Promise<Store | undefined>
  close(): Promise<void>
}

/** Each write is one transaction, and is on disk when it resolves. Writes keep their order. */
export interface JobStore {
  /**
   * Resolves with the job, or else with the earlier one that holds its idempotency key. A store that
   * can tell rejects unless it has room for `reservedBytes` of responses besides.
   */
  create(job: Job, request: JobRequest, reservedBytes?: number): Promise<Job>
  get(id: string): Promise<Job | undefined>
  findByKey(key: string): Promise<Job | undefined>
  /** Lets another job take this one's idempotency key, if none has yet. */
  releaseKey(id: string): Promise<void>
  /** Oldest first. */
  unfinished(): Promise<Job[]>
  /** The unfinished jobs, newest first, and then the others, the last to finish first. */
  recent(limit: number, status?: JobStatus): Promise<Job[]>
  /** Marks it as running. Undefined if it has finished. Only a `TransientError` is worth a retry. */
  start(id: string, nodes: Job['nodes']): Promise<JobWork | undefined>
  /** These two do nothing to a job that has finished. */
  update(id: string, progress: JobProgress): Promise<void>
  checkpoint(id: string, checkpoint: Checkpoint): Promise<void>
  /** Drops the request and the checkpoints. Only the first call for a job counts, and resolves with true. */
  finish(id: string, ending: JobEnding, response: JobResponse): Promise<boolean>
  response(id: string): Promise<JobResponse | undefined>
  /** Only a response that a client has received whole may be removed to make room. */
  markFetched(id: string, isFetched: boolean): Promise<void>
  /** Of the responses that have not been fetched. It may leave out those that finished before a time. */
  unfetchedBytes(finishedSince: number): Promise<number>
  /** Removes the jobs that finished before a time, and then the oldest fetched ones until the rest fit. */
  expire(finishedBefore: number, maxBytes: number): Promise<void>
}

/** 48 of an id's 144 bits. A whole id opens the job's response, so logs and lists have only this. */
export function shortIdOf(id: string): string {
  return id.slice(0, 8)
}

export function isFinished({ status }: Pick<Job, 'status'>): boolean {
  return status !== 'queued' && status !== 'running'
}

/** For a job whose attempt was cut short. */
export function requeued(nodes: readonly NodeReport[]): Pick<Job, 'status' | 'nodes'> {
  const isCutShort = ({ state }: NodeReport): boolean =>
    state === 'running' || state === 'cancelled'
  return {
    status: 'queued',
    nodes: nodes.map((node) => (isCutShort(node) ? { ...node, state: 'pending' } : node)),
  }
}

/** Counted for each finished job besides its response, so that tiny responses are bounded too. */
export const recordBytes = 1024

export function storedBytes({ outcome }: JobResponse): number {
  return recordBytes + (outcome.kind === 'done' ? Buffer.byteLength(outcome.payload.data) : 0)
}

/** Unfinished jobs for one target, and the bytes of their bodies. */
export interface Backlog {
  readonly target: Target
  readonly jobs: number
  readonly bytes: number
}

export function targetKey({ kind, name, version }: Target): string {
  return JSON.stringify([kind, name, version])
}
