// Starts on a state folder that is in use or damaged.
import { readdirSync, readFileSync, truncateSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { files } from '../storage/folder-support.js'
import { anyPorts, runCli, serve } from '../support/cli.js'
import { openApi } from '../support/control.js'
import { asJob, jobResult } from '../support/workflows.js'

const failToStart = (cwd, ...args) => runCli(['serve', ...openApi, ...anyPorts, ...args], { cwd })

t.test('a second server on one state_dir is rejected, until the first is gone', async (t) => {
  for (const folder of ['state', 'longer-than-a-socket-may-be-'.repeat(5)]) {
    const args = ['--set', `state_dir=${folder}`]
    const first = await serve(t, [...openApi, ...args], { files })
    await first.manage('POST', '/models?url=echo&initial_workers=1')
    t.match(await failToStart(first.cwd, ...args), {
      code: 1,
      stderr: new RegExp(
        `Another server \\(process ${first.pid} on .*is using the state_dir.*--set state_dir=`,
      ),
    })
    t.equal((await first.predict('echo', 'unharmed')).text, 'unharmed')

    await first.stop('SIGKILL')
    const next = await serve(t, [...openApi, ...args], { cwd: first.cwd })
    t.equal((await next.predict('echo', 'back')).text, 'back')
    await next.stop()
    for (const part of ['lock', 'unpacked'])
      t.strictSame(readdirSync(join(next.cwd, folder, part)), [])
  }
})

t.test('a damaged job store or snapshot is named, and left as it is', async (t) => {
  const server = await serve(t, openApi, { files })
  await server.manage('POST', '/models?url=echo&initial_workers=1')
  const { id } = (await server.predict('echo', 'x'.repeat(200_000), asJob)).body
  await jobResult(server, id)
  await server.stop()
  const [data, snapshot] = ['jobs/data.mdb', 'snapshot.json'].map((it) =>
    join(server.cwd, '.ortserve', it),
  )
  const overwrite = (from) => (path) => writeFileSync(path, readFileSync(path).fill(0x5a, from))
  const edit = (from, to) => (path) =>
    writeFileSync(path, readFileSync(path, 'utf8').replace(from, to))
  for (const [path, damage, message] of [
    [data, (it) => truncateSync(it, 100_000), /Cannot open the job store .*move it away/],
    [data, overwrite(0), /Cannot open the job store .*move it away/],
    [data, overwrite(8192), /Cannot open the job store .*move it away/],
    [snapshot, (it) => truncateSync(it, 0), /snapshot.json. It is not valid JSON.*--ncs/],
    [snapshot, edit('"minWorkers": 1', '"minWorkers": -4'), /Entry 1 of "records" is damaged/],
  ]) {
    const whole = readFileSync(path)
    damage(path)
    const damaged = readFileSync(path)
    t.match(await failToStart(server.cwd), { code: 1, stderr: message })
    t.ok(readFileSync(path).equals(damaged))
    writeFileSync(path, whole)
  }
  const next = await serve(t, openApi, { cwd: server.cwd })
  t.equal((await jobResult(next, id)).text.length, 200_000)
})
