// What every job store and every ledger must do.

export const jobOf = (id, key) => ({
  id,
  target: { kind: 'model', name: 'm' },
  status: 'queued',
  nodes: [],
  bytes: 2,
  createdAt: 0,
  idempotency: key && { key, request: 'r' },
})
export const request = { id: 'r', headers: { a: 'b\0\ud7ff' }, body: Buffer.of(0, 255) }
export const answerOf = (data) => ({
  outcome: { kind: 'done', payload: { contentType: 'x', data } },
  timing: { runMs: 1 },
})
export const endingAt = (finishedAt) => ({ status: 'succeeded', nodes: [], finishedAt })
export const checkpointOf = (name) => ({
  revision: '1',
  report: { name },
  result: { contentType: 'x', data: Buffer.of(1) },
})

/** `open` gives an empty `store`, `take`, which makes its jobs this server's, and `reopen`. */
export function testJobStore(t, open) {
  t.test(
    'unfinished jobs come back in order, with their requests and their own checkpoints',
    async (t) => {
      const { store, take, reopen } = await open(t)
      for (const id of ['z', 'a', 'ab']) await store.create(jobOf(id), request)
      await take()
      for (const [id, node] of [
        ['a', 'x'],
        ['a', '\uffff'],
        ['ab', 'y'],
      ])
        await store.checkpoint(id, checkpointOf(node))

      const reopened = await reopen()
      t.strictSame(
        (await reopened.unfinished()).map(({ id }) => id),
        ['z', 'a', 'ab'],
      )
      t.strictSame(await reopened.start('a', []), {
        request,
        checkpoints: [checkpointOf('x'), checkpointOf('\uffff')],
      })
      t.equal((await reopened.get('a')).status, 'running')
    },
  )

  t.test('recent jobs are the unfinished ones, newest first, and then the rest', async (t) => {
    const { store, take } = await open(t)
    t.strictSame(await store.recent(5), [])
    for (const id of ['c', 'a', 'e', 'b', 'd']) await store.create(jobOf(id), request)
    await take()
    await store.update('a', { status: 'running', nodes: [] })
    await store.finish('d', endingAt(1), answerOf('x'))
    await store.finish('e', { ...endingAt(2), status: 'failed' }, answerOf('x'))
    await store.finish('c', endingAt(3), answerOf('x'))
    const recent = async (...args) => (await store.recent(...args)).map(({ id }) => id).join('')
    t.strictSame([await recent(9), await recent(3), await recent(1)], ['baced', 'bac', 'b'])
    t.strictSame(
      await Promise.all(
        ['queued', 'running', 'succeeded', 'failed', 'cancelled'].map((it) => recent(9, it)),
      ),
      ['b', 'a', 'cd', 'e', ''],
    )
    t.equal(await recent(1, 'failed'), 'e', 'the limit counts only those that match')
  })

  t.test('one key makes one job, however many race for it', async (t) => {
    const { store } = await open(t)
    const created = await Promise.all(
      ['a', 'b', 'c'].map((id) => store.create(jobOf(id, 'k'), request)),
    )
    t.equal(new Set(created.map(({ id }) => id)).size, 1)
    t.equal((await store.unfinished()).length, 1)
  })

  t.test(
    'a released key goes to the next job, which keeps it when the first expires',
    async (t) => {
      const { store, take } = await open(t)
      await store.create(jobOf('a', 'k'), request)
      await take()
      await store.finish('a', endingAt(1), answerOf('x'))
      await store.releaseKey('a')
      t.equal((await store.create(jobOf('b', 'k'), request)).id, 'b')
      t.strictSame(await store.response('a'), answerOf('x'))
      await store.releaseKey('a')
      await store.expire(99, 0)
      t.equal((await store.findByKey('k')).id, 'b')
    },
  )

  t.test('a job finishes once, and nothing changes it afterwards', async (t) => {
    const { store, take } = await open(t)
    await store.create(jobOf('a'), request)
    await take()
    t.strictSame(
      await Promise.all(
        ['first', 'second'].map((text) => store.finish('a', endingAt(1), answerOf(text))),
      ),
      [true, false],
    )
    await store.update('a', { status: 'running', nodes: [] })
    await store.checkpoint('a', checkpointOf('late'))
    t.strictSame(
      [
        (await store.get('a')).status,
        await store.response('a'),
        await store.start('a', []),
        await store.unfinished(),
      ],
      ['succeeded', answerOf('first'), undefined, []],
    )
  })

  t.test('finished jobs expire by age, and fetched ones by total size, oldest first', async (t) => {
    let { store, take, reopen } = await open(t)
    const ids = ['d', 'c', 'b', 'a', 'unfinished']
    for (const id of ids) await store.create(jobOf(id, `key-${id}`), request)
    await take()
    for (const [time, id] of ids.slice(0, 4).entries())
      await store.finish(id, endingAt(time), answerOf(Buffer.alloc(8976)))
    const kept = async () =>
      (await Promise.all(ids.map((id) => store.findByKey(`key-${id}`)))).flatMap(
        (job) => job?.id ?? [],
      )
    await store.expire(1, 0)
    t.strictSame(
      [await kept(), await store.unfetchedBytes(0)],
      [['c', 'b', 'a', 'unfinished'], 30_000],
    )
    for (const id of ['a', 'a', 'b', 'c', 'unfinished', 'absent']) await store.markFetched(id, true)
    await store.markFetched('c', false)
    store = await reopen()
    t.equal(await store.unfetchedBytes(0), 10_000)
    await store.expire(0, 20_000)
    t.strictSame(await kept(), ['c', 'a', 'unfinished'])
    await store.expire(0, 0)
    t.strictSame([await kept(), await store.unfetchedBytes(0)], [['c', 'unfinished'], 10_000])
    await store.expire(99, 0)
    t.strictSame([await kept(), await store.response('c')], [['unfinished'], undefined])
  })
}

/** `open` gives an empty `ledger`, and `reopen`. */
export function testLedger(t, open) {
  t.test('transactions on one record take turns, and one that throws leaves nothing', async (t) => {
    const { ledger, reopen } = await open(t)
    const [count, other] = [
      { collection: 'a', key: 'é/1' },
      { collection: 'ab', key: 'x' },
    ]
    const add = (records) => records.set(count, { n: (records.get(count)?.n ?? 0) + 1, text: '\0' })
    await Promise.all(Array.from({ length: 20 }, () => ledger.transact([count], add)))
    await ledger.transact([other], (records) => records.set(other, false))
    const failing = ledger.transact([other, count], (records) => {
      add(records)
      throw new Error('no')
    })
    await t.rejects(failing)
    const reopened = await reopen()
    t.strictSame(
      [
        await reopened.list('a'),
        await reopened.get(other),
        await reopened.get({ collection: 'a', key: 'x' }),
      ],
      [[{ n: 20, text: '\0' }], false, undefined],
    )
  })
}
