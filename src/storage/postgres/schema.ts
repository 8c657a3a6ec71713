// The tables in PostgreSQL, and the SQL for the replicas' leases.
import { ServeError } from '../../base/core/errors.js'
import type { Database, Query } from './database.js'

/** Format 1 lacks `additions`. Its idempotency keys have no owner, and it has no response log. */
const format = 2

/** JSON is kept as text, since jsonb rejects a NUL. */
const tables = `
  CREATE TABLE ortserve_format (format integer NOT NULL);
  INSERT INTO ortserve_format VALUES (${format});
  CREATE TABLE ortserve_replicas (id text PRIMARY KEY, expires_at timestamptz NOT NULL, back_at timestamptz);
  CREATE TABLE ortserve_census (taken_at timestamptz NOT NULL, census text);
  INSERT INTO ortserve_census VALUES ('-infinity');
  CREATE TABLE ortserve_records (
    shelf text, key text, value text NOT NULL, revision bigint NOT NULL DEFAULT 1,
    PRIMARY KEY (shelf, key)
  );
  CREATE TABLE ortserve_jobs (
    id text PRIMARY KEY,
    position bigint GENERATED ALWAYS AS IDENTITY,
    key text UNIQUE,
    target text NOT NULL,
    head text NOT NULL,
    status text NOT NULL,
    nodes text NOT NULL,
    interruptions integer NOT NULL,
    bytes bigint NOT NULL,
    created_at double precision NOT NULL,
    finished_at double precision,
    owner text,
    fence bigint NOT NULL DEFAULT 0,
    request bytea,
    answer bytea
  );
  CREATE INDEX ON ortserve_jobs (target, position) WHERE finished_at IS NULL AND owner IS NULL;
  CREATE INDEX ON ortserve_jobs (owner) WHERE owner IS NOT NULL;
  CREATE INDEX ON ortserve_jobs (finished_at) WHERE finished_at IS NOT NULL;
  CREATE TABLE ortserve_checkpoints (
    job text REFERENCES ortserve_jobs ON DELETE CASCADE, node text, checkpoint bytea NOT NULL,
    PRIMARY KEY (job, node)
  )`

const additions = `
  ALTER TABLE ortserve_jobs ADD fetched boolean NOT NULL DEFAULT false;
  CREATE INDEX ortserve_unfetched ON ortserve_jobs (finished_at) INCLUDE (bytes) WHERE finished_at IS NOT NULL AND NOT fetched;
  UPDATE ortserve_format SET format = ${format}`

/** Makes the tables if this is the first replica, or else upgrades them. */
export function prepareSchema(database: Database): Promise<void> {
  return database.transaction(['schema'], async (query) => {
    if (!(await hasTables(database.name, query))) await query(tables)
    const lacking = await query("SELECT WHERE to_regclass('ortserve_unfetched') IS NULL")
    if (lacking.length > 0) await query(additions)
  })
}

/** Throws if they are too new. */
export async function hasTables(name: string, query: Query): Promise<boolean> {
  const [found] = await query<{ name: string | null }>(
    "SELECT to_regclass('ortserve_format') AS name",
  )
  if (found?.name === null) return false
  const [stored] = await query<{ format: number }>('SELECT format FROM ortserve_format')
  if (Number(stored?.format) <= format) return true
  const detail = 'Upgrade this replica, or give it a database of its own.'
  throw new ServeError('INVALID_CONFIG', `A newer version of ortserve wrote ${name}`, detail)
}

// SQL about leases. `$1` is the replica that asks, and `$2` a lease in milliseconds.

export const liveReplicas = 'SELECT id FROM ortserve_replicas WHERE expires_at > now()'

/** After an outage every lease has run out, though nobody has died, so the others get a whole one to come back. */
export const mayExpireOthers = `($1 IN (${liveReplicas}) AND now() > $2 * interval '1 millisecond' +
  greatest(pg_postmaster_start_time(), (SELECT back_at FROM ortserve_replicas WHERE id = $1)))`

export const renewLease = `INSERT INTO ortserve_replicas AS own VALUES ($1, now() + $2 * interval '1 millisecond')
  ON CONFLICT (id) DO UPDATE SET expires_at = excluded.expires_at,
    back_at = CASE WHEN own.expires_at < now() + $2 * interval '0.5 millisecond' THEN now() ELSE own.back_at END`

/** Of replicas that died, and never said so. */
export const deleteDeadReplicas = `DELETE FROM ortserve_replicas WHERE id IN (
  SELECT id FROM ortserve_replicas WHERE expires_at < now() - interval '1 day' FOR UPDATE SKIP LOCKED)`
