// FUZZ_SEED and FUZZ_SCALE give other kills, or more.
import { watch } from 'node:fs'
import { basename, dirname, join } from 'node:path'
import t from 'tap'
import { checkWhole } from '../storage/upgrade-support.js'
import { seeded } from '../support/deploying.js'
import { killAt, unpack } from '../support/upgrade-suite.js'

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
