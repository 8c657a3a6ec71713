import { isRecord } from '../../base/core/collections.js'
import type { Checkpoint, Target } from '../../base/core/inference.js'
import type { SharedJobStore, Survey } from '../cluster.js'
import {
  type Job,
  type JobEnding,
  type JobProgress,
  type JobRequest,
  type JobResponse,
  type JobStatus,
  type JobWork,
  maxSearched,
  requeued,
  storedBytes,
  targetKey,
} from '../job-store.js'
import { type Database, lockOf } from './database.js'
import { liveReplicas, mayExpireOthers } from './schema.js'

interface Row extends Pick<Job, 'status' | 'interruptions'> {
  readonly head: string
  readonly nodes: string
  readonly finished_at: number | null
  readonly fence: string
}

type Census = Pick<Survey, 'backlogs' | 'replicas'>

/** From this size on, the replicas share one count of the backlog. */
const costly = { replicas: 10, jobs: 500 }
const columns = 'head, status, nodes, interruptions, finished_at, fence'
const unclaimed = 'finished_at IS NULL AND owner IS NULL'
/** Each claim, and each loss of one, raises the fence. */
const stillMine = 'id = $1 AND fence = $2 AND owner IS NOT NULL'

/** Jobs in PostgreSQL. Each method is one statement, and so one transaction. */
export class PostgresJobs implements SharedJobStore {
  /** Of this replica's claims. */
  readonly #fences = new Map<string, string>()
  readonly #lastWrites = new Map<string, Promise<unknown>>()

  constructor(
    private readonly database: Database,
    private readonly replica: string,
    private readonly leaseMs: number,
  ) {}

  async create(job: Job, request: JobRequest): Promise<Job> {
    const { id, idempotency, target, status, bytes, createdAt } = job
    const head = JSON.stringify(job)
    const created = await this.database.query(
      `INSERT INTO ortserve_jobs (id, key, target, head, status, nodes, interruptions, bytes, created_at, request)
       VALUES ($1, $2, $3, $4, $5, '[]', 0, $6, $7, $8) ON CONFLICT (key) DO NOTHING RETURNING id`,
      [id, idempotency?.key, targetKey(target), head, status, bytes, createdAt, pack(request)],
    )
    if (created.length > 0 || idempotency === undefined) return job
    // The holder of the key may have expired just now.
    return (await this.findByKey(idempotency.key)) ?? this.create(job, request)
  }

  async get(id: string): Promise<Job | undefined> {
    return (await this.#select('id = $1', id))[0]
  }

  async findByKey(key: string): Promise<Job | undefined> {
    return (await this.#select('key = $1', key))[0]
  }

  async releaseKey(id: string): Promise<void> {
    await this.database.query('UPDATE ortserve_jobs SET key = NULL WHERE id = $1', [id])
  }

  unfinished(): Promise<Job[]> {
    return this.#select('finished_at IS NULL ORDER BY position')
  }

  async recent(limit: number, status?: JobStatus): Promise<Job[]> {
    const rows = await this.database.query<Row>(
      `SELECT ${columns} FROM (
         (SELECT position, ${columns} FROM ortserve_jobs WHERE finished_at IS NULL)
         UNION ALL
         (SELECT position, ${columns} FROM ortserve_jobs WHERE finished_at IS NOT NULL
          ORDER BY finished_at DESC LIMIT $3)
       ) AS jobs WHERE status = coalesce($2, status)
       ORDER BY finished_at DESC NULLS FIRST, position DESC LIMIT $1`,
      [limit, status, status === undefined ? limit : maxSearched],
    )
    return rows.map(jobOf)
  }

  async start(id: string, nodes: Job['nodes']): Promise<JobWork | undefined> {
    const [row] = await this.#write<{ request: Buffer; checkpoints: Buffer[] }>(
      id,
      `UPDATE ortserve_jobs SET status = 'running', nodes = $3 WHERE ${stillMine}
       RETURNING request, ARRAY(SELECT checkpoint FROM ortserve_checkpoints WHERE job = id ORDER BY node) AS checkpoints`,
      [JSON.stringify(nodes)],
    )
    return (
      row && { request: unpack(row.request), checkpoints: row.checkpoints.map(unpack<Checkpoint>) }
    )
  }

  async update(id: string, { status, nodes, interruptions }: JobProgress): Promise<void> {
    await this.#write(
      id,
      `UPDATE ortserve_jobs SET status = $3, nodes = $4, interruptions = coalesce($5, interruptions) WHERE ${stillMine}`,
      [status, JSON.stringify(nodes), interruptions],
    )
  }

  async checkpoint(id: string, checkpoint: Checkpoint): Promise<void> {
    await this.#write(
      id,
      `INSERT INTO ortserve_checkpoints SELECT id, $3, $4 FROM ortserve_jobs WHERE ${stillMine} FOR SHARE
       ON CONFLICT (job, node) DO UPDATE SET checkpoint = excluded.checkpoint`,
      [JSON.stringify(checkpoint.report.name), pack(checkpoint)],
    )
  }

  async finish(id: string, ending: JobEnding, response: JobResponse): Promise<boolean> {
    const { status, nodes, finishedAt } = ending
    const finished = await this.#write(
      id,
      `WITH ended AS (
         UPDATE ortserve_jobs
         SET status = $3, nodes = $4, finished_at = $5, answer = $6, bytes = $7, request = NULL, owner = NULL
         WHERE (${stillMine}) OR (id = $1 AND $3 = 'cancelled' AND finished_at IS NULL) RETURNING id
       ), cleared AS (DELETE FROM ortserve_checkpoints WHERE job IN (SELECT id FROM ended))
       SELECT id FROM ended`,
      [status, JSON.stringify(nodes), finishedAt, pack(response), storedBytes(response)],
    )
    this.#fences.delete(id)
    return finished.length > 0
  }

  async response(id: string): Promise<JobResponse | undefined> {
    const [row] = await this.database.query<{ answer: Buffer }>(
      'SELECT answer FROM ortserve_jobs WHERE id = $1 AND answer IS NOT NULL',
      [id],
    )
    return row && unpack(row.answer)
  }

  async markFetched(id: string, isFetched: boolean): Promise<void> {
    const text =
      'UPDATE ortserve_jobs SET fetched = $2 WHERE id = $1 AND fetched <> $2 AND finished_at IS NOT NULL'
    await this.#inOrder(id, text, [id, isFetched])
  }

  async unfetchedBytes(finishedSince: number): Promise<number> {
    const [row] = await this.database.query<{ bytes: string | null }>(
      'SELECT sum(bytes) AS bytes FROM ortserve_jobs WHERE finished_at >= $1 AND NOT fetched',
      [finishedSince],
    )
    return Number(row?.bytes)
  }

  /** While one replica does this, the others need not. */
  async expire(finishedBefore: number, maxBytes: number): Promise<void> {
    await this.database.query(
      `DELETE FROM ortserve_jobs WHERE (SELECT pg_try_advisory_xact_lock($3)) AND id IN (
         SELECT id FROM (
           SELECT id, finished_at, fetched, sum(bytes) OVER (ORDER BY finished_at < $1, fetched, finished_at DESC, id) AS total
           FROM ortserve_jobs WHERE finished_at IS NOT NULL
         ) AS finished WHERE finished_at < $1 OR (fetched AND total > $2))`,
      [finishedBefore, maxBytes, lockOf('expiry')],
    )
  }

  async claim(
    target: Target,
    limit: number,
    except: readonly string[],
    createdBefore = Infinity,
  ): Promise<Job[]> {
    // Looking at the oldest first saves reading a whole backlog that has none so old.
    const rows = await this.database.query<Row>(
      `WITH chosen AS MATERIALIZED (
         SELECT id FROM ortserve_jobs WHERE ${unclaimed} AND target = $2 AND id <> ALL($4) AND created_at < $5
           AND (SELECT created_at FROM ortserve_jobs WHERE ${unclaimed} AND target = $2 ORDER BY position LIMIT 1) < $5
         ORDER BY position LIMIT $3 FOR UPDATE SKIP LOCKED
       ), claimed AS (
         UPDATE ortserve_jobs SET owner = $1, fence = fence + 1 WHERE id IN (SELECT id FROM chosen)
         RETURNING position, ${columns}
       ) SELECT * FROM claimed ORDER BY position`,
      [this.replica, targetKey(target), limit, except, createdBefore],
    )
    return rows.map((row) => {
      const job = jobOf(row)
      this.#fences.set(job.id, row.fence)
      return job
    })
  }

  async survey(): Promise<Survey> {
    const [row] = await this.database.query<{ claimed: string[]; census: string | null }>(
      `SELECT ARRAY(SELECT id FROM ortserve_jobs WHERE owner = $1) AS claimed,
         (SELECT census FROM ortserve_census WHERE taken_at > now() - interval '1 second') AS census`,
      [this.replica],
    )
    const { claimed = [], census: recent = null } = row ?? {}
    const mine = new Set(claimed)
    for (const id of this.#fences.keys()) if (!mine.has(id)) this.#fences.delete(id)
    const census: Census = recent === null ? await this.#takeCensus() : JSON.parse(recent)
    return { ...census, claimed, isCurrent: recent === null }
  }

  async release(ids: readonly string[]): Promise<void> {
    await this.database.query(
      "UPDATE ortserve_jobs SET owner = NULL, fence = fence + 1, status = 'queued' WHERE owner = $1 AND id = ANY($2)",
      [this.replica, ids],
    )
  }

  async finishedAmong(ids: readonly string[]): Promise<string[]> {
    const rows = await this.database.query<{ id: string }>(
      'SELECT id FROM ortserve_jobs WHERE id = ANY($1) AND finished_at IS NOT NULL',
      [ids],
    )
    return rows.map(({ id }) => id)
  }

  /** Where this costs much, the other replicas use the result, so that the cost does not grow with their number. */
  async #takeCensus(): Promise<Census> {
    const [row] = await this.database.query<{
      replicas: number
      backlogs: [string, number, number][] | null
    }>(
      `WITH orphans AS (
         SELECT id FROM ortserve_jobs WHERE owner IS NOT NULL AND owner NOT IN (${liveReplicas}) AND ${mayExpireOthers}
         FOR UPDATE SKIP LOCKED
       ), freed AS (
         UPDATE ortserve_jobs
         SET owner = NULL, fence = fence + 1, status = 'queued', interruptions = interruptions + (status = 'running')::integer
         WHERE id IN (SELECT id FROM orphans)
       ) SELECT (SELECT count(*) FROM (${liveReplicas}) AS living)::integer AS replicas, (
         SELECT json_agg(json_build_array(target, jobs, bytes)) FROM (
           SELECT target, count(*) AS jobs, sum(bytes) AS bytes FROM ortserve_jobs WHERE ${unclaimed} GROUP BY target
         ) AS waiting) AS backlogs`,
      [this.replica, this.leaseMs],
    )
    const backlogs = (row?.backlogs ?? []).map(([key, jobs, bytes]) => {
      const [kind, name, version] = JSON.parse(key)
      return { target: { kind, name, version: version ?? undefined }, jobs, bytes }
    })
    const census = { backlogs, replicas: Math.max(1, row?.replicas ?? 1) }
    if (census.replicas >= costly.replicas || backlogs.some(({ jobs }) => jobs >= costly.jobs))
      await this.database.query('UPDATE ortserve_census SET taken_at = now(), census = $1', [
        JSON.stringify(census),
      ])
    return census
  }

  async #select(where: string, ...values: string[]): Promise<Job[]> {
    const text = `SELECT ${columns} FROM ortserve_jobs WHERE ${where}`
    return (await this.database.query<Row>(text, values)).map(jobOf)
  }

  #write<Result>(id: string, text: string, values: readonly unknown[]): Promise<Result[]> {
    return this.#inOrder(id, text, [id, this.#fences.get(id), ...values])
  }

  /** A job's writes keep their order, though they may use different connections. */
  #inOrder<Result>(id: string, text: string, values: readonly unknown[]): Promise<Result[]> {
    const earlier = Promise.resolve(this.#lastWrites.get(id))
    const written = earlier.then(() => this.database.query<Result>(text, values))
    const settled = Promise.allSettled([written]).then(() => {
      if (this.#lastWrites.get(id) === settled) this.#lastWrites.delete(id)
    })
    this.#lastWrites.set(id, settled)
    return written
  }
}

function jobOf({ head, status, nodes, interruptions, finished_at }: Row): Job {
  const job: Job = {
    ...JSON.parse(head),
    status,
    nodes: JSON.parse(nodes),
    interruptions,
    finishedAt: finished_at ?? undefined,
  }
  return status === 'queued' ? { ...job, ...requeued(job.nodes) } : job
}

/** A value that holds bytes, as one blob: the length of its JSON, the JSON, and then the bytes. */
function pack(value: unknown): Buffer {
  const blobs: Uint8Array[] = []
  let length = 0
  // By the time that a replacer is given a Buffer, it has been turned into a list of numbers.
  const withPlaces = (it: unknown): unknown => {
    if (Array.isArray(it)) return it.map(withPlaces)
    if (isRecord(it))
      return Object.fromEntries(Object.entries(it).map(([key, child]) => [key, withPlaces(child)]))
    if (!(it instanceof Uint8Array)) return it
    blobs.push(it)
    length += it.length
    return { bytesEnd: length, bytesLength: it.length }
  }
  const json = Buffer.from(JSON.stringify(withPlaces(value)))
  const head = Buffer.alloc(4)
  head.writeUInt32BE(json.length)
  return Buffer.concat([head, json, ...blobs])
}

function unpack<Value>(packed: Buffer): Value {
  const start = 4 + packed.readUInt32BE()
  return JSON.parse(packed.toString('utf8', 4, start), (_, it: unknown) => {
    if (!isRecord(it) || typeof it.bytesEnd !== 'number') return it
    return packed.subarray(start + it.bytesEnd - Number(it.bytesLength), start + it.bytesEnd)
  })
}
