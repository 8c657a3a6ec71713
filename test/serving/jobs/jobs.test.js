import { existsSync, readFileSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { RequestMemory } from '../../../dist/src/base/core/request-memory.js'
import { Jobs } from '../../../dist/src/serving/jobs/jobs.js'
import { embeddedJobStore } from '../../../dist/src/storage/embedded/stores.js'
import { call, serve } from '../../support/cli.js'
import { FakeClock } from '../../support/clock.js'
import { metricValue, openApi, until } from '../../support/control.js'
import { modelFolder, tempFolder } from '../../support/files.js'
import { jobOf, request } from '../../support/store-suite.js'
import {
  asJob,
  handlerTools,
  jobResult,
  jobStatus,
  notes,
  release,
  untilNoted,
  withKey,
  workflowFolder,
} from '../../support/workflows.js'

const files = {
  ...modelFolder('m', {
    handler: `${handlerTools} export default { async handle([{ body, fields }]) {
      const word = fields.word ?? body
      note(word)
      if (word.startsWith('held')) await gate('m')
      if (word === 'stream') return [(async function* () { yield 'one '; yield 'two' })()]
      return [word === 'refuse' ? refusal(422, 'no face') : word === 'bytes' ? Buffer.of(0, 255) : { word }]
    } }`,
  }),
  ...workflowFolder(
    'w',
    'dag: {a: [b], b: [c]}',
    `export const a = ({ body }) => (note('a ' + body), body)
    export async function b({ body }) { note('b ' + body); await gate('b'); return body }
    export const c = ({ body }) => (note('c ' + body), body.toUpperCase())`,
  ),
}
const start = (t, ...args) =>
  serve(t, [...openApi, '--models', 'm', '--set', 'load_workflows=w', ...args], { files })
const cancel = (server, id) => call(`${server.inference}/jobs/${id}`, { method: 'DELETE' })

const server = await start(t, '--set', 'job_results_size=50000')
t.beforeEach(() => {
  for (const name of ['notes.txt', 'gate-m', 'gate-b'])
    rmSync(join(server.cwd, name), { force: true })
})

t.test('plain requests store nothing', async (t) => {
  await server.predict('m', 'plain', { headers: { prefer: 'return=minimal' } })
  t.equal(
    (await call(`${server.inference}/jobs/${'x'.repeat(24)}`)).body.type,
    'JobNotFoundException',
  )
  t.notOk(existsSync(join(server.cwd, '.ortserve/jobs')))
})

t.test('a job is accepted, followed and fetched', async (t) => {
  const { status, headers, body } = await server.run('w', 'x', {
    headers: { prefer: 'respond-async', authorization: 'Bearer hunter2' },
  })
  t.strictSame([status, headers.get('location'), body.status], [202, `/jobs/${body.id}`, 'queued'])
  t.match(body.id, /^[\w-]{24}$/)
  const running = await until(async () => {
    const job = await jobStatus(server, body.id)
    return job.nodes[1]?.state === 'running' && job
  })
  t.match(running, {
    status: 'running',
    workflow: 'w',
    nodes: [
      { name: 'a', state: 'succeeded', attempts: 1, durationMs: Number },
      { name: 'b', attempts: 1 },
      { name: 'c', state: 'pending' },
    ],
  })
  for (const prefer of ['', 'wait=0.05']) {
    t.match(await call(`${server.inference}/jobs/${body.id}/result`, { headers: { prefer } }), {
      status: 202,
      body: { id: body.id, status: 'running' },
    })
  }
  t.equal(metricValue(await server.scrape(), 'ortserve_jobs', { status: 'running' }), 1)
  t.notOk(readFileSync(join(server.cwd, '.ortserve/jobs/data.mdb')).includes('hunter2'))

  const held = jobResult(server, body.id)
  release(server, 'b')
  for (const response of [await held, await jobResult(server, body.id)])
    t.strictSame([response.status, response.text], [200, 'X'])
  t.match(await jobStatus(server, body.id), { status: 'succeeded', finishedAt: /Z$/ })
  t.match(await server.run('w', 'y', { headers: { prefer: 'respond-async, wait=170' } }), {
    status: 200,
    text: /^Y$/,
  })
})

t.test('the result is what the waiting client would have got', async (t) => {
  const essence = ({ status, headers, bytes }) => [status, headers.get('content-type'), bytes]
  for (const word of ['json', 'bytes', 'stream', 'refuse']) {
    const { id } = (await server.predict('m', word, asJob)).body
    await until(async () => (await jobStatus(server, id)).finishedAt)
    t.strictSame(
      essence(await jobResult(server, id)),
      essence(await server.predict('m', word)),
      word,
    )
    const state = word === 'refuse' ? 'failed' : 'succeeded'
    t.match(await jobStatus(server, id), {
      status: state,
      model: 'm',
      nodes: [{ name: 'm', state, attempts: 1 }],
    })
  }
  t.equal((await server.predict('nope', '', asJob)).status, 404)
})

t.test('one key runs once, and another request under it is rejected', async (t) => {
  const both = { headers: { ...asJob.headers, 'idempotency-key': '"k"' } }
  const waiting = [1, 2, 3].map(() => server.predict('m', 'held', withKey('k')))
  const ids = await Promise.all(
    [1, 2].map(async () => (await server.predict('m', 'held', both)).body.id),
  )
  for (const other of [
    server.predict('m', 'other', withKey('k')),
    server.run('w', 'held', withKey('k')),
  ]) {
    t.match((await other).body, { code: 422, type: 'IdempotencyKeyException' })
  }
  release(server, 'm')
  const responses = [
    ...(await Promise.all(waiting)),
    await server.predict('m', 'held', withKey('k')),
  ]
  t.strictSame(
    responses.map(({ body }) => body),
    Array(4).fill({ word: 'held' }),
  )
  t.equal(new Set([...ids, ...responses.map(({ headers }) => headers.get('x-job-id'))]).size, 1)

  const form = new FormData()
  form.set('word', 'form')
  for (let i = 0; i < 2; i++)
    t.strictSame(
      (await server.predict('m', form, withKey('f'))).body,
      { word: 'form' },
      'whatever the boundary',
    )
  t.strictSame(notes(server), ['held', 'form'])
})

t.test('a cancelled job goes no further, and its waiters hear so', async (t) => {
  const running = (await server.run('w', 'x', asJob)).body.id
  await server.predict('m', 'held', asJob)
  const queued = (await server.predict('m', 'never', asJob)).body.id
  await untilNoted(server, 'b x', 'held')
  for (const id of [running, queued]) {
    const waiter = jobResult(server, id)
    t.match((await cancel(server, id)).body, { id, status: 'cancelled' })
    t.match((await waiter).body, { code: 409, type: 'JobCancelledException' })
  }
  release(server, 'm', 'b')
  const finished = await server.run('w', 'y', withKey('y'))
  await server.predict('m', 'after', withKey('after'))
  t.strictSame(
    notes(server).filter((line) => /never|^c /.test(line)),
    ['c y'],
  )
  t.equal((await cancel(server, finished.headers.get('x-job-id'))).body.status, 'succeeded')
})

t.test(
  'a backlog waits on disk, in order, within its limit, and unregistering waits for it',
  async (t) => {
    const server = await start(t, '--set', 'job_queue_size=1', '--set', 'max_waiting_jobs=5')
    const words = ['held', '1', '2', '3', '4', '5']
    const ids = []
    for (const word of words) ids.push((await server.predict('m', word, asJob)).body.id)
    t.match((await server.predict('m', '6', asJob)).body, { code: 503, detail: /max_waiting_jobs/ })
    t.match(await server.describe('m'), { jobQueueStatus: { remainingCapacity: 1 } })
    t.equal((await jobStatus(server, ids[5])).status, 'queued')

    const removed = server.manage('DELETE', '/models/m')
    await until(async () => (await server.manage('GET', '/models/m')).status === 404)
    release(server, 'm')
    t.strictSame(
      (await Promise.all(ids.map((id) => jobResult(server, id)))).map(({ body }) => body.word),
      words,
    )
    t.strictSame(notes(server), words)
    t.equal((await removed).status, 200)
  },
)

t.test('a job waits out a node with no workers, and goes on from where it was', async (t) => {
  const { id } = (await server.run('w', 'x', asJob)).body
  await untilNoted(server, 'b x')
  await server.manage('PUT', '/models/w__c?min_worker=0&synchronous=true')
  release(server, 'b')
  await until(async () => (await jobStatus(server, id)).status === 'queued')
  await server.manage('PUT', '/models/w__c?min_worker=1')
  t.equal((await jobResult(server, id)).text, 'X')
  t.strictSame(notes(server), ['a x', 'b x', 'c x'])
})

t.test('a response that cannot be kept says so', async (t) => {
  const { body } = await server.predict('m', 'x'.repeat(50_000), withKey('large'))
  t.match(body, { code: 500, message: /over job_results_size \(50000\)/ })
})

function jobsOn(t, stores, clock, lease) {
  const jobs = new Jobs({
    stores,
    clock,
    logger: console,
    memory: new RequestMemory(1e9, 1e9, clock),
    retentionMs: 5000,
    maxResultBytes: 1e9,
    maxWaiting: 9,
    acquire: () => lease,
    find: () => lease,
    onFinished() {},
  })
  t.teardown(() => jobs.close())
  return jobs
}

t.test('with time, answers and keys expire, and a job with no target gives up', async (t) => {
  const [clock, folder] = [new FakeClock(), join(tempFolder(t), 'jobs')]
  const servable = {
    trackBacklog: () => () => {},
    capacity: 1,
    infer: (_, listener) => listener({ kind: 'done', payload: { data: 'ok' } }, { batchSize: 1 }),
  }
  const lease = { servable, acquire: () => lease, release() {} }
  const jobs = jobsOn(
    t,
    embeddedJobStore(folder, async () => {}),
    clock,
    lease,
  )
  const submit = (key) =>
    jobs.submit({ kind: 'model', name: 'm' }, { id: 'r', headers: {}, body: Buffer.of() }, key)
  const responseOf = async ({ id }) =>
    (await jobs.result(id, Number.POSITIVE_INFINITY, () => {})).response.outcome

  const first = await submit('k')
  await responseOf(first)
  await clock.advance(5000)
  t.equal((await submit('k')).id, first.id)
  await clock.advance(1)
  await t.rejects(jobs.get(first.id), { code: 'JOB_NOT_FOUND' })

  servable.capacity = 0
  const stuck = await submit('k')
  t.not(stuck.id, first.id)
  servable.unavailableCause = 'No workers.'
  await clock.advance(5000)
  t.equal((await jobs.get(stuck.id)).status, 'queued')
  await clock.advance(500)
  t.match(await responseOf(stuck), { failure: { code: 'UNAVAILABLE', detail: 'No workers.' } })
})

t.test('after crashes, suspects take turns, and no job runs beside a last attempt', async (t) => {
  const stores = embeddedJobStore(join(tempFolder(t), 'jobs'), async () => {})
  const deaths = { a: 0, b: 2, c: 3, d: 4, e: 0, f: 1 }
  for (const [id, interruptions] of Object.entries(deaths))
    await (await stores.open()).create({ ...jobOf(id), interruptions }, { ...request, id })
  const running = new Map()
  const infer = ({ id }, listener) => void running.set(id, listener)
  const servable = { trackBacklog: () => () => {}, capacity: 9, first: {}, infer }
  const lease = { servable, acquire: () => lease, release() {} }
  const jobs = jobsOn(t, stores, new FakeClock(), lease)
  const resume = await jobs.findUnfinished()
  resume()
  for (const together of ['ab', 'c', 'd', 'ef']) {
    await until(() => running.size >= together.length)
    const marked = (await jobs.recent(9, 'running')).map(({ id }) => id)
    t.strictSame([[...running.keys()].join(''), marked.sort().join('')], [together, together])
    for (const listener of running.values())
      listener({ kind: 'done', payload: { data: 'ok' } }, { batchSize: 1 })
    running.clear()
  }
  await jobs.park()
})
