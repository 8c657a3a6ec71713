import type { Clock } from '../../base/core/clock.js'
import type { Target } from '../../base/core/inference.js'
import type { Logger } from '../../base/core/logger.js'
import type { RequestMemory } from '../../base/core/request-memory.js'
import type { Lease } from '../../base/core/servable.js'
import type { Cluster } from '../../storage/cluster.js'
import type { Backlog, Job, JobStore, LazyStore } from '../../storage/job-store.js'

/** What the parts that run jobs all work with. */
export interface JobSetting {
  readonly stores: LazyStore<JobStore>
  /** Set if replicas share the store. */
  readonly cluster?: Cluster | undefined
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
