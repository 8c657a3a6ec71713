// How a restart finds its state.

import { mkdirSync, readdirSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { afterShell, runCli, serve } from '../support/cli.js'
import { tempFolder } from '../support/files.js'
import { affine } from '../support/graphs.js'
import { asJob, jobResult } from '../support/workflows.js'
import { open, pair } from './support.js'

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
