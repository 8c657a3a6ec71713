// The rarer cases of a restart with jobs and registered models.

import { once } from 'node:events'
import { existsSync, readdirSync, readFileSync, rmSync } from 'node:fs'
import { createServer } from 'node:http'
import { join } from 'node:path'
import t from 'tap'
import {
  files,
  functions,
  modelNames,
  restart,
  spec,
  startWithJobUnderWay,
} from '../serving/jobs/restart-support.js'
import { zipOf } from '../support/archives.js'
import { anyPorts, runCli, serve } from '../support/cli.js'
import { openApi, until } from '../support/control.js'
import { tempFolder, writeFiles } from '../support/files.js'
import { affine } from '../support/graphs.js'
import { asJob, jobResult, jobStatus, release, workflowFolder } from '../support/workflows.js'

const oneRow = { inputs: [[1, 1, 1, 1]] }

t.test(
  'a job waits for a workflow that is not back, and starts over if it has changed',
  async (t) => {
    const { server, id } = await startWithJobUnderWay(t)
    const next = await restart(t, server, ['--ncs'])
    t.strictSame((await next.manage('GET', '/workflows')).body.workflows, [])
    t.equal((await jobStatus(next, id)).status, 'queued')
    release(next, 'slow')
    writeFiles(next.cwd, workflowFolder('w', spec, functions.replace('Float32Array', 'Int8Array')))
    await next.manage('POST', '/workflows?url=w')
    t.strictSame((await jobResult(next, id)).body, ['x', 'Int8Array'])
  },
)

t.test('the command line wins, and what cannot be restored is said and kept', async (t) => {
  const server = await serve(t, [...openApi, '--models', 'gated'], { files })
  await server.manage('POST', '/models?url=a.onnx&initial_workers=1')
  await server.manage('POST', '/models?url=v1&initial_workers=1&batch_size=7')
  const away = readFileSync(join(server.cwd, 'a.onnx'))
  rmSync(join(server.cwd, 'a.onnx'))

  const next = await restart(t, server, ['--models', 'v1'])
  t.strictSame(await modelNames(next), ['m'])
  t.equal((await next.describe('m')).batchSize, 32)
  t.ok(await next.logged(/Did not restore model a 1.0 .*Model not found at: a.onnx/))
  t.ok(await next.logged(/Did not restore model m 1.0 .*named at start/))

  writeFiles(next.cwd, { 'a.onnx': away })
  const last = await restart(t, next)
  t.equal((await last.predict('a', oneRow)).status, 200)
  t.equal((await last.describe('m')).batchSize, 7, 'what the command line hid is back')
})

t.test(
  'a default from the snapshot yields to a version that is new on the command line',
  async (t) => {
    const server = await serve(t, openApi, { files })
    await server.manage('POST', '/models?url=v1')
    await server.manage('PUT', '/models/m/1.0/set-default')
    const next = await restart(t, server, ['--models', 'v2'])
    t.equal((await next.describe('m')).modelVersion, '2.0')
    await next.manage('PUT', '/models/m/1.0/set-default')
    t.equal((await (await restart(t, next, ['--models', 'v2'])).describe('m')).modelVersion, '1.0')
  },
)

t.test('jobs that an unregister call was waiting for survive a crash', async (t) => {
  const { server, id } = await startWithJobUnderWay(t)
  await server.manage('POST', '/models?url=gated&initial_workers=1')
  const ids = [id]
  for (const word of ['p', 'q']) ids.push((await server.predict('gated', word, asJob)).body.id)
  for (const path of ['/models/gated', '/workflows/w'])
    server.manage('DELETE', path).catch(() => {})
  const snapshot = () => readFileSync(join(server.cwd, '.ortserve/snapshot.json'), 'utf8')
  await until(() => snapshot().match(/"draining"/g)?.length === 2)

  const next = await restart(t, server)
  t.strictSame(await modelNames(next), [])
  release(next, 'slow')
  for (const each of ids) t.equal((await jobResult(next, each)).status, 200)
  await until(() => !snapshot().includes('"name"'))
})

t.test(
  'downloads come back with no network, as they were registered, and go when unregistered',
  async (t) => {
    const warOf = (word) =>
      zipOf({ 'workflow.yaml': 'dag: {a: []}', 'handler.mjs': `export const a = () => '${word}'` })
    const served = { '/w.war': warOf('old'), '/m.mar': zipOf({ 'model.onnx': affine() }) }
    const host = createServer((request, response) =>
      response.end(served[request.url.split('?')[0]]),
    ).listen(0, '127.0.0.1')
    await once(host, 'listening')
    const urlOf = (name) =>
      encodeURIComponent(`http://127.0.0.1:${host.address().port}/${name}?sig=hunter2`)
    const all = ['--model-store', 'store', '--models', 'all', '--set', 'load_workflows=all']
    const server = await serve(t, [...openApi, ...all], { files: { 'store/.keep': '' } })
    await server.manage('POST', `/models?url=${urlOf('m.mar')}&initial_workers=1&batch_size=4`)
    await server.manage('POST', `/workflows?url=${urlOf('w.war')}`)
    served['/w.war'] = warOf('new')
    await server.manage('POST', `/workflows?url=${urlOf('w.war')}&replace=true`)
    host.close().closeAllConnections()
    t.notMatch(readFileSync(join(server.cwd, '.ortserve/snapshot.json'), 'utf8'), /hunter2/)

    const next = await restart(t, server, all)
    t.equal((await next.run('w', '')).text, 'new')
    t.equal((await next.describe('m')).batchSize, 4)
    t.equal((await next.manage('POST', '/v2/repository/models/m/load')).status, 200)
    for (const path of ['/models/m', '/workflows/w']) await next.manage('DELETE', path)
    // A version that was replaced may be the last to let go of its download.
    await until(() => readdirSync(join(next.cwd, 'store')).length === 1)
    t.strictSame(readdirSync(join(next.cwd, 'store')), ['.keep'])
  },
)

t.test('--ncs writes no snapshot, and a damaged or newer one stops the start', async (t) => {
  const server = await serve(t, [...openApi, '--ncs'], { files })
  await server.manage('POST', '/models?url=a.onnx')
  t.notOk(existsSync(join(server.cwd, '.ortserve/snapshot.json')))

  for (const [content, cause] of [
    ['{"format": 1, "mod', /JSON/],
    [{ format: 3 }, /newer version/],
    [{ format: 1, models: [3], workflows: [] }, /Entry 1 of "models" is damaged/],
    [{ format: 2, records: [{ kind: 'model', name: 'm' }] }, /Entry 1 of "records" is damaged/],
  ]) {
    const cwd = tempFolder(t, { '.ortserve/snapshot.json': content })
    t.match(await runCli(['serve', ...openApi, ...anyPorts], { cwd }), { code: 1, stderr: cause })
  }
})

t.test('what the API registered comes back as it was left', async (t) => {
  const server = await serve(t, openApi, { files })
  const calls = [
    ['POST', '/models?url=v1&initial_workers=1&batch_size=7'],
    ['POST', '/models?url=v2'],
    ['PUT', '/models/m/2.0?min_worker=2&max_worker=3&synchronous=true'],
    ['PUT', '/models/m/2.0/set-default'],
    ['POST', '/models?url=a.onnx'],
    ['DELETE', '/models/a'],
    ['POST', '/models?url=gated&model_name=broken&handler=tensor&initial_workers=1'],
    ['POST', '/workflows?url=w&workflow_name=kept'],
    ['PUT', '/models/kept__slow?min_worker=2&synchronous=true'],
    ['POST', '/workflows?url=w'],
    ['DELETE', '/workflows/w'],
  ]
  for (const call of calls) await server.manage(...call)

  const next = await restart(t, server)
  t.strictSame(await modelNames(next), ['m'])
  t.match(await next.describe('m'), {
    modelVersion: '2.0',
    minWorkers: 2,
    maxWorkers: 3,
    loadedAtStartup: false,
    workers: { length: 2 },
  })
  t.match(await next.describe('m/1.0'), { batchSize: 7 })
  t.strictSame((await next.manage('GET', '/workflows')).body.workflows, [
    { workflowName: 'kept', workflowUrl: 'w' },
  ])
  t.equal((await next.describe('kept__slow')).workers.length, 2)
  t.ok(await next.logged(/Restored model m 2.0/))
  t.strictSame(
    next.logs.filter(({ level }) => level !== 'info'),
    [],
  )
})
