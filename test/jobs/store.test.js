import { join } from 'node:path'
import { open } from 'lmdb'
import t from 'tap'
import { accessEmbeddedStore } from '../../dist/src/jobs/store-access.js'
import { tempFolder } from '../support/files.js'

const jobOf = (id, key) => ({
  id,
  target: { kind: 'model', name: 'm' },
  status: 'queued',
  nodes: [],
  createdAt: 0,
  idempotency: key && { key, request: 'r' },
})
const request = { id: 'r', headers: { a: 'b' }, body: Buffer.of(0, 255) }
const answerOf = (data) => ({
  outcome: { kind: 'done', payload: { contentType: 'x', data } },
  timing: { runMs: 1 },
})
const endingAt = (finishedAt) => ({ status: 'succeeded', nodes: [], finishedAt })
const checkpointOf = (name) => ({
  revision: '1',
  report: { name },
  result: { contentType: 'x', data: Buffer.of(1) },
})

async function openStore(t, folder = join(tempFolder(t), 'jobs')) {
  const access = accessEmbeddedStore(folder, async () => {})
  t.teardown(access.close)
  return { folder, access, store: await access.open() }
}

t.test(
  'unfinished jobs come back in order, with their requests and their own checkpoints',
  async (t) => {
    const { folder, access, store } = await openStore(t)
    await Promise.all(['z', 'a', 'ab'].map((id) => store.create(jobOf(id), request)))
    for (const [id, node] of [
      ['a', 'x'],
      ['a', '\uffff'],
      ['ab', 'y'],
    ])
      await store.checkpoint(id, checkpointOf(node))
    await access.close()

    const { store: reopened } = await openStore(t, folder)
    t.same(
      (await reopened.unfinished()).map(({ id }) => id),
      ['z', 'a', 'ab'],
    )
    t.same(await reopened.work('a'), {
      request,
      checkpoints: [checkpointOf('x'), checkpointOf('\uffff')],
    })
  },
)

t.test('one key makes one job, however many race for it', async (t) => {
  const { store } = await openStore(t)
  const created = await Promise.all(
    ['a', 'b', 'c'].map((id) => store.create(jobOf(id, 'k'), request)),
  )
  t.same(
    created.map(({ id }) => id),
    ['a', 'a', 'a'],
  )
  t.equal((await store.unfinished()).length, 1)
})

t.test('a job finishes once, and nothing changes it afterwards', async (t) => {
  const { store } = await openStore(t)
  await store.create(jobOf('a'), request)
  t.same(
    await Promise.all(
      ['first', 'second'].map((text) => store.finish('a', endingAt(1), answerOf(text))),
    ),
    [true, false],
  )
  await store.update('a', { status: 'running', nodes: [] })
  await store.checkpoint('a', checkpointOf('late'))
  t.same(
    [
      (await store.get('a')).status,
      await store.answer('a'),
      await store.work('a'),
      await store.unfinished(),
    ],
    ['succeeded', answerOf('first'), undefined, []],
  )
})

t.test('finished jobs expire by age, and then by total size, oldest first', async (t) => {
  const { store } = await openStore(t)
  const ids = ['d', 'c', 'b', 'a', 'unfinished']
  for (const id of ids) await store.create(jobOf(id, `key-${id}`), request)
  for (const [time, id] of ids.slice(0, 4).entries())
    await store.finish(id, endingAt(time), answerOf(Buffer.alloc(8976)))
  const kept = async () =>
    (await Promise.all(ids.map((id) => store.findByKey(`key-${id}`)))).flatMap(
      (job) => job?.id ?? [],
    )
  await store.expire(1, 40_000)
  t.same(await kept(), ['c', 'b', 'a', 'unfinished'])
  await store.expire(0, 20_000)
  t.same(await kept(), ['b', 'a', 'unfinished'])
  await store.expire(99, 0)
  t.same([await kept(), await store.answer('a')], [['unfinished'], undefined])
})

t.test('a store of a newer format is refused', async (t) => {
  const folder = join(tempFolder(t), 'jobs')
  const root = open({ path: folder })
  await root.openDB({ name: 'meta' }).put('format', 2)
  await root.close()
  await t.rejects(accessEmbeddedStore(folder, async () => {}).open(), {
    detail: /newer version of ortserve/,
  })
})
