import t from 'tap'
import { call, serve } from '../../support/cli.js'
import {
  isRunning,
  metricValue,
  openApi,
  openGate,
  statesOf,
  until,
} from '../../support/control.js'
import { modelFolder } from '../../support/files.js'
import { models } from './contract-models.js'

const inProcess = 'isolation: process\nminWorkers: 1\n'
const start = (t, { yaml = '', ...model }) =>
  serve(t, ['m'], { files: modelFolder('m', { ...model, yaml: inProcess + yaml }) })
const pidsOf = async (server) => (await server.describe('m')).workers.map(({ pid }) => pid)
const untilGone = (pids) => until(() => !pids.some(isRunning))
const { crashing, spinning } = models

t.test('a native crash costs one worker', async (t) => {
  const server = await start(t, crashing)
  const [first] = await pidsOf(server)
  t.not(first, server.pid)
  t.match((await server.predict('m', crashing.fatal)).body, {
    code: 500,
    message: 'Worker died.',
    detail: 'It crashed (SIGFPE).',
  })
  t.strictSame(JSON.parse((await server.predict('m', crashing.harmless)).text), {
    outputs: { y: [2] },
  })
  t.strictNotSame(await pidsOf(server), [first])
  t.equal((await call(`${server.inference}/ping`)).status, 200)
  t.equal((await server.describe('m')).isolation, 'process')
  await until(async () => (await server.describe('m')).workers[0].memoryUsage > 2 ** 22)
})

t.test('a native run that hangs is ended', async (t) => {
  const server = await start(t, { ...spinning, yaml: 'responseTimeout: 0.5' })
  const hung = await pidsOf(server)
  t.match((await server.predict('m', spinning.endless)).body, {
    code: 500,
    detail: /responseTimeout/,
  })
  await untilGone(hung)
  t.equal((await server.predict('m', spinning.short)).status, 200)
  t.match(await server.stop(), { code: 0, stderr: /^$/ })
})

t.test('a worker over maxWorkerMemory is ended, even while it never yields', async (t) => {
  const server = await start(t, { ...models.hoarding, yaml: 'maxWorkerMemory: 300' })
  t.match((await server.predict('m', 'hoard')).body, {
    code: 507,
    detail: /over maxWorkerMemory \(300 MiB\)/,
  })
  t.equal((await server.predict('m', 'next')).text, 'fine')
  t.equal(metricValue(await server.scrape(), 'ortserve_workers_lost_total', { cause: 'memory' }), 1)
})

t.test('a load that runs out of memory gets 507, and leaves nothing', async (t) => {
  const files = modelFolder('m', { ...spinning, yaml: `${inProcess}maxWorkerMemory: 1` })
  const server = await serve(t, openApi, { files })
  t.match((await server.manage('POST', '/models?url=m')).body, {
    code: 507,
    message: /^Failed to start workers/,
    detail: /over maxWorkerMemory/,
  })
  t.equal((await server.manage('GET', '/models/m')).status, 404)
})

t.test('SIGKILL fails the batch of a busy worker, and SIGTERM lets it finish', async (t) => {
  const server = await start(t, models.gated)
  const killed = server.predict('m', 'a')
  await server.logged(/^started a/)
  process.kill((await pidsOf(server))[0], 'SIGKILL')
  t.match((await killed).body, { code: 507, message: 'Worker died.', detail: /SIGKILL/ })

  const spared = server.predict('m', 'b')
  await server.logged(/^started b/)
  const dismissed = await pidsOf(server)
  process.kill(dismissed[0], 'SIGTERM')
  await server.logged(/got a signal to stop/)
  openGate(server, 'm')
  t.equal((await spared).text, 'b')
  await untilGone(dismissed)
  t.equal((await server.predict('m', 'c')).text, 'c')
})

t.test('no worker outlives the server, nor does what it started', async (t) => {
  for (const [signal, bodies] of [
    ['SIGKILL', ['idle', 'native', 'loop']],
    ['SIGTERM', ['idle']],
  ]) {
    const files = modelFolder('m', {
      ...models.parent,
      yaml: 'isolation: process\nminWorkers: 3',
    })
    const server = await serve(t, ['m'], { files })
    const children = () => server.logs.flatMap(({ msg }) => /^child (\d+)/.exec(msg)?.[1] ?? [])
    for (const body of bodies) server.predict('m', body).catch(() => {})
    await until(() => children().length === bodies.length)
    const pids = [...(await pidsOf(server)), ...children().map(Number)]
    t.ok(pids.every(isRunning))
    await server.stop(signal)
    await untilGone(pids)
  }
})

t.test('what a worker prints becomes log records, and it cannot pose as the server', async (t) => {
  const server = await start(t, models.forging)
  t.equal((await server.predict('m', '')).text, 'fine')
  t.match(await server.logged(/forged/), { level: 'info', model: 'm', msg: /^\{/ })
  t.match(await server.logged(/a warning/), { level: 'warn', pid: (await pidsOf(server))[0] })
  t.equal(await statesOf(server, 'm'), 'idle')
})
