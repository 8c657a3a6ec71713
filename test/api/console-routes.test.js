import { readFileSync } from 'node:fs'
import { createServer } from 'node:net'
import { join } from 'node:path'
import t from 'tap'
import { anyPorts, call, serve } from '../support/cli.js'
import { gatedHandler, openApi, openGate, until } from '../support/control.js'
import { answering } from '../support/deploying.js'
import { modelFolder, projectRoot } from '../support/files.js'
import { asJob, jobResult, withKey, workflowFolder } from '../support/workflows.js'

const files = {
  ...modelFolder('echo', { handler: answering('String(body)') }),
  ...modelFolder('held', { handler: gatedHandler, yaml: 'minWorkers: 1\nbatchSize: 1' }),
  ...workflowFolder(
    'flow',
    'dag: {first: [second]}',
    `export const first = ({ body }) => String(body)
     export function second({ body }) {
       if (body === 'bad') throw refusal(422, 'no')
       return body + '!'
     }`,
  ),
}
const workflows = ['--workflow-store', '.', '--set', 'load_workflows=flow']
const keys = { inference: 'inference-0123456789', management: 'management-0123456789' }
const env = { TS_INFERENCE_KEYS: keys.inference, TS_MANAGEMENT_KEYS: keys.management }
const sum = (counts) => counts.reduce((all, count) => all + count)

t.test('with tokens off', async (t) => {
  const server = await serve(t, [...openApi, '--models', 'echo', 'held', ...workflows], { files })
  const { manage } = server

  await t.test("the console's files are served under a strict policy", async (t) => {
    const moved = await manage('GET', '/console', { redirect: 'manual' })
    t.strictSame([moved.status, moved.headers.get('location')], [302, 'console/'])
    const page = await manage('GET', '/console/')
    t.match(page.headers.get('content-type'), /^text\/html/)
    t.match(page.headers.get('content-security-policy'), /default-src 'none'.*frame-ancestors/)
    t.notMatch(page.headers.get('content-security-policy'), /unsafe|\*|https?:/)
    for (const [, name] of page.text.matchAll(/(?:href|src)="(.*?)"/g))
      t.equal((await manage('GET', `/console/${name}`)).status, 200, name)
    const { text } = await manage('GET', '/console/licenses.txt')
    for (const name of ['preact', 'uplot', '@dagrejs/dagre', '@dagrejs/graphlib'])
      t.ok(text.includes(readFileSync(join(projectRoot, 'node_modules', name, 'LICENSE'))), name)
    for (const path of ['/console/main.tsx', '/console/..%2Fapp.js'])
      t.equal((await manage('GET', path)).status, 404, path)
    t.equal((await call(`${server.inference}/console/`)).status, 404)
  })

  await t.test('the management port predicts under /inference, by POST only', async (t) => {
    for (const path of ['/predictions/echo', '/predictions/echo/1.0']) {
      const { text, headers } = await manage('POST', `/inference${path}`, { body: 'hi' })
      t.strictSame([text, headers.get('x-model-version')], ['hi', '1.0'])
    }
    t.equal((await manage('POST', '/inference/wfpredict/flow', { body: 'hi' })).text, 'hi!')
    t.equal((await manage('GET', '/inference/predictions/echo')).status, 405)
    t.equal((await manage('POST', '/predictions/echo')).status, 404)
    t.match(await manage('POST', '/inference/wfpredict/flow', { body: 'hi', ...asJob }), {
      status: 400,
      text: /respond-async.*inference port/s,
    })
    const { post } = (await manage('GET', '/openapi.json')).body.paths[
      '/inference/wfpredict/{name}'
    ]
    t.strictSame(
      post.parameters.map(({ name }) => name),
      ['name', 'X-Timeout-Ms', 'Idempotency-Key'],
    )
    t.notOk(post.responses[202])
    const foreign = { headers: { origin: 'http://elsewhere.test' } }
    t.equal((await manage('POST', '/inference/predictions/echo', foreign)).status, 403)
    t.equal((await manage('GET', '/jobs', foreign)).status, 403)
  })

  await t.test('/stats has the totals of each version and node', async (t) => {
    await server.run('flow', 'bad')
    const { models, workflows } = (await manage('GET', '/stats')).body
    const echo = models.find(({ name }) => name === 'echo')
    t.hasStrict(echo, { version: '1.0', outcomes: { ok: 2, failed: 0 }, queued: 0, running: 0 })
    t.equal(echo.workers, (await server.describe('echo')).workers.length)
    for (const { bounds, counts } of [echo.durationSeconds, echo.batchSize])
      t.strictSame([counts.length, sum(counts)], [bounds.length + 1, 2])
    t.equal(echo.batchSize.sum, 2)
    t.hasStrict(workflows, [{ name: 'flow', outcomes: { ok: 1, invalid: 1 }, running: 0 }])
    t.strictSame(
      workflows[0].nodes.map((it) => [it.name, it.attempts, it.errors, it.skips]),
      [
        ['first', 2, 0, 0],
        ['second', 2, 1, 0],
      ],
    )
    t.equal(sum(workflows[0].nodes[0].durationSeconds.counts), 2)
  })

  await t.test('/jobs lists and cancels, and gives no way to a response', async (t) => {
    t.strictSame((await manage('GET', '/jobs')).body, { jobs: [] })
    const ids = [(await server.run('flow', 'secret', asJob)).body.id]
    await jobResult(server, ids[0])
    for (const body of ['a', 'b']) ids.push((await server.predict('held', body, asJob)).body.id)
    const [done, first, second] = ids.map((id) => id.slice(0, 8))
    const listed = async (query = '') =>
      (await manage('GET', `/jobs${query}`)).body.jobs.map(({ shortId }) => shortId)
    t.strictSame(await listed(), [second, first, done])
    t.strictSame(await listed('?limit=1'), [second])
    await until(async () => (await listed('?status=running')).includes(first))
    t.hasStrict((await manage('GET', '/jobs?status=succeeded')).body.jobs, [
      { shortId: done, workflow: 'flow', nodes: [{ name: 'first', state: 'succeeded' }] },
    ])
    for (const query of ['status=late', 'limit=0', 'limit=1001', 'limit=x'])
      t.match(await manage('GET', `/jobs?${query}`), { status: 400, text: /must be/ }, query)

    const cancelled = await manage('PUT', `/jobs/${second}/cancel`)
    t.hasStrict(cancelled.body, { shortId: second, status: 'cancelled', model: 'held' })
    t.equal((await jobResult(server, ids[2])).status, 409)
    for (const other of [done, second, first.slice(0, 1)])
      t.equal((await manage('PUT', `/jobs/${other}/cancel`)).status, 404)
    const shown = cancelled.text + (await manage('GET', '/jobs')).text
    t.notOk(ids.some((id) => shown.includes(id.slice(8))))
    t.equal((await jobResult(server, done)).status, 404)
    openGate(server, 'held')
    t.equal((await jobResult(server, ids[1])).text, 'a')
    const keyed = await manage('POST', '/inference/predictions/echo', {
      body: 'c',
      ...withKey('k'),
    })
    t.strictSame(
      [keyed.text, await listed('?limit=1')],
      ['c', [keyed.headers.get('x-job-id').slice(0, 8)]],
    )
  })
})

async function sharedPort() {
  const probe = createServer()
  await new Promise((listening) => probe.listen(0, '127.0.0.1', listening))
  const { port } = probe.address()
  await new Promise((closed) => probe.close(closed))
  return anyPorts.map((it) => it.replace(/^((?:inference|management)_address=.*:)0$/, `$1${port}`))
}

for (const [title, portsOf] of [
  ['a port of its own', () => anyPorts],
  ['the inference port', sharedPort],
]) {
  t.test(`each route takes only its own key, with management on ${title}`, async (t) => {
    const args = ['--model-store', '.', '--models', 'echo', ...workflows]
    const server = await serve(t, args, { files, env, ports: await portsOf() })
    for (const [request, expected] of [
      ['GET /console/', [200, 200, 200]],
      ['GET /console/main.js', [200, 200, 200]],
      ['GET /stats', [400, 400, 200]],
      ['GET /jobs', [400, 400, 200]],
      ['PUT /jobs/unknown1/cancel', [400, 400, 404]],
      ['POST /inference/predictions/echo', [400, 200, 400]],
      ['POST /inference/predictions/echo/1.0', [400, 200, 400]],
      ['POST /inference/wfpredict/flow', [400, 200, 400]],
    ]) {
      const responses = ['none', keys.inference, keys.management].map((key) =>
        server.manage(...request.split(' '), { headers: { authorization: `Bearer ${key}` } }),
      )
      t.strictSame(
        (await Promise.all(responses)).map(({ status }) => status),
        expected,
        request,
      )
    }
  })
}
