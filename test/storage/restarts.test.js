// What was acknowledged is what runs after a kill.
import { mkdirSync, readdirSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { afterShell, call, runCli, serve } from '../support/cli.js'
import { tempFolder, writeFiles } from '../support/files.js'
import { affine } from '../support/graphs.js'
import { asJob, jobResult } from '../support/workflows.js'
import { open, pair, start, version } from './support.js'

t.test("Triton's and SageMaker's loads last too", async (t) => {
  const files = { ...version('r', 'r', '1.0', 'before'), ...pair('m') }
  const args = [
    '--models',
    'r,m1',
    '--set',
    'sagemaker=true',
    '--set',
    'sagemaker_multi_model=true',
  ]
  const first = await start(t, args, { files })
  const post = (path, body) => call(first.inference + path, { method: 'POST', body })
  writeFiles(first.cwd, version('r', 'r', '2.0', 'after'))
  const replies = [
    await post('/v2/repository/models/r/load'),
    await post('/v2/repository/models/m/unload'),
    await post('/models', { model_name: 's', url: join(first.cwd, 'store/m2') }),
  ]
  t.strictSame(
    replies.map(({ status }) => status),
    [200, 200, 200],
  )
  const next = await first.restart()
  t.strictSame(
    [await next.says('r'), await next.versions('m'), await next.says('s')],
    ['after', [], 'v2'],
  )
})

t.test('a change that could not be kept is rejected', async (t) => {
  const files = { ...pair('m'), 'a.onnx': affine() }
  const cwd = tempFolder(t, files)
  const one = await serve(t, ['store/m1'], { cwd })
  const other = await serve(t, ['store/m1'], { cwd })
  t.equal((await one.manage('PUT', '/models/m?batch_size=2')).status, 200)
  t.match((await other.manage('PUT', '/models/m?batch_size=3')).body, {
    code: 409,
    message: /^Another server/,
  })
  await one.stop()
  t.match((await other.manage('PUT', '/models/m?batch_size=3')).body, {
    code: 409,
    message: /has saved its state/,
  })
  t.not((await other.describe('m')).batchSize, 3)

  const unwritable = await serve(t, ['a.onnx', '--set', 'state_dir=a.onnx/state'], { cwd })
  t.match((await unwritable.manage('PUT', '/models/a?min_worker=2')).body, {
    code: 403,
    detail: /--ncs/,
  })
})

t.test('the same config finds the same state, from any folder', async (t) => {
  const root = tempFolder(t, { ...pair('m'), 'etc/a.properties': '', 'etc/b.properties': '' })
  const [here, there] = ['here', 'there'].map((it) => join(root, it))
  for (const folder of [here, there]) mkdirSync(folder)
  const flags = (name) => [
    '--ts-config',
    join(root, 'etc', name),
    '--model-store',
    join(root, 'store'),
  ]
  const first = await serve(t, [...open, ...flags('a.properties')], { cwd: here })
  await first.manage('POST', '/models?url=m1&initial_workers=1')
  const { id } = (await first.predict('m', 'x', asJob)).body
  await first.stop('SIGKILL')

  const next = await serve(t, [...open, ...flags('a.properties')], { cwd: there })
  t.strictSame(
    [(await next.predict('m', 'x')).text, (await jobResult(next, id)).text],
    ['v1', 'v1'],
  )
  t.strictSame(readdirSync(there), [])
  const stateOf = async (name) =>
    /^state_dir=(\S+)/m.exec((await runCli(['config', ...flags(name)], { cwd: there })).stdout)[1]
  t.strictSame(
    [await stateOf('a.properties'), await stateOf('b.properties')],
    [join(here, '.ortserve'), '.ortserve'],
  )
})

t.test('a config that comes through a descriptor starts, and gets no link', async (t) => {
  const files = { 'a.onnx': affine(), 'a.properties': 'job_queue_size=5' }
  const command = afterShell('exec <a.properties')
  const server = await serve(t, [...open, 'a.onnx', '--ts-config', '/dev/fd/0'], { files, command })
  t.equal((await server.describe('a')).jobQueueStatus.remainingCapacity, 5)
  t.strictSame(readdirSync(join(server.cwd, '.ortserve')), ['lock'])
})
