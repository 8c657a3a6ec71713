// Jobs on a real file system of 4 MB.
import { spawn, spawnSync } from 'node:child_process'
import { once } from 'node:events'
import { mkdirSync, realpathSync, rmSync, statfsSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { sized } from '../support/answer-suite.js'
import { afterShell, serve } from '../support/cli.js'
import { openApi, until } from '../support/control.js'
import { tempFolder } from '../support/files.js'
import { asJob, jobResult, jobStatus, release } from '../support/workflows.js'

const unshare = ['--map-root-user', '--mount']
const skip = spawnSync('unshare', [...unshare, 'true']).status !== 0 && 'needs mount namespaces'

t.test('on a full disk the backlog drains, and the server starts', { skip }, async (t) => {
  const cwd = tempFolder(t, sized)
  mkdirSync(join(cwd, 'disk'))
  const script = 'mount -t tmpfs -o size=4m none disk && echo mounted && read line'
  const holder = spawn('unshare', [...unshare, 'sh', '-c', script], { cwd })
  t.teardown(() => holder.kill())
  await once(holder.stdout, 'data')
  const disk = `/proc/${holder.pid}/root${realpathSync(cwd)}/disk`
  const args = [...openApi, '--models', 'm', '--set', 'state_dir=disk']
  const enter = [
    'nsenter',
    `--target=${holder.pid}`,
    '--user',
    '--mount',
    '--wd',
    '--preserve-credentials',
  ]
  const command = [...enter, ...afterShell('true')]
  let server = await serve(t, args, { cwd, command })
  async function fill(body) {
    const ids = []
    for (;;) {
      const sent = await Promise.all(
        Array.from({ length: 16 }, () => server.predict('m', body, asJob)),
      )
      ids.push(...sent.flatMap((it) => it.body.id ?? []))
      const rejected = sent.find(({ status }) => status !== 202)
      if (rejected === undefined) continue
      t.match(rejected.body, { code: 507, detail: /Make room on the disk/ })
      return ids
    }
  }
  const ids = await fill('2'.padEnd(2000))
  t.ok(ids.length > 300, `${ids.length} were accepted`)
  t.equal((await server.manage('PUT', '/models/m?batch_size=1')).status, 200, 'the rest has room')

  const { bavail, bsize } = statfsSync(disk)
  writeFileSync(join(disk, 'other'), Buffer.alloc(bavail * bsize))
  await server.stop('SIGKILL')
  server = await serve(t, args, { cwd, command })
  release(server, 'go')
  await until(async () => (await jobStatus(server, ids.at(-1))).finishedAt)
  const responses = await Promise.all(ids.map((id) => jobResult(server, id)))
  t.strictSame([...new Set(responses.map(({ text }) => text))], ['xx'])

  rmSync(join(cwd, 'gate-go'))
  const large = await Promise.all(
    [1, 2, 3, 4, 5, 6].map(() => server.predict('m', '1000000', asJob)),
  )
  release(server, 'go')
  const fetched = await Promise.all(large.map(({ body }) => jobResult(server, body.id)))
  t.strictSame(
    fetched.map(({ text }) => text.length),
    Array(6).fill(1e6),
    'more than fits at once',
  )
})
