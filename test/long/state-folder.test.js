// A state folder that is in use, left by a killed server, damaged or full.

import {
  existsSync,
  readdirSync,
  readFileSync,
  statSync,
  truncateSync,
  writeFileSync,
} from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { files, serveWithDiskLimit } from '../storage/folder-support.js'
import { anyPorts, runCli, serve } from '../support/cli.js'
import { openApi, until } from '../support/control.js'
import { tempFolder } from '../support/files.js'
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

t.test('what a killed server left behind does not stop the next', async (t) => {
  const cwd = tempFolder(t, { ...files, '.ortserve/unpacked/old-pod-1-abcdef/model-x/w': '' })
  const ports = [...anyPorts, '--set', `inference_address=unix:${join(cwd, 'api.sock')}`]
  await (await serve(t, openApi, { cwd, ports })).stop('SIGKILL')
  t.strictSame(readdirSync(join(cwd, '.ortserve/unpacked')), [])
  t.ok(existsSync(join(cwd, 'api.sock')))
  await serve(t, openApi, { cwd, ports })
  const rival = await runCli(['serve', 'a.onnx', ...ports], { cwd: tempFolder(t, files) })
  t.match(rival.stderr, /Another program is using it/, 'but a live socket is left alone')
})

t.test('on a full disk a job is rejected, and those before it are whole', async (t) => {
  const server = await serveWithDiskLimit(t)
  await server.manage('POST', '/models?url=echo&initial_workers=1')
  const { id } = (await server.predict('echo', 'early', asJob)).body
  await jobResult(server, id)

  server.limitFiles(statSync(join(server.cwd, '.ortserve/jobs/data.mdb')).size)
  t.match((await server.predict('echo', Buffer.alloc(1e6), asJob)).body, {
    code: 507,
    message: /The job was not accepted/,
  })
  t.equal((await jobResult(server, id)).text, 'early')
  t.equal((await server.predict('echo', 'plain')).text, 'plain')

  const grow = async () => {
    const { id } = (await server.predict('echo', 'grow', asJob)).body
    await server.logged(
      ({ jobId, msg }) => id.startsWith(jobId) && /Cannot save the job's response/.test(msg),
    )
    t.match((await server.predict('echo', 'x', asJob)).body, {
      code: 507,
      detail: /Earlier responses/,
    })
    return id
  }
  const untilAccepting = () =>
    until(async () => (await server.predict('echo', 'x', asJob)).status === 202)
  const tooLarge = await grow()
  t.equal((await jobResult(server, tooLarge)).bytes.length, 1e6, 'it is served from memory')
  await untilAccepting()
  t.equal((await jobResult(server, tooLarge)).status, 404, 'and then makes room')

  server.limitFiles('unlimited')
  await untilAccepting()
  const later = (await server.predict('echo', Buffer.alloc(1e6), asJob)).body
  t.equal((await jobResult(server, later.id)).bytes.length, 1e6)
  t.match(await server.stop(), { code: 0 })
})
