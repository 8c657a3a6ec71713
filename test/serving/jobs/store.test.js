import { join } from 'node:path'
import { open } from 'lmdb'
import t from 'tap'
import { embeddedJobStore, embeddedRecordStore } from '../../../dist/src/storage/embedded/stores.js'
import { tempFolder } from '../../support/files.js'
import { testJobStore, testLedger } from '../../support/store-suite.js'

const unlocked = async () => {}

function opener(t, make) {
  const folder = join(tempFolder(t), 'store')
  let current
  t.teardown(() => current.close())
  return async () => {
    await current?.close()
    current = make(folder, unlocked)
    return current
  }
}

testJobStore(t, async (t) => {
  const access = opener(t, embeddedJobStore)
  const reopen = async () => (await access()).open()
  return { store: await reopen(), take: async () => {}, reopen }
})

testLedger(t, async (t) => {
  const reopen = opener(t, embeddedRecordStore)
  return { ledger: await reopen(), reopen }
})

t.test('a store of a newer format is rejected', async (t) => {
  const folder = join(tempFolder(t), 'jobs')
  const root = open({ path: folder })
  await root.openDB({ name: 'meta' }).put('format', 3)
  await root.close()
  await t.rejects(embeddedJobStore(folder, async () => {}).open(), {
    detail: /newer version of ortserve/,
  })
})
