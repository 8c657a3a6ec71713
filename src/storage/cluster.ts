import type { Cancel } from '../base/core/clock.js'
import type { Target } from '../base/core/inference.js'
import type { Backlog, Job, JobStore, LazyStore } from './job-store.js'

/** The replicas that share this server's state. */
export interface Cluster {
  /** This server's id, new at each start. */
  readonly replica: string
  readonly jobs: LazyStore<SharedJobStore>
  /** Whether its lease holds, or may only have run out because the database was unreachable. */
  isAlive(replica: string): Promise<boolean>
  /** Calls back after each heartbeat that reached the database. The listener must not throw. */
  onBeat(listener: () => void): Cancel
  /** The same, if the collection has changed since `listener` last resolved. Calls never overlap. */
  follow(collection: string, listener: () => Promise<void>): Cancel
}

/**
 * A job store that replicas share. A job's progress and response count only from the replica whose
 * claim is the latest. A cancel counts from any.
 */
export interface SharedJobStore extends JobStore {
  /** A target's oldest unclaimed jobs, without those in `except` or made after `createdBefore`. */
  claim(
    target: Target,
    limit: number,
    except: readonly string[],
    createdBefore?: number,
  ): Promise<Job[]>
  /** Frees the jobs of replicas that have died, and counts what is waiting. */
  survey(): Promise<Survey>
  /** Gives up this replica's claims on these jobs. */
  release(ids: readonly string[]): Promise<void>
  finishedAmong(ids: readonly string[]): Promise<string[]>
}

export interface Survey {
  /** The ids of the jobs that this replica has claimed. */
  readonly claimed: readonly string[]
  readonly backlogs: readonly Backlog[]
  readonly replicas: number
  /** If not, `backlogs` and `replicas` are up to a second old. */
  readonly isCurrent: boolean
}
