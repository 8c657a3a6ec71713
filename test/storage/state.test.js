import { execFileSync } from 'node:child_process'
import { existsSync, readdirSync, readFileSync, statSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { afterShell, anyPorts, runCli, serve } from '../support/cli.js'
import { openApi, until } from '../support/control.js'
import { tempFolder } from '../support/files.js'
import { asJob, jobResult } from '../support/workflows.js'
import { files } from './folder-support.js'

const oneRow = { inputs: [[1, 2, 3, 4]] }

t.test('bare servers share a folder until one of them stores a job', async (t) => {
  const one = await serve(t, ['a.onnx'], { files })
  const other = await serve(t, ['a.onnx'], { cwd: one.cwd })
  t.equal((await one.predict('a', oneRow, asJob)).status, 202)
  t.match((await other.predict('a', oneRow, asJob)).body, { code: 507, detail: /Another server/ })
  t.equal((await other.predict('a', oneRow)).status, 200)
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

/** Past a limit on the size of files, writes fail as on a full disk, and no root is needed. */
async function serveWithDiskLimit(t) {
  const server = await serve(t, openApi, { files, command: afterShell('true') })
  server.limitFiles = (bytes) =>
    execFileSync('prlimit', [`--pid=${server.pid}`, `--fsize=${bytes}:`])
  return server
}

t.test('on a full disk a management call changes nothing', async (t) => {
  const server = await serveWithDiskLimit(t)
  const snapshot = () => readFileSync(join(server.cwd, '.ortserve/snapshot.json'), 'utf8')
  await server.manage('POST', '/models?url=a.onnx&initial_workers=1')
  const before = snapshot()

  server.limitFiles(10)
  const rejection = { code: 507, message: /^Nothing changed/, detail: /Make room/ }
  for (const call of [
    ['POST', '/models?url=a.onnx&model_name=b'],
    ['PUT', '/models/a?batch_size=7'],
    ['PUT', '/models/a?min_worker=2'],
    ['DELETE', '/models/a'],
  ])
    t.match((await server.manage(...call)).body, rejection, call.join(' '))
  t.equal((await server.manage('GET', '/models/b')).status, 404)
  t.hasStrict(await server.describe('a'), { batchSize: 32, minWorkers: 1 })
  t.equal(snapshot(), before)
  t.equal((await server.predict('a', oneRow)).status, 200)

  server.limitFiles('unlimited')
  t.equal((await server.manage('PUT', '/models/a?batch_size=7')).status, 200)
  t.match(await server.stop(), { code: 0 })
  t.strictSame(readdirSync(join(server.cwd, '.ortserve')).sort(), ['lock', 'snapshot.json'])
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
