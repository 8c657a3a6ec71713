import type { Clock } from '../base/core/clock.js'
import type { Ending, InferenceRequest, Target, Timing } from '../base/core/inference.js'
import type { Logger } from '../base/core/logger.js'
import type { RequestMemory } from '../base/core/request-memory.js'
import type { Checkpoint, NodeReport } from '../base/core/run.js'
import type { Lease } from '../base/core/servable.js'
import type { Cluster } from './cluster.js'
import type { StoreAccess } from './embedded/stores.js'

export const jobStatuses = ['queued', 'running', 'succeeded', 'failed', 'cancelled'] as const

export type JobStatus = (typeof jobStatuses)[number]

/** No index has the status, so a search by it looks at only this many of the finished jobs. */
export const mostSearched = 10_000

/** Times are in milliseconds since 1970. */
export interface Job {
  readonly id: string
  readonly target: Target
  readonly status: JobStatus
  readonly nodes: readonly NodeReport[]
  /** Of its request's body. */
  readonly bytes: number
  /** How often the server has died under it since it last got past the nodes that were running. */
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
  readonly outcome: Ending
  readonly timing: Timing
  /** Of the model that gave it. */
  readonly version?: string | undefined
}

export type JobProgress = Pick<Job, 'status' | 'nodes'> & { interruptions?: number | undefined }

export type JobEnding = Pick<Job, 'status' | 'nodes'> & { readonly finishedAt: number }

/** Each write is one transaction, and is on disk when it resolves. Writes keep their order. */
export interface JobStore {
  /**
   * Gives the job back, or else the earlier one that holds its idempotency key. A store that can tell
   * rejects unless it has room for `reservedBytes` of answers besides.
   */
  create(job: Job, request: JobRequest, reservedBytes?: number): Promise<Job>
  get(id: string): Promise<Job | undefined>
  findByKey(key: string): Promise<Job | undefined>
  /** Lets another job take this one's idempotency key, if none has yet. */
  releaseKey(id: string): Promise<void>
  /** Oldest first. */
  unfinished(): Promise<Job[]>
  /** The unfinished jobs, newest first, and then the others, the last to finish first. */
  recent(most: number, status?: JobStatus): Promise<Job[]>
  /** Marks it as running, and gives what a run needs. Undefined once the job has finished. Only a `TransientError` is worth a retry. */
  start(id: string, nodes: Job['nodes']): Promise<JobWork | undefined>
  /** These two do nothing to a job that has finished. */
  update(id: string, progress: JobProgress): Promise<void>
  checkpoint(id: string, checkpoint: Checkpoint): Promise<void>
  /** Drops the request and the checkpoints. Only the first call for a job counts, and gives true. */
  finish(id: string, ending: JobEnding, answer: JobResponse): Promise<boolean>
  answer(id: string): Promise<JobResponse | undefined>
  /** Only an answer that a client has got whole may be removed to make room. */
  markFetched(id: string, isFetched: boolean): Promise<void>
  /** Of the answers that have not been fetched. It may leave out those that finished before a time. */
  unfetchedBytes(finishedSince: number): Promise<number>
  /** Removes the jobs that finished before a time, and then the oldest fetched ones until the rest fit. */
  expire(finishedBefore: number, maxBytes: number): Promise<void>
}

/** 48 of an id's 144 bits. A whole id opens the job's answer, so logs and lists have only this. */
export function shortIdOf(id: string): string {
  return id.slice(0, 8)
}

export function isFinished({ status }: Pick<Job, 'status'>): boolean {
  return status !== 'queued' && status !== 'running'
}

/** For a job whose run ended before it did. */
export function requeued(nodes: readonly NodeReport[]): Pick<Job, 'status' | 'nodes'> {
  const isCutShort = ({ state }: NodeReport): boolean =>
    state === 'running' || state === 'cancelled'
  return {
    status: 'queued',
    nodes: nodes.map((node) => (isCutShort(node) ? { ...node, state: 'pending' } : node)),
  }
}

/** Counted for each finished job besides its answer, so that tiny answers are bounded too. */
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

/** What the parts that run jobs all work with. */
export interface JobSetting {
  readonly stores: StoreAccess<JobStore>
  /** Set if replicas share the store. */
  readonly cluster?: (Cluster & { readonly jobs: StoreAccess<SharedJobStore> }) | undefined
  readonly clock: Clock
  readonly logger: Logger
  readonly memory: RequestMemory
  /** Also how long a job waits for a target that is missing or has no workers. */
  readonly retentionMs: number
  readonly maxResultBytes: number
  readonly maxWaiting: number
  readonly maxWaitingBytes: number
  /** For accepted jobs, so it also finds a target that is draining. */
  find(target: Target): Lease | undefined
}

/** Brings stored jobs to this server's runner. */
export interface JobSource {
  /** By `targetKey`. With replicas, only the jobs that none has claimed. */
  readonly backlogs: ReadonlyMap<string, Backlog>
  /** The jobs that have not started. */
  readonly waiting: number
  /** Reads what was left unfinished, before any job is `stored`. The result starts it. */
  prepare(): Promise<() => void>
  stored(job: Job): void
  /** Takes no more jobs, and resolves after `idle`. */
  stop(idle: Promise<void>): Promise<void>
  finished?(job: Job): void
}

export interface Survey {
  /** The ids that this replica has claims on. */
  readonly claimed: readonly string[]
  readonly backlogs: readonly Backlog[]
  readonly replicas: number
  /** Otherwise the last two are up to a second old. */
  readonly isCurrent: boolean
}

/**
 * A store that several replicas share. A job's progress and its answer count only from the replica
 * whose claim is the latest. A cancel counts from any.
 */
export interface SharedJobStore extends JobStore {
  /** The oldest unclaimed jobs of a target, but for those made after `createdBefore`, or named in `except`. */
  claim(
    target: Target,
    most: number,
    except: readonly string[],
    createdBefore?: number,
  ): Promise<Job[]>
  /** Frees the jobs of replicas that have died, and says how things stand. */
  survey(): Promise<Survey>
  /** Gives up this replica's claims on these jobs. */
  release(ids: readonly string[]): Promise<void>
  finishedAmong(ids: readonly string[]): Promise<string[]>
}

export function targetKey({ kind, name, version }: Target): string {
  return JSON.stringify([kind, name, version])
}
