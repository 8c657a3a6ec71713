import { readFileSync, watch } from 'node:fs'
import { basename, dirname, join } from 'node:path'
import { open } from 'lmdb'
import t from 'tap'
import { SequenceFile } from '../../dist/src/storage/sequence-file.js'
import { seeded } from '../support/deploying.js'
import { tempFolder } from '../support/files.js'
import { checkRecords, checkWork, killAt, serveWithKeys, unpack } from '../support/upgrade-suite.js'

async function checkWhole(t, fixture) {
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

t.test('what version 0.1.0 stored opens whole', async (t) =>
  checkWhole(t, await unpack(t, 'embedded.tar.gz')),
)

t.test('kills in the middle of the migration lose nothing', async (t) => {
  const random = seeded(Number(process.env.FUZZ_SEED ?? 1))
  for (let round = 0; round < Number(process.env.FUZZ_SCALE ?? 1); round++) {
    const fixture = await unpack(t, 'embedded.tar.gz')
    // In the order in which a start writes them, so that each start gets a little further.
    for (const path of [
      'ledger/data.mdb',
      'snapshot.json.draft',
      'snapshot.json',
      'jobs/data.mdb',
    ]) {
      let changes = path === 'snapshot.json' ? 1 : 1 + Math.floor(random() * 3)
      t.comment(`Killed at change ${changes} of ${path}`)
      const watcher = watch(join(fixture.cwd, 'state', dirname(path)))
      const written = new Promise((resolve) =>
        watcher.on('change', (_, name) => name === basename(path) && --changes === 0 && resolve()),
      )
      await killAt(t, { cwd: fixture.cwd }, written)
      watcher.close()
    }
    await checkWhole(t, fixture)
  }
})

t.test('the file of sequences names its format, and a newer one is refused', async (t) => {
  const folder = tempFolder(t, { newer: 'format 2\n+key 1' })
  const file = new SequenceFile(join(folder, 'sequences'), console)
  file.append('+key 1')
  t.equal(readFileSync(join(folder, 'sequences'), 'utf8'), 'format 1\n+key 1')
  t.strictSame(file.read(), ['+key 1'])
  t.throws(() => new SequenceFile(join(folder, 'newer'), console), /A newer version of ortserve/)
})
