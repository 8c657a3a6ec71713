// Makes the fixtures beside it: node test/storage/written-by-0.1.0/record.js FOLDER_OF_THE_BUILT_RELEASE
// The release gets the same calls on the embedded store and on PostgreSQL, and is killed at work.
import assert from 'node:assert/strict'
import { mkdirSync, rmSync, writeFileSync } from 'node:fs'
import { hostname } from 'node:os'
import { join, resolve } from 'node:path'
import { create } from 'tar'
import { startPostgres } from '../../interop/support/postgres.js'
import { pgDumpProgram, run } from '../../interop/support/programs.js'
import { zipOf } from '../../support/archives.js'
import { until } from '../../support/control.js'
import { modelFolder, writeFiles } from '../../support/files.js'
import { fixtures, reportsOf, serveWithKeys } from '../../support/upgrade-suite.js'
import { webHost } from '../../support/web-host.js'
import { handlerTools, notes, workflowFolder } from '../../support/workflows.js'

const command = [process.execPath, resolve(process.argv[2], 'dist/server/cli/main.js')]
/** The release stores some absolute paths, so this one says nothing of the machine. */
const cwd = '/tmp/ortserve-release'
const century = 100 * 365 * 86_400

const handler = `${handlerTools}
  export default {
    handle: (requests, { modelName, modelVersion }) => Promise.all(requests.map(async ({ body }) => {
      const answer = [modelName, modelVersion, body].join(' ')
      if (String(body) === 'bad') throw refusal(422, 'No such thing')
      if (String(body) === 'held') note(answer), await gate('open')
      return answer
    })),
  }`
const model = (folder, name, version, yaml) => modelFolder(folder, { name, version, handler, yaml })
const versionsOf = (name, count, yaml) =>
  Array.from({ length: count }, (_, at) =>
    model(`store/${name}${at + 1}`, name, `${at + 1}.0`, yaml),
  )
const archiveOf = (files) =>
  zipOf(Object.fromEntries(Object.entries(files).map(([path, it]) => [path.slice(2), it])))

const functions = `
  export const first = ({ body }) => (note('first ' + body), String(body))
  export async function second({ body }) {
    if (body === 'held') note('second held'), await gate('open')
    return 'flow ' + body
  }`
const flow = workflowFolder('x', 'models:\n  timeout-ms: 600000\ndag:\n  first: second', functions)

const ofTorchServe = {
  taken: {
    '1.0': { defaultVersion: false, marName: 'taken1', minWorkers: 0, maxWorkers: 0, batchSize: 5 },
    '2.0': { defaultVersion: true, marName: 'taken2', minWorkers: 1, responseTimeout: 11 },
  },
  dropped: { '1.0': { defaultVersion: true, marName: 'plain', minWorkers: 0, maxWorkers: 0 } },
}

const files = Object.assign(
  {
    'logs/config/20240102030405006-shutdown.cfg': `model_snapshot=${JSON.stringify({ models: ofTorchServe })}`,
  },
  ...versionsOf('named', 2),
  ...versionsOf('mixed', 2),
  ...versionsOf('chosen', 2, 'minWorkers: 0'),
  ...versionsOf('rated', 4),
  ...versionsOf('draining', 2),
  ...versionsOf('taken', 2),
  model('store/triton', 'triton'),
  model('store/plain', 'plain'),
  workflowFolder('store/listed', 'dag:\n  only: []', "export const only = () => 'listed'"),
)

async function expect(status, called) {
  const answer = await called
  assert.equal(answer.status, status, answer.text)
  return answer
}

async function manageModels({ manage }, origin) {
  const register = (url, more = 'initial_workers=1') =>
    expect(200, manage('POST', `/models?url=${url}&${more}`))
  await register('mixed2')
  await register('rated1', 'initial_workers=1&batch_size=4&max_batch_delay=1')
  for (const url of ['rated2', 'rated3', 'rated4', 'draining1', `${origin}/web.mar`])
    await register(url)
  await register('plain', 'model_name=renamed&response_timeout=33')
  for (const [method, path] of [
    ['PUT', '/models/mixed/2.0/set-default'],
    ['PUT', '/models/chosen/2.0/set-default'],
    ['PUT', '/models/named/1.0?min_worker=1&max_worker=2&synchronous=true'],
    ['PUT', '/models/rated/2.0/set-default'],
    ['PUT', '/models/rated/1.0?min_worker=2&max_worker=3&synchronous=true'],
    ['PUT', '/models/rated/2.0?batch_size=6&max_batch_delay=2&synchronous=true'],
    ['POST', '/v2/repository/models/triton/load'],
    ['DELETE', '/models/dropped'],
    ['POST', `/workflows?url=${origin}/flow.war&workflow_name=flow`],
    ['PUT', '/models/flow__first?min_worker=1&max_worker=3&synchronous=true'],
    ['PUT', '/models/listed__only?min_worker=1&max_worker=2&synchronous=true'],
  ])
    await expect(200, manage(method, path))
}

/** Version 4.0 is retired and torn down, and 3.0 is retired and stays. Resolves with a judged pair. */
async function rate({ manage, infer }) {
  const set = (name, body) => expect(200, manage('PUT', `/models/${name}/traffic`, { body }))
  const statusOf = async (version) =>
    (await manage('GET', '/models/rated/traffic')).body.versions.find(
      (it) => it.version === version,
    ).status
  let pairs = 0
  async function battle(winner, loser) {
    const side = (version) => ({ id: `${version}-${pairs}`, version })
    const body = { model: 'rated', winner: side(winner), loser: side(loser) }
    pairs++
    await expect(200, infer('POST', '/feedback', { body }))
    return body
  }
  await set('named', { weights: { '2.0': 1 } })
  await set('rated', {
    weights: { '1.0': 75, '2.0': 25, '3.0': 5, '4.0': 5 },
    stickyHeader: 'x-user',
  })
  for (const [loser, tearDownAfter, end] of [
    ['4.0', 0, 'torndown'],
    ['3.0', century, 'inactive'],
  ]) {
    await set('rated', { retire: { confidence: 0.9, tearDownAfter } })
    while ((await statusOf(loser)) === 'deployed') await battle('1.0', loser)
    await until(async () => (await statusOf(loser)) === end)
  }
  await battle('2.0', '1.0')
  return battle('1.0', '2.0')
}

async function deploy({ manage }, store) {
  for (const [sample, status] of [
    ['x', 'deployed'],
    ['bad', 'failed'],
  ]) {
    const stress = { requests: 4 }
    const body = {
      name: 'deployed',
      source: 'plain',
      samples: [sample],
      stress,
      profile: false,
      store,
    }
    const path = `/deployments/${(await expect(202, manage('POST', '/deployments', { body }))).body.id}`
    await until(async () => (await manage('GET', path)).body.status !== 'running')
    assert.equal((await manage('GET', path)).body.status, status)
  }
}

/** Resolves with the ids of the jobs, some of which are still waiting for the gate. */
async function leaveJobs(server) {
  const { infer, manage } = server
  const submit = async (path, body, headers) => {
    const init = { body, headers: { prefer: 'respond-async', ...headers } }
    return (await expect(202, infer('POST', path, init))).body.id
  }
  const jobs = {
    succeeded: await submit('/predictions/rated/1.0', 'done', { 'idempotency-key': 'k' }),
    failed: await submit('/predictions/rated/1.0', 'bad'),
    finishedRun: await submit('/wfpredict/flow', 'done'),
  }
  for (const id of Object.values(jobs))
    await infer('GET', `/jobs/${id}/result`, { headers: { prefer: 'wait=60' } })
  jobs.running = await submit('/predictions/web', 'held')
  jobs.runningRun = await submit('/wfpredict/flow', 'held')
  jobs.draining = await submit('/predictions/draining/1.0', 'held')
  await until(() => notes(server).filter((line) => line.endsWith(' held')).length === 4)
  jobs.queued = await submit('/predictions/web', 'queued')
  jobs.cancelled = await submit('/predictions/web', 'cancelled')
  await expect(200, infer('DELETE', `/jobs/${jobs.cancelled}`))

  // The kill cuts this call off, since it waits for the job.
  manage('DELETE', '/models/draining/1.0').catch(() => {})
  await until(async () => (await manage('GET', '/models/draining')).status === 404)
  await expect(200, manage('POST', '/models?url=draining2&initial_workers=1'))
  return jobs
}

async function record(t, name, env) {
  mkdirSync(cwd)
  try {
    writeFiles(cwd, files)
    const { url: origin } = await webHost(t, {
      '/web.mar': archiveOf(model('x', 'web')),
      '/flow.war': archiveOf(flow),
    })
    const server = await serveWithKeys(t, { cwd, command, env })
    await manageModels(server, origin)
    const pair = await rate(server)
    await deploy(server, env && join(cwd, 'store'))
    const jobs = await leaveJobs(server)
    const reports = await reportsOf(server, jobs)
    await server.stop('SIGKILL')

    writeFiles(cwd, { 'recorded.json': { folder: cwd, origin, pair, jobs, reports } })
    const filter = (path) => !/^state\/(lock|unpacked)$|\/(lock\.mdb|reserve)$/.test(path)
    const options = { cwd, file: join(fixtures, name), gzip: { level: 9 }, portable: true, filter }
    await create(options, ['store', 'state', 'logs', 'notes.txt', 'recorded.json'])
  } finally {
    rmSync(cwd, { recursive: true })
  }
}

async function dump(url) {
  const { path, env } = await pgDumpProgram()
  const { stdout } = await run(path, ['--inserts', '--no-owner', url], { env })
  const hostInReplicaId = new RegExp(`(?<=['"])${hostname()}(?=-[0-9a-f]{8})`, 'g')
  // Lines that start with a backslash are for psql alone.
  return stdout.replace(/^(--.*|\\.*|)\n/gm, '').replace(hostInReplicaId, 'host')
}

const teardowns = []
const t = { teardown: (step) => teardowns.unshift(step) }
try {
  await record(t, 'embedded.tar.gz')
  const url = await (await startPostgres(t)).newDatabase()
  await record(t, 'replica.tar.gz', { TS_JOB_STORE: url })
  writeFileSync(join(fixtures, 'tables.sql'), await dump(url))
} finally {
  for (const step of teardowns) await step()
}
