// The fixture is the folder of a server of version 0.1.0, which was killed with one job running.
import { execFileSync } from 'node:child_process'
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { open } from 'lmdb'
import t from 'tap'
import { SequenceFile } from '../../dist/src/state/sequence-file.js'
import { call, serve } from '../support/cli.js'
import { answerBy } from '../support/deploying.js'
import { projectRoot, tempFolder } from '../support/files.js'

const [key, admin] = ['a-0123456789abcdef', 'admin-0123456789abcdef']
const as = (token, headers) => ({ headers: { authorization: `Bearer ${token}`, ...headers } })

t.test('what version 0.1.0 stored opens whole', async (t) => {
  const cwd = tempFolder(t)
  const fixture = join(projectRoot, 'test/state/data/written-by-0.1.0.tar.gz')
  execFileSync('tar', ['xzf', fixture], { cwd })
  const settings = ['model_store=store', 'state_dir=state', 'job_retention=3153600000']
  const server = await serve(
    t,
    ['--enable-model-api', ...settings.flatMap((it) => ['--set', it])],
    {
      cwd,
      env: { TS_INFERENCE_KEYS: key, TS_MANAGEMENT_KEYS: admin },
    },
  )
  const manage = async (path) => (await server.manage('GET', path, as(admin))).body

  const again = await server.predict('m/1.0', 'done', as(key, { 'idempotency-key': 'k' }))
  t.strictSame(
    [again.text, again.headers.get('x-job-id')],
    ['one done', '1qMAa8eIFl12YxzcZWKoktXB'],
  )
  const held = `${server.inference}/jobs/7jy36RSOBW4H_7-oX2Mwmd20/result`
  t.equal((await call(held, as(key, { prefer: 'wait=170' }))).text, 'two held')
  t.has(await manage('/deployments/2e4c43177b24'), { status: 'failed' })

  const [winner, loser] = await Promise.all(
    ['1.0', '2.0'].map((version) => answerBy(server, 'm', version, 'x', as(key))),
  )
  const body = { model: 'm', winner, loser }
  await call(`${server.inference}/feedback`, { method: 'POST', body, ...as(key) })
  t.has((await manage('/models/m/traffic')).versions, [
    { version: '1.0', percent: 75, battles: 3, wins: 1 },
    { version: '2.0', percent: 25, battles: 3, wins: 2 },
  ])

  await server.stop()
  for (const name of ['jobs', 'ledger']) {
    const root = open({ path: join(cwd, 'state', name) })
    t.equal(root.openDB({ name: 'meta' }).get('format'), 2, name)
    await root.close()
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
