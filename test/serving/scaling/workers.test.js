import t from 'tap'
import { serve } from '../../support/cli.js'
import { gatedHandler, metricValue, openApi, openGate, until } from '../../support/control.js'
import { answering } from '../../support/deploying.js'
import { modelFolder } from '../../support/files.js'
import { asJob, jobResult, release, workflowFolder } from '../../support/workflows.js'
import { countOf, many, manyCores, movesOf, range, scaleForBurst } from './support.js'

t.test('a burst of 200 gets all its workers in one decision', async (t) => {
  t.match(
    await scaleForBurst(t, gatedHandler, 200, 6, manyCores),
    /from 1 to 6 workers: 199 requests wait, and each takes .*ms; maxWorkers allows 6/,
  )
})

t.test("waiting jobs count, and scale a workflow's node", async (t) => {
  const functions = `
    export const quick = ({ body }) => body
    export const slow = ({ body }) => gate('go').then(() => body)`
  const files = workflowFolder('w', 'dag:\n  quick: [slow]', functions)
  const server = await serve(t, [...openApi, ...manyCores, '--set', 'load_workflows=w'], { files })
  await server.manage('PUT', '/workflows/w?min_worker=1&max_worker=1&synchronous=true')
  const jobs = await many(100, () => server.run('w', 'x', asJob))
  t.match(await server.scrape(), /^ortserve_demand 100$/m)
  await server.manage('PUT', '/models/w__slow?min_worker=1&max_worker=5&synchronous=true')
  await server.logged(/^Scaling/)
  release(server, 'go')
  for (const { body } of jobs) await jobResult(server, body.id)
  t.strictSame(movesOf(server, 'w__slow'), [5])
})

t.test('rejected clients are part of the demand', async (t) => {
  const server = await serve(t, ['m'], {
    files: modelFolder('m', { handler: gatedHandler, yaml: range(1, 1, 'jobQueueSize: 2') }),
  })
  const responses = many(10, () => server.predict('m', 'x'))
  await until(
    async () =>
      metricValue(await server.scrape(), 'ortserve_requests_total', { outcome: 'refused' }) === 7,
  )
  t.ok(Number(/^ortserve_demand (.*)$/m.exec(await server.scrape())[1]) > 6)
  openGate(server, 'm')
  await responses
})

t.test('a model loads once for all who wait, and goes to zero when it is idle', async (t) => {
  const server = await serve(t, ['m'], {
    files: modelFolder('m', { handler: answering('1'), yaml: range(0, 1, 'unloadAfter: 0.2') }),
  })
  for (let round = 0; round < 2; round++) {
    t.equal(await countOf(server, 'm'), 0)
    t.ok((await many(20, () => server.predict('m', 'x'))).every(({ status }) => status === 200))
    await until(() => movesOf(server, 'm').length === 2 * (round + 1))
    await until(async () => (await countOf(server, 'm')) === 0)
  }
  t.strictSame(movesOf(server, 'm'), [1, 0, 1, 0])
})

t.test('five models take turns in room for two, and only an idle one makes room', async (t) => {
  const names = ['a', 'b', 'c', 'd']
  const files = Object.assign(
    modelFolder('busy', { handler: gatedHandler, yaml: range(0, 1) }),
    modelFolder('large', { handler: gatedHandler, yaml: range(0, 1, 'isolation: process') }),
    ...names.map((name) =>
      modelFolder(name, { handler: answering(`'${name}'`), yaml: range(0, 1) }),
    ),
  )
  const server = await serve(t, ['busy', 'large', ...names, '--set', 'memory_budget=24'], { files })
  const held = server.predict('busy', 'kept')
  await server.logged(/started kept/)
  const order = [...names, ...names, ...names]
  t.strictSame(
    (await Promise.all(order.map((name) => server.predict(name, 'x')))).map(({ text }) => text),
    order,
  )
  for (const name of names) t.equal((await server.predict(name, 'x')).text, name)
  let [loaded, max] = [0, 0]
  for (const { from, to } of server.logs.filter((it) => it.to !== undefined)) {
    loaded += to - from
    max = Math.max(max, loaded)
  }
  t.strictSame([max, movesOf(server, 'busy')], [2, [1]])
  t.match(await server.predict('large', 'x'), {
    status: 503,
    text: /needs about 67.1 MB, and memory_budget leaves 25.2 MB/,
  })
  openGate(server, 'busy')
  t.equal((await held).text, 'kept')
})

t.test(
  'a job that can get no worker rests between attempts, and ends with its model',
  async (t) => {
    const files = modelFolder('m', { handler: answering('1'), yaml: range(0, 1) })
    const server = await serve(t, ['m', ...openApi, '--set', 'memory_budget=1'], { files })
    const { id } = (await server.predict('m', 'x', asJob)).body
    await until(async () => /^ortserve_jobs{status="queued"} 1$/m.test(await server.scrape()))
    t.equal((await server.manage('DELETE', '/models/m')).status, 200)
    t.match(await jobResult(server, id), { status: 503, text: /memory_budget leaves/ })
  },
)
