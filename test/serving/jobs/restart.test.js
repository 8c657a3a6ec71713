import t from 'tap'
import { asJob, jobResult, jobStatus, notes, release, withKey } from '../../support/workflows.js'
import { restart, startWithJobUnderWay } from './restart-support.js'

const count = (server, line) => notes(server).filter((it) => it === line).length

t.test('after kill -9, every accepted job finishes, from its last finished node', async (t) => {
  const { server, id } = await startWithJobUnderWay(t)
  await server.manage('POST', '/models?url=gated&initial_workers=1')
  const words = Array.from({ length: 20 }, (_, i) => `job${i}`)
  const ids = await Promise.all(
    words.map(async (word) => (await server.predict('gated', word, asJob)).body.id),
  )

  const next = await restart(t, server)
  release(next, 'slow')
  t.strictSame((await jobResult(next, id)).body, ['x', 'Float32Array'])
  t.strictSame(
    ['a x', 'quick x', 'slow x', 'join x'].map((line) => count(next, line)),
    [1, 1, 2, 1],
    'only the node in flight ran twice',
  )
  t.strictSame(
    (await Promise.all(ids.map((each) => jobResult(next, each)))).map(({ text }) => text),
    words,
  )

  const last = await restart(t, next)
  t.strictSame(
    (await last.run('w', 'x', withKey('k'))).body,
    ['x', 'Float32Array'],
    'answers and keys last too',
  )
  t.equal(count(last, 'join x'), 1)
})

t.test('on SIGTERM the running node is saved, so nothing runs twice', async (t) => {
  const { server, id } = await startWithJobUnderWay(t)
  const waiting = server.run('w', 'x', withKey('k')).then(
    ({ status }) => status,
    () => 503,
  )
  await jobStatus(server, id)
  const ended = server.stop()
  await server.logged(/^Stopping/)
  release(server, 'slow')
  t.equal(await waiting, 503)
  t.match(await ended, { code: 0, stderr: /^$/ })
  t.equal(count(server, 'join x'), 0)

  const next = await restart(t, server)
  t.equal((await jobResult(next, id)).status, 200)
  t.strictSame(notes(next).sort(), ['a x', 'join x', 'quick x', 'slow x'])
})
