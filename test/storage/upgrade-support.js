// The check of an upgrade on the embedded store.
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { open } from 'lmdb'
import { checkRecords, checkWork, serveWithKeys } from '../support/upgrade-suite.js'

export async function checkWhole(t, fixture) {
  const { cwd } = fixture
  const server = await serveWithKeys(t, { cwd, until: /^Listening/ })
  await checkRecords(t, server, fixture, { isShared: false })
  await checkWork(t, server, fixture)
  await server.stop()
  t.hasStrict(JSON.parse(readFileSync(join(cwd, 'state/snapshot.json'), 'utf8')), { format: 2 })
  for (const name of ['jobs', 'ledger']) {
    const root = open({ path: join(cwd, 'state', name) })
    t.equal(root.openDB({ name: 'meta' }).get('format'), 2, name)
    await root.close()
  }
}
