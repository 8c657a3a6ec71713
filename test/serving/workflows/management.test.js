import { readdirSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { anyPorts, call, runCli, serve } from '../../support/cli.js'
import {
  metricValue,
  openApi,
  openGate,
  slowLoadingHandler,
  unregisterAll,
  until,
} from '../../support/control.js'
import { modelFolder, tempFolder, writeFiles } from '../../support/files.js'
import { affine } from '../../support/graphs.js'
import { notes, release, untilNoted, workflowFolder } from '../../support/workflows.js'

const oneRow = { inputs: [[1, 1, 1, 1]] }
const pass = 'export const pre = ({ body }) => body\n'
const versionOf = (tag) =>
  workflowFolder(
    tag,
    // A run is held for as long as the loads take, which on a crowded machine is past the default.
    'models: {timeout-ms: 600000, m: {url: a.onnx}}\ndag: {pre: [m], m: [post]}',
    `${pass} export async function post({ headers }) {
    if (headers['x-hold']) { note('held'); await gate('held') }
    return '${tag}'
  }`,
  )
const files = {
  'a.onnx': affine(),
  ...versionOf('v1'),
  ...versionOf('v2'),
  ...modelFolder('embed1', { name: 'embed', version: '1.0', onnx: affine({ scale: 1 }) }),
  ...modelFolder('embed2', { name: 'embed', version: '2.0', onnx: affine({ scale: 2 }) }),
  ...modelFolder('fails', {
    handler: 'export default { initialize() { throw new Error("no licence") }, handle() {} }',
  }),
  ...modelFolder('slow', { handler: slowLoadingHandler }),
  ...workflowFolder('unloadable', 'models: {m: {url: a.onnx}, bad: {url: fails}}\ndag: {m: [bad]}'),
}

async function start(t, args = [], more = {}, options = {}) {
  const server = await serve(t, [...openApi, ...args], { files: { ...files, ...more }, ...options })
  server.said = async (method, path) => {
    const { status, body } = await server.manage(method, path)
    return [status, body.type, body.message ?? body.status, body.detail].filter(Boolean).join(' ')
  }
  server.modelNames = async () =>
    (await server.manage('GET', '/models')).body.models.map(({ modelName }) => modelName)
  return server
}

const shared = await start(t)
t.afterEach(() => unregisterAll(shared))

t.test('a .war is registered, listed, described, scaled and unregistered', async (t) => {
  const spec =
    'models:\n  m:\n    url: a.onnx\n  n:\n    url: a.onnx\n    max-workers: 1\n    batch-size: 2\n  max-workers: 2\ndag:\n  pre: [m, n]\n'
  const { cwd, said, manage, describe, run, predict, modelNames, scrape } = shared
  writeFiles(cwd, { 'spec.yaml': spec, 'h.js': pass })
  await runCli(
    ['archive-workflow', '--workflow-name', 'w', '--spec-file', 'spec.yaml', '--handler', 'h.js'],
    { cwd },
  )
  t.equal(
    await said('POST', '/workflows?url=w.war'),
    '200 Workflow w has been registered and scaled successfully.',
  )
  t.match(
    await said('POST', '/workflows?url=w.war'),
    /^409 ConflictStatusException Workflow w is already registered\./,
  )
  t.strictSame((await manage('GET', '/workflows?limit=1')).body, {
    nextPageToken: '1',
    workflows: [{ workflowName: 'w', workflowUrl: 'w.war' }],
  })
  const described = async () => (await manage('GET', '/workflows/w')).body[0]
  t.hasStrict(await described(), {
    workflowName: 'w',
    minWorkers: 1,
    maxWorkers: 2,
    batchSize: 1,
    maxBatchDelay: 50,
    workflowDag: '{pre=[m, n]}',
  })
  t.strictSame(await modelNames(), ['w__m', 'w__n'])
  t.match(await describe('w__n'), { batchSize: 2, maxBatchDelay: 50 })
  t.strictSame((await predict('w__pre', [1])).body, [1], 'a node can be called directly')
  const y = { outputs: { y: [[3, 3, 3, 3]] } }
  t.strictSame((await run('w', oneRow)).body, { m: y, n: y })

  const workers = async () => (await described()).nodes.map((node) => node.workers)
  t.strictSame(await workers(), [1, 2, 1])
  t.equal(
    await said('PUT', '/workflows/w?min_worker=3&synchronous=true'),
    '200 Workers scaled to 3 for workflow: w',
  )
  await said('PUT', '/models/w__pre?min_worker=1&synchronous=true')
  t.strictSame(await workers(), [1, 3, 3])
  await said('PUT', '/models/w__n?min_worker=0&synchronous=true')
  t.match((await run('w', oneRow)).body, { code: 503, detail: /Node n takes no requests/ })

  t.match(await said('DELETE', '/models/w__m'), /^409 .* is a node of workflow w/)
  t.equal(await said('DELETE', '/workflows/w'), '200 Workflow "w" unregistered')
  for (const method of ['GET', 'PUT', 'DELETE'])
    t.equal(
      await said(method, '/workflows/w'),
      '404 WorkflowNotFoundException Workflow not found: w',
    )
  t.match((await run('w', oneRow)).body, { code: 404, type: 'WorkflowNotFoundException' })
  t.strictSame(await modelNames(), [])
  t.notMatch(await scrape(), /workflow_name|model_name/)
})

t.test('a wrong workflow is named by file, line and key, and leaves nothing', async (t) => {
  const { cwd, said, modelNames, manage } = shared
  const cases = {
    blank: [
      'models:\n  retry-attempts:\ndag: {pre: []}',
      /^400 .*workflow.yaml:2: models.retry-attempts/,
    ],
    wordy: [
      'models:\n  batch-size: four\ndag: {pre: []}',
      /^400 .*workflow.yaml:2: models.batch-size/,
    ],
    cycle: [
      'models: {a: {url: a.onnx}, b: {url: a.onnx}}\ndag:\n  pre: [a]\n  a: [b]\n  b: [a]',
      /^400 InvalidDAGException Not a valid DAG workflow.yaml:\d/,
    ],
    unknown: ['dag:\n  pre: [psot]', /^400 .*workflow.yaml:2: .*psot/],
    missing: [
      'models:\n  a: {url: a.onnx}\n  b:\n    url: gone.mar\ndag: {a: [b]}',
      /^500 WorkflowException Workflow missing has failed to register. Failures: \[Workflow Node missing__b failed to register. Details: Model not found at: gone.mar\] workflow.yaml:4: url of b/,
    ],
    unshared: [
      'models:\n  a: {model: nope}\ndag: {a: []}',
      /workflow.yaml:2: model of a: Model not found: nope/,
    ],
  }
  for (const [name, [spec, expected]] of Object.entries(cases)) {
    writeFiles(cwd, workflowFolder(name, spec, pass))
    t.match(await said('POST', `/workflows?url=${name}`), expected, name)
  }
  t.match(
    await said('POST', '/workflows?url=unloadable'),
    /^500 WorkflowException .*\[Failed to start workers for model unloadable__bad version: 1.0\] .*mjs:1: no licence/,
  )
  t.match(
    await said('POST', '/workflows?url=nope.war'),
    /^404 WorkflowNotFoundException Workflow not found in workflow store: nope.war/,
  )
  await said('POST', '/models?url=a.onnx&model_name=v1__post')
  t.match(await said('POST', '/workflows?url=v1'), /^409 .*v1__post is already registered/)

  t.strictSame(
    [await modelNames(), (await manage('GET', '/workflows')).body.workflows],
    [['v1__post'], []],
  )
  const [scratch] = readdirSync(join(cwd, '.ortserve/unpacked'))
  t.strictSame(readdirSync(join(cwd, '.ortserve/unpacked', scratch)), [])
})

t.test('a workflow is scaled and replaced under load, with no failed request', async (t) => {
  const server = shared
  const { said, run } = server
  await said('POST', '/workflows?url=v1&workflow_name=w')
  await said('PUT', '/models/w__post?min_worker=2&synchronous=true')
  const held = run('w', oneRow, { headers: { 'x-hold': '1' } })
  await untilNoted(server, 'held')
  let isChanging = true
  const clients = Array.from({ length: 6 }, async () => {
    let seen = ''
    while (isChanging) seen += (await run('w', oneRow)).text
    return seen + (await run('w', oneRow)).text
  })
  t.match(await said('POST', '/workflows?url=unloadable&workflow_name=w&replace=true'), /^500/)
  t.equal((await run('w', oneRow)).text, 'v1')
  t.match(await said('POST', '/workflows?url=v2&workflow_name=w&replace=true'), /^200/)
  for (const count of [3, 1])
    t.match(await said('PUT', `/workflows/w?min_worker=${count}&synchronous=true`), /^200/)
  isChanging = false
  for (const seen of await Promise.all(clients)) t.match(seen, /^(v1)+(v2)+$/)

  release(server, 'held')
  t.equal((await held).text, 'v1', 'a run under way finishes on the old one')
  await until(
    async () =>
      metricValue(await server.scrape(), 'ortserve_workers', {
        model_name: 'w__post',
        state: 'idle',
      }) === 1,
  )
  t.equal((await server.predict('w__post', '')).text, 'v2')
})

t.test('workflows share a registered model, and follow its default version', async (t) => {
  const more = {
    ...workflowFolder('follows', 'models: {e: {model: embed}}\ndag: {e: []}'),
    ...workflowFolder('pins', 'models: {e: {model: embed, version: 1.0}}\ndag: {e: []}'),
  }
  const { said, run, predict, modelNames } = await start(
    t,
    ['--models', 'embed1', '--set', 'load_workflows=follows,pins'],
    more,
  )
  t.strictSame(await modelNames(), ['embed'])
  await said('PUT', '/models/embed?batch_size=3&max_batch_delay=600000')
  const responses = await Promise.all([
    run('follows', oneRow),
    run('pins', oneRow),
    predict('embed', oneRow),
  ])
  t.equal(responses[2].batchSize, 3, 'they share its batches')

  await said('PUT', '/models/embed?batch_size=1')
  t.match(await said('DELETE', '/models/embed'), /^409 .* in use by workflow follows/)
  await said('POST', '/models?url=embed2&initial_workers=1')
  await said('PUT', '/models/embed/2.0/set-default')
  const firstValue = async (name) => (await run(name, oneRow)).body.outputs.y[0][0]
  t.strictSame([await firstValue('follows'), await firstValue('pins')], [3, 2])
  t.match(await said('DELETE', '/models/embed/1.0'), /^409 .* in use by workflow pins/)
  await said('DELETE', '/workflows/pins')
  t.match(await said('DELETE', '/models/embed/1.0'), /^200/)
  t.equal(await firstValue('follows'), 3)
})

t.test(
  'overload is rejected before any node runs, and unregistering finishes the rest',
  async (t) => {
    const gated = workflowFolder(
      'gated',
      'dag: {a: [b]}',
      `export const a = ({ body }) => (note('a'), body)
    export async function b({ body }) { await gate('b'); return body }`,
    )
    const server = await start(
      t,
      ['--set', 'load_workflows=gated', '--set', 'job_queue_size=1'],
      gated,
    )
    const accepted = []
    for (const body of ['1', '2', '3']) {
      accepted.push(server.run('gated', body))
      await until(() => notes(server).length === accepted.length)
    }
    t.match((await server.run('gated', '4')).body, {
      code: 503,
      type: 'ServiceUnavailableException',
      detail: /3 runs in progress/,
    })
    const removed = server.said('DELETE', '/workflows/gated')
    await until(async () => (await server.run('gated', '5')).status === 404)
    release(server, 'b')
    t.strictSame(
      (await Promise.all(accepted)).map(({ text }) => text),
      ['1', '2', '3'],
    )
    t.match(await removed, /^200/)
    t.equal(notes(server).length, 3)
  },
)

t.test('load_workflows needs no management API, and /ping waits for it', async (t) => {
  const own = {
    ...modelFolder('slow', { handler: slowLoadingHandler }),
    ...workflowFolder('flows/w', 'models: {m: {url: slow}}\ndag: {m: []}'),
  }
  const args = [
    '--model-store',
    '.',
    '--workflow-store',
    'flows',
    '--dt',
    '--set',
    'load_workflows=all',
  ]
  const server = await serve(t, args, { files: own, until: /^Listening/ })
  const early = server.run('w', '')
  t.equal((await call(`${server.inference}/ping`)).status, 500)
  openGate(server, 'slow')
  t.equal((await early).text, 'loaded')
  for (const [method, path] of [
    ['POST', '/workflows?url=w'],
    ['DELETE', '/workflows/w'],
  ])
    t.equal((await server.manage(method, path)).status, 405)

  const failed = await runCli(
    ['serve', ...anyPorts, '--model-store', '.', '--set', 'load_workflows=unloadable'],
    { cwd: tempFolder(t, files) },
  )
  t.match(failed, {
    code: 1,
    stderr:
      /^error: Workflow unloadable has failed to register.*no licence \[WORKFLOW_LOAD_FAILED]\n$/,
  })
})
