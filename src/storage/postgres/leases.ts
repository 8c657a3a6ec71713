// SQL about leases. `$1` is the replica that asks, and `$2` a lease in milliseconds.

export const living = 'SELECT id FROM ortserve_replicas WHERE expires_at > now()'

/** After an outage every lease has run out, though nobody has died, so the others get a whole one to come back. */
export const mayJudge = `($1 IN (${living}) AND now() > $2 * interval '1 millisecond' +
  greatest(pg_postmaster_start_time(), (SELECT back_at FROM ortserve_replicas WHERE id = $1)))`

export const renewal = `INSERT INTO ortserve_replicas AS own VALUES ($1, now() + $2 * interval '1 millisecond')
  ON CONFLICT (id) DO UPDATE SET expires_at = excluded.expires_at,
    back_at = CASE WHEN own.expires_at < now() + $2 * interval '0.5 millisecond' THEN now() ELSE own.back_at END`

/** Of replicas that died, and never said so. */
export const tidying = `DELETE FROM ortserve_replicas WHERE id IN (
  SELECT id FROM ortserve_replicas WHERE expires_at < now() - interval '1 day' FOR UPDATE SKIP LOCKED)`
