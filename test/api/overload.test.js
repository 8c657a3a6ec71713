import t from 'tap'
import { call, serve, set } from '../support/cli.js'
import { gatedHandler, metricValue, openApi, openGate, untilQueued } from '../support/control.js'
import { modelFolder } from '../support/files.js'
import {
  asJob,
  jobResult,
  notes,
  release,
  untilNoted,
  withKey,
  workflowFolder,
} from '../support/workflows.js'

const within = (ms, more) => ({ headers: { 'x-timeout-ms': String(ms), ...more } })
const started = ({ logs }) => logs.flatMap(({ msg }) => /^started (.*)/.exec(msg)?.[1] ?? [])
const files = {
  ...modelFolder('gated', { handler: gatedHandler }),
  ...workflowFolder(
    'w',
    'models: {timeout-ms: 600000}\ndag: {a: [b]}',
    `export async function a({ body }) { note('a ' + body); await gate('a'); return body }
     export const b = ({ body }) => (note('b ' + body), body)`,
  ),
}
const start = (t, ...settings) => {
  const all = set('load_workflows=w', ...settings)
  return serve(t, [...openApi, '--models', 'gated', ...all], { files })
}

const server = await start(t)

t.test("a client's deadline covers the queue, and what has expired never starts", async (t) => {
  const first = server.predict('gated', 'first')
  await server.logged(/^started first/)
  for (const ms of [0, 50]) {
    t.strictSame((await server.predict('gated', 'late', within(ms))).body, {
      code: 504,
      type: 'GatewayTimeoutException',
      message: `No response within X-Timeout-Ms (${ms}).`,
    })
  }
  const patient = server.predict('gated', 'patient', within(1e12))
  await untilQueued(server, 'gated', 1)
  openGate(server, 'gated')
  t.strictSame([(await first).text, (await patient).text], ['first', 'patient'])
  await server.logged(/^started patient/)
  t.strictSame(started(server), ['first', 'patient'])
  t.equal(
    metricValue(await server.scrape(), 'ortserve_requests_total', {
      model_name: 'gated',
      outcome: 'expired',
    }),
    2,
  )
  t.match((await server.predict('gated', '', within('5s'))).body, {
    code: 400,
    message: /X-Timeout-Ms must be a number of milliseconds/,
  })
})

t.test("a deadline ends a workflow's run, but only the wait for a job", async (t) => {
  t.equal((await server.run('w', 'plain', within(100))).status, 504)
  const keyed = await server.run('w', 'job', within(100, withKey('k').headers))
  t.match(keyed.body, { code: 504, detail: /The job is kept/ })
  release(server, 'a')
  t.equal((await jobResult(server, keyed.headers.get('x-job-id'))).text, 'job')
  t.notOk(notes(server).includes('b plain'))
})

t.test('every queue is bounded in bytes, and each rejection says when to come back', async (t) => {
  const server = await start(t, 'job_queue_bytes=1000', 'waiting_jobs_size=1000')
  const large = 'x'.repeat(600)
  const accepted = [server.predict('gated', 'first'), server.run('w', large)]
  await Promise.all([server.logged(/^started first/), untilNoted(server, `a ${large}`)])
  accepted.push(server.predict('gated', large))
  await untilQueued(server, 'gated', 1)
  const job = await server.run('w', large, asJob)

  for (const [response, detail] of [
    [await server.predict('gated', large), /jobQueueBytes/],
    [await server.run('w', large), /job_queue_bytes/],
    [await server.run('w', large, asJob), /waiting_jobs_size/],
  ]) {
    t.match(response.body, { code: 503, detail })
    t.equal(response.headers.get('retry-after'), '1')
  }
  t.equal((await call(`${server.inference}/ping`)).status, 200, 'a full queue is no illness')

  openGate(server, 'gated')
  release(server, 'a')
  const responses = await Promise.all([...accepted, jobResult(server, job.body.id)])
  t.strictSame(
    responses.map(({ status }) => status),
    [200, 200, 200, 200],
  )
  t.equal((await server.run('w', large, asJob)).status, 202, 'and the room comes back')
})
