import { readFileSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import pg from 'pg'
import t from 'tap'
import { until } from '../support/control.js'
import { seeded } from '../support/deploying.js'
import {
  checkRecords,
  checkWork,
  fixtures,
  killAt,
  serveWithKeys,
  unpack,
} from '../support/upgrade-suite.js'
import { startPostgres } from './support/postgres.js'

const postgres = await startPostgres(t)
const isShared = { isShared: true }

/** The tables that version 0.1.0 wrote, and the folder of its one replica. */
async function restore(t) {
  const [fixture, url] = await Promise.all([unpack(t, 'replica.tar.gz'), postgres.newDatabase()])
  await postgres.query(url, fixture.relocate(readFileSync(join(fixtures, 'tables.sql'), 'utf8')))
  await postgres.query(url, 'UPDATE ortserve_replicas SET expires_at = now()')
  const options = { cwd: fixture.cwd, env: { TS_JOB_STORE: url }, until: /^Listening/ }
  return { fixture, url, options }
}

async function checkWhole(t, { fixture, url, options }) {
  const server = await serveWithKeys(t, options)
  await checkRecords(t, server, fixture, isShared)
  await checkWork(t, server, fixture)
  t.strictSame(await postgres.query(url, 'SELECT format FROM ortserve_format'), [{ format: 2 }])
}

t.test('what a replica of version 0.1.0 stored opens whole', async (t) =>
  checkWhole(t, await restore(t)),
)

t.test(
  'the tables are enough for replicas that start at once with no state of their own',
  async (t) => {
    const { fixture, options } = await restore(t)
    for (const name of ['state', 'logs']) rmSync(join(fixture.cwd, name), { recursive: true })
    const start = (TS_STATE_DIR) =>
      serveWithKeys(t, { ...options, env: { ...options.env, TS_STATE_DIR } })
    await Promise.all(
      ['one', 'two'].map(async (it) => checkRecords(t, await start(it), fixture, isShared)),
    )
  },
)

/** From the write that the sequence counts as 0, each waits for a lock that the test holds. */
const trap = `
  CREATE SEQUENCE writes MINVALUE -100;
  CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    IF nextval('writes') >= 0 THEN PERFORM pg_advisory_xact_lock(1); END IF;
    RETURN NULL;
  END $$;
  CREATE TRIGGER wait AFTER INSERT OR UPDATE OR DELETE ON ortserve_records FOR EACH ROW EXECUTE FUNCTION wait();
  CREATE TRIGGER wait AFTER UPDATE ON ortserve_format FOR EACH ROW EXECUTE FUNCTION wait()`

t.test('kills in the middle of the migration lose nothing', async (t) => {
  const random = seeded(Number(process.env.FUZZ_SEED ?? 1))
  const restored = await restore(t)
  const { url, options } = restored
  await postgres.query(url, trap)
  for (const nth of [1, 2 + Math.floor(random() * 3), 2 + Math.floor(random() * 4)]) {
    const holder = new pg.Client(url)
    await holder.connect()
    await holder.query(`SELECT pg_advisory_lock(1), setval('writes', ${-nth})`)
    const waiting =
      "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND objid = 1 AND NOT granted"
    const blocked = until(async () => (await holder.query(waiting)).rowCount)
    t.ok(await killAt(t, options, blocked), `killed in write ${nth}`)
    await holder.end()
  }
  await checkWhole(t, restored)
})
