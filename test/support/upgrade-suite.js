// What must hold when a server starts on the fixtures that version 0.1.0 wrote, on either store.
import { existsSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { extract } from 'tar'
import { call, serve } from './cli.js'
import { until } from './control.js'
import { projectRoot, tempFolder } from './files.js'
import { webHost } from './web-host.js'
import { notes, release } from './workflows.js'

export const fixtures = join(projectRoot, 'test/storage/written-by-0.1.0')

const keys = { inference: 'a-0123456789abcdef', management: 'admin-0123456789abcdef' }
const settings = [
  'model_store=store',
  'workflow_store=store',
  'load_models=named1,named2,mixed1,chosen1,chosen2',
  'load_workflows=listed',
  'enable_model_api=true',
  'default_workers_per_model=1',
  'job_retention=3153600000',
  'job_lease=2',
]

/** Starts with the config of the recording. `infer` and `manage` call a port with its key. */
export async function serveWithKeys(t, options) {
  const env = {
    TS_STATE_DIR: 'state',
    TS_INFERENCE_KEYS: keys.inference,
    TS_MANAGEMENT_KEYS: keys.management,
    ...options.env,
  }
  const args = settings.flatMap((it) => ['--set', it])
  const server = await serve(t, args, { ...options, env })
  const clientOf =
    (port) =>
    (method, path, { headers, body } = {}) =>
      call(server[port] + path, {
        method,
        body,
        headers: { authorization: `Bearer ${keys[port]}`, ...headers },
      })
  return { ...server, infer: clientOf('inference'), manage: clientOf('management') }
}

/** What a server says of the past, which an upgrade must leave word for word. */
export async function reportsOf({ infer, manage }, jobs) {
  const reports = {}
  for (const path of ['/deployments', '/models/rated/traffic', '/models/named/traffic'])
    reports[path] = (await manage('GET', path)).body
  for (const name of ['succeeded', 'failed', 'cancelled', 'finishedRun']) {
    const { status, text } = await infer('GET', `/jobs/${jobs[name]}/result`)
    reports[name] = { job: (await infer('GET', `/jobs/${jobs[name]}`)).body, status, text }
  }
  return reports
}

/** Unpacks a fixture. `relocate` puts the new folder, and a host that has nothing, into a text. */
export async function unpack(t, name) {
  const [cwd, host] = [tempFolder(t), await webHost(t)]
  await extract({ file: join(fixtures, name), cwd })
  const recorded = JSON.parse(readFileSync(join(cwd, 'recorded.json'), 'utf8'))
  const relocate = (text) =>
    text.replaceAll(recorded.folder, cwd).replaceAll(recorded.origin, host.url)
  const snapshot = join(cwd, 'state/snapshot.json')
  writeFileSync(snapshot, relocate(readFileSync(snapshot, 'utf8')))
  return { ...recorded, cwd, host, relocate }
}

/** By model and version: its least and most workers, and its batch size. */
function expectedSettings(isShared) {
  const defaults = '1-1 x1'
  return {
    chosen: { '1.0': '0-0 x1', '2.0': '0-0 x1' },
    deployed: { '1.0': defaults },
    draining: { '2.0': defaults },
    mixed: { '1.0': defaults, '2.0': defaults },
    // Only on PostgreSQL did the release store a change to what is named at start.
    named: { '1.0': isShared ? '1-2 x1' : defaults, '2.0': defaults },
    rated: { '1.0': '2-3 x4', '2.0': '1-1 x6', '3.0': defaults },
    renamed: { '1.0': defaults },
    taken: { '1.0': '0-0 x5', '2.0': defaults },
    triton: { '1.0': defaults },
    web: { '1.0': defaults },
  }
}

/** What the release had registered, rated and finished. Call it as soon as the server listens. */
export async function checkRecords(t, server, fixture, { isShared }) {
  const { infer, manage } = server
  const get = async (path) => (await manage('GET', path)).body
  const responses = {
    '/predictions/named': 'named 2.0 x',
    '/predictions/mixed': 'mixed 2.0 x',
    '/predictions/taken': 'taken 2.0 x',
    '/predictions/draining': 'draining 2.0 x',
    '/predictions/deployed': 'deployed 1.0 x',
    '/predictions/renamed': 'renamed 1.0 x',
    '/predictions/triton': 'triton 1.0 x',
    '/wfpredict/listed': 'listed',
  }
  const ask = async (path) => [path, (await infer('POST', path, { body: 'x' })).text]
  t.strictSame(Object.fromEntries(await Promise.all(Object.keys(responses).map(ask))), responses)
  await server.logged(/^Ready/)

  const [settings, defaults] = [{}, []]
  for (const { modelName: name } of (await get('/models')).models) {
    const versions = (await get(`/models/${name}/all`)).map((it) => [
      it.modelVersion,
      `${it.minWorkers}-${it.maxWorkers} x${it.batchSize}`,
    ])
    settings[name] = Object.fromEntries(versions)
    if (versions.length > 1)
      defaults.push(`${name} ${(await get(`/models/${name}`))[0].modelVersion}`)
  }
  t.strictSame(settings, expectedSettings(isShared))
  const chosen = `chosen ${isShared ? '2.0' : '1.0'}`
  t.strictSame(defaults, [chosen, 'mixed 2.0', 'named 1.0', 'rated 2.0', 'taken 2.0'])
  for (const [path, expected] of Object.entries({
    'rated/1.0': { maxBatchDelay: 1 },
    'rated/2.0': { maxBatchDelay: 2 },
    renamed: { responseTimeout: 33 },
    taken: { responseTimeout: 11 },
    flow__first: { minWorkers: 1, maxWorkers: 3 },
    listed__only: { minWorkers: 1, maxWorkers: isShared ? 2 : 1 },
  }))
    t.hasStrict(await get(`/models/${path}`), [expected], path)

  const reports = JSON.stringify(await reportsOf(server, fixture.jobs))
  t.strictSame(JSON.parse(reports.replaceAll(fixture.cwd, fixture.folder)), fixture.reports)
  t.strictSame(fixture.host.requests, [], 'nothing is downloaded again')
}

/** What the release had begun goes on, and what it had done is not done twice. */
export async function checkWork(t, server, { jobs, pair }) {
  const { infer, manage } = server
  const again = await infer('POST', '/predictions/rated/1.0', {
    body: 'done',
    headers: { 'idempotency-key': 'k' },
  })
  t.strictSame([again.text, again.headers.get('x-job-id')], ['rated 1.0 done', jobs.succeeded])

  release(server, 'open')
  for (const [name, response] of Object.entries({
    running: 'web 1.0 held',
    queued: 'web 1.0 queued',
    runningRun: 'flow held',
    draining: 'draining 1.0 held',
  })) {
    const init = { headers: { prefer: 'wait=60' } }
    t.equal((await infer('GET', `/jobs/${jobs[name]}/result`, init)).text, response, name)
  }
  t.equal(notes(server).filter((line) => line === 'first held').length, 1, 'a finished node')
  await until(async () => {
    const { models } = (await manage('GET', '/stats')).body
    return !models.some(({ name, version }) => name === 'draining' && version === '1.0')
  })

  t.hasStrict((await infer('POST', '/feedback', { body: pair })).body, { recorded: false })
  const battles = async () =>
    (await manage('GET', '/models/rated/traffic')).body.versions[1].battles
  const [before, [winner, loser]] = [
    await battles(),
    await Promise.all(['1.0', '2.0'].map(answerBy)),
  ]
  await infer('POST', '/feedback', { body: { model: 'rated', winner, loser } })
  t.strictSame([before, await battles()], [2, 3])

  t.equal((await manage('DELETE', '/models/web')).status, 200)
  t.notOk(existsSync(join(server.cwd, 'store/web.mar')), 'a download goes with its model')

  async function answerBy(version) {
    const { headers } = await infer('POST', `/predictions/rated/${version}`, { body: 'x' })
    return { id: headers.get('x-request-id'), version }
  }
}

/** Starts a server, and kills it when `point` resolves. Resolves with false if it listened first. */
export async function killAt(t, options, point) {
  const onLaunch = (child) => point.then(() => child.kill('SIGKILL'))
  try {
    await (await serveWithKeys(t, { ...options, onLaunch, until: /^Listening/ })).stop('SIGKILL')
    return false
  } catch (error) {
    if (error.message.includes('ended with SIGKILL')) return true
    throw error
  }
}
