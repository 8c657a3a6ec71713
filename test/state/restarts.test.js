// What was acknowledged is what runs after a kill, and what was not leaves no trace.
import { mkdirSync, readdirSync, readFileSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { bytesOf, zipOf } from '../support/archives.js'
import { call, runCli, serve } from '../support/cli.js'
import { openGate, until } from '../support/control.js'
import { modelFolder, tempFolder, writeFiles } from '../support/files.js'
import { affine } from '../support/graphs.js'
import { webHost } from '../support/web-host.js'
import { asJob, jobResult, workflowFolder } from '../support/workflows.js'

const open = ['--disable-token-auth', '--enable-model-api']
const tools = `import { existsSync } from 'node:fs'
  import { setTimeout as delay } from 'node:timers/promises'
  const gate = async ({ modelDir }) => { while (!existsSync(modelDir + '/open')) await delay(5) }
  const kill = () => process.kill(process.pid, 'SIGKILL')`

/** A folder of the store, for a version that answers with `word`. */
const version = (folder, name, number, word, { initialize = '() => {}', before = '', yaml } = {}) =>
  modelFolder(`store/${folder}`, {
    name,
    version: number,
    yaml,
    handler: `${tools}
      export default { initialize: ${initialize}, async handle(all, context) { ${before}; return all.map(() => '${word}') } }`,
  })
const pair = (name, second) => ({
  ...version(`${name}1`, name, '1.0', 'v1'),
  ...version(`${name}2`, name, '2.0', 'v2', second),
})
const flow = (folder, word) =>
  workflowFolder(folder, 'dag: {a: []}', `export const a = () => '${word}'`)

/** `restart` kills it, and starts it with the same arguments unless it is given others. */
async function start(t, args, options) {
  const server = await serve(
    t,
    [...open, '--model-store', 'store', '--set', 'default_workers_per_model=1', ...args],
    options,
  )
  return Object.assign(server, {
    async restart(next = args, more = {}) {
      await server.stop('SIGKILL')
      return start(t, next, { cwd: server.cwd, ...more })
    },
    async calls(...lines) {
      for (const line of lines) {
        const { status, text } = await server.manage(...line.split(' '))
        if (status >= 300) throw new Error(`${line}: ${text}`)
      }
    },
    says: async (model) => (await server.predict(model, 'x')).text,
    versions: async (model) =>
      (await server.manage('GET', `/models/${model}/all`)).body.map?.((it) => it.modelVersion) ??
      [],
  })
}

t.test('changes to what the config names last, until the config is edited', async (t) => {
  const files = {
    ...pair('swapped'),
    ...pair('chosen'),
    ...pair('scaled'),
    ...pair('gone'),
    ...pair('listed'),
    ...version('fixed1', 'fixed', '1.0', 'old'),
    ...version('fixed2', 'fixed', '1.0', 'new'),
    ...flow('store/w', 'old'),
    ...flow('store/w2', 'new'),
    ...flow('store/dropped', ''),
  }
  const workflows = ['--set', 'load_workflows=w,dropped']
  const listed = { listed: { '1.0': { marName: 'listed1', executionProviders: ['cpu'] } } }
  const args = [
    ...['--models', 'swapped1,chosen1,chosen2,scaled1,fixed1,gone1', ...workflows],
    ...['--set', `model_snapshot=${JSON.stringify({ models: listed })}`],
  ]
  const first = await start(t, args, { files })
  await first.calls(
    'DELETE /models/swapped/1.0',
    'POST /models?url=swapped2',
    'PUT /models/chosen/2.0/set-default',
    'DELETE /models/fixed/1.0',
    'POST /models?url=fixed2',
    'DELETE /models/gone',
    'DELETE /workflows/dropped',
    'POST /workflows?url=w2&workflow_name=w&replace=true',
    'PUT /workflows/w?min_worker=2&synchronous=true',
    'PUT /models/scaled?min_worker=3&batch_size=5',
    'PUT /models/listed?batch_size=6',
  )
  rmSync(join(first.cwd, 'store/fixed1'), { recursive: true })

  const second = await first.restart()
  t.strictSame([await second.says('swapped'), await second.versions('swapped')], ['v2', ['2.0']])
  t.equal(await second.says('chosen'), 'v2')
  t.equal(await second.says('fixed'), 'new', 'though the file that is named has gone')
  t.strictSame(await second.versions('gone'), [])
  t.ok(await second.logged(/The API has unregistered model gone 1.0/))
  t.has(await second.describe('scaled'), { minWorkers: 3, batchSize: 5 })
  t.has(await second.describe('listed'), { batchSize: 6 })
  t.equal((await second.run('w', 'x')).text, 'new')
  t.equal((await second.describe('w__a')).minWorkers, 2)
  t.equal((await second.run('dropped', 'x')).status, 404)

  const afresh = await second.restart(['--ncs', '--models', 'chosen1,chosen2,gone1', ...workflows])
  t.strictSame([await afresh.says('chosen'), await afresh.says('gone')], ['v1', 'v1'])
  t.equal((await afresh.run('w', 'x')).text, 'old')

  const settings = ['--set', 'models={"scaled": {"1.0": {"minWorkers": 2}}}']
  const edited = await afresh.restart(['--models', 'swapped1,chosen1,chosen2,scaled1', ...settings])
  t.has(await edited.describe('scaled'), { minWorkers: 2, batchSize: 5 }, 'only what was edited')
  t.equal(await edited.says('chosen'), 'v2')

  const last = await edited.restart(['--models', 'chosen1,scaled1,gone1'])
  t.equal((await last.describe('scaled')).minWorkers, 1, 'a call that was outranked stays so')
  t.strictSame([await last.says('chosen'), await last.versions('chosen')], ['v1', ['1.0']])
  t.equal(await last.says('gone'), 'v1', 'taken out and named again')
})

t.test('"all" brings back nothing that the API has removed or replaced', async (t) => {
  const first = await start(t, ['--models', 'all'], { files: { ...pair('m'), ...pair('r') } })
  writeFiles(first.cwd, {
    ...version('m3', 'm', '3.0', 'v3'),
    ...version('m4', 'm', '4.0', 'v4'),
    ...version('m5', 'm', '5.0', 'v5'),
    ...version('r1b', 'r', '1.0', 'fixed'),
    ...version('killer', 'killer', '1.0', '', { initialize: 'kill' }),
  })
  await first.calls(
    'DELETE /models/m/2.0',
    'POST /models?url=m3&batch_size=9',
    'PUT /models/m/3.0/set-default',
    'POST /models?url=m4',
    'DELETE /models/m/4.0',
    `POST /models?url=file://${first.cwd}/store/m5`,
    'DELETE /models/m/5.0',
    'DELETE /models/r/2.0',
    'DELETE /models/r/1.0',
    'POST /models?url=r1b',
  )
  await t.rejects(first.manage('POST', '/models?url=killer'))
  writeFiles(first.cwd, version('n', 'n', '1.0', 'new'))

  const next = await (await first.restart()).restart()
  t.strictSame(await next.versions('m'), ['1.0', '3.0'])
  t.has(await next.describe('m'), { modelVersion: '3.0', batchSize: 9 })
  t.strictSame([await next.says('r'), await next.says('n')], ['fixed', 'new'])
  t.strictSame(await next.versions('killer'), [])
})

t.test('no other version answers for one that is still loading, or does not load', async (t) => {
  const slow = { initialize: 'gate' }
  const files = { ...pair('m', slow), ...pair('split', slow), ...pair('broken') }
  const first = await start(t, [], { files })
  for (const name of ['m2', 'split2']) openGate(first, `store/${name}`)
  for (const name of ['m', 'split', 'broken'])
    await first.calls(`POST /models?url=${name}1`, `POST /models?url=${name}2`)
  await first.calls('PUT /models/m/2.0/set-default', 'PUT /models/broken/2.0/set-default')
  writeFiles(first.cwd, version('busy', 'busy', '1.0', 'done', { before: 'await gate(context)' }))
  await first.calls('POST /models?url=busy')
  const job = (await first.predict('busy', 'x', asJob)).body
  await first.manage('PUT', '/models/split/traffic', { body: { weights: { '2.0': 1 } } })
  for (const path of ['m2/open', 'split2/open', 'broken2/handler.mjs'])
    rmSync(join(first.cwd, 'store', path))

  writeFiles(first.cwd, workflowFolder('store/w', 'models: {a: {model: broken}}\ndag: {a: []}', ''))
  const next = await first.restart(['--set', 'load_workflows=w'], { until: /^Listening/ })
  t.strictSame([await next.says('m/1.0'), await next.says('split/1.0')], ['v1', 'v1'])
  const removal = next.calls('DELETE /models/busy')
  await until(async () => (await next.versions('busy')).length === 0)
  openGate(next, 'store/busy')
  const answers = Promise.all([next.says('m'), next.says('split')])
  for (const name of ['m', 'split'])
    await until(
      async () => (await next.describe(`${name}/2.0`)).jobQueueStatus.pendingRequests === 1,
    )
  for (const name of ['m2', 'split2']) openGate(next, `store/${name}`)
  t.strictSame(await answers, ['v2', 'v2'])
  await removal
  t.equal((await jobResult(next, job.id)).text, 'done', 'unregistered before its job was resumed')

  t.match((await next.predict('broken', 'x')).body, {
    code: 503,
    message: /^Version 2.0 of broken/,
  })
  await next.logged(/^Ready/)
  t.equal((await next.run('w', 'x')).status, 503, 'and what needs it does not stop the start')
  writeFiles(next.cwd, pair('broken'))
  t.equal(await until(async () => (await next.says('broken')).match(/^v\d$/)?.[0]), 'v2')
})

t.test('what hangs at a start keeps no port shut, and can be unregistered', async (t) => {
  const host = await webHost(t, { '/a.onnx': affine() })
  const files = { ...pair('m', { initialize: 'gate' }), ...flow('store/w', '') }
  const first = await start(t, [], { files })
  await first.calls(`POST /models?url=${host.url}/a.onnx`, 'POST /workflows?url=w')
  host.routes['/a.onnx'] = () => {}
  rmSync(join(first.cwd, 'store/w'), { recursive: true })

  const next = await first.restart(['--models', 'm1,m2'], { until: /^Listening/ })
  t.equal(await next.says('m'), 'v1')
  const unloaded = { code: 503, message: /is registered, but not loaded$/ }
  t.match((await next.predict('a', 'x')).body, unloaded)
  t.match((await next.manage('GET', '/models/a/all')).body, unloaded)
  t.match((await next.run('w', 'x')).body, unloaded)
  await next.calls('DELETE /models/a', 'DELETE /workflows/w', 'DELETE /models/m/2.0')
  await next.logged(/^Ready/)
  t.strictSame(
    [await next.says('m'), (await next.predict('a', 'x')).status, (await next.run('w')).status],
    ['v1', 404, 404],
  )
})

t.test('a version that was being unregistered finishes its job, and goes', async (t) => {
  const files = {
    ...pair('m'),
    ...version('m1', 'm', '1.0', 'v1', { before: 'await gate(context)' }),
  }
  const first = await start(t, [], { files })
  await first.calls('POST /models?url=m1')
  const { id } = (await first.predict('m', 'x', asJob)).body
  first.manage('DELETE', '/models/m/1.0').catch(() => {})
  await until(async () => (await first.versions('m')).length === 0)
  await first.calls('POST /models?url=m2')

  const next = await first.restart()
  t.strictSame([await next.says('m'), await next.versions('m')], ['v2', ['2.0']])
  t.equal((await jobResult(next, (await next.predict('m', 'x', asJob)).body.id)).text, 'v2')
  openGate(next, 'store/m1')
  t.equal((await jobResult(next, id)).text, 'v1')
  await until(async () => !(await next.scrape()).includes('model_version="1.0"'))
})

t.test('what ends the server as it loads does not end the next start', async (t) => {
  const killing = { initialize: 'kill', yaml: 'isolation: thread' }
  const packed = Object.entries(version('x', 'killer', '1.0', '', killing))
  const archive = zipOf(
    Object.fromEntries(packed.map(([path, it]) => [path.slice(8), bytesOf(it)])),
  )
  const host = await webHost(t, { '/killer.mar': await archive })
  const files = {
    ...pair('m'),
    ...version('idle', 'idle', '1.0', '', { initialize: 'kill', yaml: 'minWorkers: 0' }),
    ...workflowFolder(
      'store/w',
      'dag: {a: []}',
      "process.kill(process.pid, 'SIGKILL')\nexport const a = () => 1",
    ),
  }
  let server = await start(t, [], { files })
  await server.calls('POST /models?url=m1', 'POST /models?url=idle')
  const stored = readdirSync(join(server.cwd, 'store'))
  for (const line of [
    `POST /models?url=${host.url}/killer.mar`,
    `POST /models?url=${host.url}/killer.mar&synchronous=false`,
    'POST /workflows?url=w',
    'PUT /models/idle?min_worker=1',
  ]) {
    await server.manage(...line.split(' ')).catch(() => {})
    t.has(await server.ended, { signal: 'SIGKILL' }, line)
    server = await server.restart()
    const { models } = (await server.manage('GET', '/models')).body
    t.strictSame(
      models.map(({ modelName }) => modelName),
      ['idle', 'm'],
    )
    t.strictSame([await server.says('m'), (await server.describe('idle')).minWorkers], ['v1', 0])
    t.strictSame(readdirSync(join(server.cwd, 'store')), stored)
    t.notMatch(
      readFileSync(join(server.cwd, '.ortserve/snapshot.json'), 'utf8'),
      /killer|staged|workflow/,
    )
  }

  writeFiles(server.cwd, version('m1', 'm', '1.0', '', { initialize: 'kill' }))
  await t.rejects(server.restart(), 'a version that has turned bad ends one start')
  const last = await start(t, [], { cwd: server.cwd })
  t.ok(await last.logged(/Did not restore model m 1.0/))
  t.strictSame(await last.versions('idle'), ['1.0'])
})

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

t.test('a change that could not be kept is refused', async (t) => {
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
