import { randomBytes } from 'node:crypto'
import { hostname } from 'node:os'
import type { Cancel, Clock } from '../../base/core/clock.js'
import { explain, TransientError } from '../../base/core/errors.js'
import type { Logger } from '../../base/core/logger.js'
import type { Cluster, SharedJobStore } from '../cluster.js'
import type { LazyStore } from '../job-store.js'
import type { RecordStore } from '../record-store.js'
import type { ServingRecordStore } from '../serving-record.js'
import type { Snapshot } from '../snapshot/snapshot.js'
import { Database } from './database.js'
import { PostgresJobs } from './postgres-jobs.js'
import { postgresRecordStore, SharedRecords } from './postgres-records.js'
import {
  deleteDeadReplicas,
  liveReplicas,
  mayExpireOthers,
  prepareSchema,
  renewLease,
} from './schema.js'

interface Follower {
  readonly collection: string
  readonly listener: () => Promise<void>
  revision: number | undefined
  isBusy: boolean
}

const workConnections = 4
const maxBeatMs = 1000
/** Work may move large bodies. A heartbeat that takes this long means that the database is unreachable. */
const timeoutMs = { work: 30_000, heartbeat: 5000 }

/** Replicas that meet in one PostgreSQL database. Each polls it, so nothing is missed while it is unreachable. */
export class PostgresCluster implements Cluster {
  readonly replica = `${hostname()}-${randomBytes(4).toString('hex')}`
  readonly recordStore: RecordStore
  readonly jobs: LazyStore<SharedJobStore>
  readonly #work: Database
  /** A connection of its own, so that a flood of jobs cannot cost this replica its lease. */
  readonly #heartbeat: Database
  readonly #listeners = new Set<() => void>()
  readonly #followers = new Set<Follower>()
  #isPrepared = false
  #lastBeat: Promise<unknown> = Promise.resolve()
  #cancelBeat: Cancel | undefined
  #isUnreachable = false
  #isClosed = false

  constructor(
    url: string,
    private readonly leaseMs: number,
    private readonly clock: Clock,
    private readonly logger: Logger,
  ) {
    this.#work = new Database(url, workConnections, timeoutMs.work)
    this.#heartbeat = new Database(url, 1, timeoutMs.heartbeat)
    this.recordStore = postgresRecordStore(this.#work)
    const store = new PostgresJobs(this.#work, this.replica, leaseMs)
    const open = async (): Promise<SharedJobStore> => store
    this.jobs = { open, openIfPresent: open, close: async () => {} }
  }

  /** Before any other use. Rejects only if the database will never accept it, as for a wrong password. */
  async join(): Promise<void> {
    await this.#beat().catch((error: unknown) => {
      if (!(error instanceof TransientError)) throw error
      this.#onUnreachable(error)
    })
    this.#beatLater()
    if (!this.#isUnreachable)
      this.logger.info(`Sharing state in ${this.#work.name}, as replica ${this.replica}.`)
  }

  /** `copy` is this replica's own. */
  records(copy: Snapshot): ServingRecordStore {
    return new SharedRecords(this.recordStore, copy)
  }

  async isAlive(replica: string): Promise<boolean> {
    const [row] = await this.#work.query<{ alive: boolean }>(
      `SELECT $3 IN (${liveReplicas}) OR NOT ${mayExpireOthers} AS alive`,
      [this.replica, this.leaseMs, replica],
    )
    return row?.alive !== false
  }

  onBeat(listener: () => void): Cancel {
    this.#listeners.add(listener)
    return () => this.#listeners.delete(listener)
  }

  follow(collection: string, listener: () => Promise<void>): Cancel {
    const follower = { collection, listener, revision: undefined, isBusy: false }
    this.#followers.add(follower)
    return () => this.#followers.delete(follower)
  }

  /** Others may take over its work at once. */
  async close(): Promise<void> {
    this.#isClosed = true
    this.#cancelBeat?.()
    if (!this.#isUnreachable) await this.#lastBeat
    if (!this.#isUnreachable)
      await this.#heartbeat
        .query('DELETE FROM ortserve_replicas WHERE id = $1', [this.replica])
        .catch(() => {})
    this.#work.close()
    this.#heartbeat.close()
  }

  #beatLater(): void {
    if (this.#isClosed) return
    this.#cancelBeat = this.clock.after(Math.min(maxBeatMs, this.leaseMs / 5), () => {
      this.#lastBeat = this.#beat()
        .catch((error: unknown) => this.#onUnreachable(error))
        .finally(() => this.#beatLater())
    })
  }

  async #beat(): Promise<void> {
    if (!this.#isPrepared)
      await prepareSchema(this.#heartbeat).then(() => this.#heartbeat.query(deleteDeadReplicas))
    this.#isPrepared = true
    // A collection's sum of revisions only grows, in whatever order transactions commit.
    const rows = await this.#heartbeat.query<{ shelf: string; revision: string }>(
      `WITH renewed AS (${renewLease})
       SELECT shelf, sum(revision) AS revision FROM ortserve_records WHERE shelf = ANY($3) GROUP BY shelf`,
      [this.replica, this.leaseMs, [...this.#followers].map((it) => it.collection)],
    )
    if (this.#isClosed) return
    if (this.#isUnreachable) this.logger.info(`The database ${this.#work.name} is back.`)
    this.#isUnreachable = false
    this.#work.resume()
    const revisions = new Map(rows.map(({ shelf, revision }) => [shelf, Number(revision)]))
    for (const follower of this.#followers)
      void this.#notify(follower, revisions.get(follower.collection) ?? 0)
    for (const listener of this.#listeners) listener()
  }

  async #notify(follower: Follower, revision: number): Promise<void> {
    if (follower.isBusy || follower.revision === revision) return
    follower.isBusy = true
    try {
      await follower.listener()
      follower.revision = revision
    } catch (error) {
      if (!(error instanceof TransientError || this.#isClosed)) this.logger.error(explain(error))
    } finally {
      follower.isBusy = false
    }
  }

  #onUnreachable(error: unknown): void {
    if (!this.#isUnreachable)
      this.logger.warn(`${explain(error)} Plain requests continue, and jobs wait.`)
    this.#isUnreachable = true
    this.#work.suspend(error)
  }
}
