import { readdirSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { call, serve } from '../../support/cli.js'
import { metricValue, statesOf, until } from '../../support/control.js'
import { modelFolder, tempFolder, writeFiles } from '../../support/files.js'
import { models } from './contract-models.js'

const { moody, spinning } = models
const noWorkers = /^A model cannot keep its workers running. The server's log has the cause.$/

t.test('the HTTP thread answers while a model runs', async (t) => {
  const server = await serve(t, ['spin'], { files: modelFolder('spin', spinning) })
  const { text } = await server.predict('spin', spinning.short)
  t.strictSame(JSON.parse(text), { outputs: { y: 0 } })
  server.predict('spin', spinning.endless).catch(() => {})
  await until(async () => (await statesOf(server, 'spin')).includes('busy'))
  t.equal((await call(`${server.inference}/ping`)).status, 200)
  t.equal(
    metricValue(await server.scrape(), 'ortserve_workers', { state: 'busy' }),
    1,
    'and it is still running',
  )
})

t.test('a worker that dies or hangs has its clients answered, and is replaced', async (t) => {
  const server = await serve(t, ['moody'], {
    files: modelFolder('moody', { ...moody, yaml: 'responseTimeout: 1' }),
  })
  for (const [body, detail] of moody.faults) {
    t.match(
      (await server.predict('moody', body)).body,
      { code: 500, type: 'InternalServerException', message: 'Worker died.', detail },
      body,
    )
    t.equal((await server.predict('moody', 'next')).text, 'fine')
  }
  await server.predict('moody', 'throw later')
  t.match((await server.logged(/Worker 9004 is lost/)).msg, moody.lateFault)
  t.equal((await server.predict('moody', 'next')).text, 'fine')
  await until(async () => (await statesOf(server, 'moody')) === 'idle')
  t.match((await server.describe('moody')).lastWorkerLoss, { cause: moody.lateFault, time: /Z$/ })
  const scrape = await server.scrape()
  t.strictSame(
    ['crash', 'hang'].map((cause) => metricValue(scrape, 'ortserve_workers_lost_total', { cause })),
    [4, 1],
  )
  t.match(await server.stop(), { code: 0 })
})

t.test(
  'when workers keep failing to load, clients are told at once, and only the log says why',
  async (t) => {
    const server = await serve(t, ['moody'], {
      files: modelFolder('moody', { ...moody, yaml: 'maxRetryTimeoutInSec: 0.3' }),
    })
    writeFiles(server.cwd, { 'moody/cursed': '' })
    await server.predict('moody', 'exit')
    t.match((await server.predict('moody', 'waits')).body, {
      code: 503,
      detail: /^Its workers keep failing to start. The server's log has the cause.$/,
    })
    t.match(await call(`${server.inference}/ping`), {
      status: 500,
      body: { status: 'Unhealthy', detail: noWorkers },
    })

    rmSync(join(server.cwd, 'moody/cursed'))
    await server.manage('PUT', '/models/moody?min_worker=1&synchronous=true')
    t.equal((await server.predict('moody', 'next')).text, 'fine')
    t.equal((await call(`${server.inference}/ping`)).status, 200)
  },
)

t.test('/ping is unhealthy as soon as no worker can start, and recovers unaided', async (t) => {
  const server = await serve(t, ['moody'], { files: modelFolder('moody', moody) })
  writeFiles(server.cwd, { 'moody/cursed': '' })
  await server.predict('moody', 'exit')
  await server.logged(/A worker failed to start: .*cursed/)
  t.match(await call(`${server.inference}/ping`), {
    status: 500,
    body: { detail: noWorkers },
  })
  t.match((await server.describe('moody')).fault, /cursed$/)

  rmSync(join(server.cwd, 'moody/cursed'))
  await until(async () => (await call(`${server.inference}/ping`)).status === 200)
  t.equal((await server.predict('moody', 'next')).text, 'fine')
  t.equal((await server.describe('moody')).fault, undefined)
})

t.test('a worker whose heap runs out costs only its own clients', async (t) => {
  const env = { NODE_OPTIONS: '--max-old-space-size=128' }
  const server = await serve(t, ['m'], { env, files: modelFolder('m', models.exhausting) })
  t.match((await server.predict('m', 'hoard')).body, { code: 507, detail: /out of memory/ })
  t.equal((await server.predict('m', 'next')).text, 'fine')
})

t.test("handlers get neither the listed variables nor the server's keys", async (t) => {
  const key = 'k'.repeat(16)
  const env = { AWS_SECRET: 'a', MY_AWS_REGION: 'b', TS_INFERENCE_KEYS: key }
  const server = await serve(t, ['m', '--set', 'blacklist_env_vars=AWS_.*'], {
    env,
    files: modelFolder('m', models.variables),
  })
  const response = await server.predict('m', '', { headers: { authorization: `Bearer ${key}` } })
  t.strictSame(
    Object.keys(env).filter((name) => name in JSON.parse(response.text)),
    ['MY_AWS_REGION'],
  )
})

t.test('a model that fails to load on demand says so at once, and is tried again', async (t) => {
  const files = modelFolder('moody', {
    ...moody,
    yaml: 'minWorkers: 0\nmaxWorkers: 1\nmaxRetryTimeoutInSec: 0.3',
    files: { cursed: '' },
  })
  const server = await serve(t, ['moody'], { files })
  t.match((await server.predict('moody', 'first')).body, {
    code: 503,
    detail: /^It failed to load. The server's log has the cause.$/,
  })
  await server.logged(/failed to load: .*cursed/)
  rmSync(join(server.cwd, 'moody/cursed'))
  t.equal((await server.predict('moody', 'next')).text, 'fine')

  writeFiles(server.cwd, { 'moody/cursed': '' })
  await server.predict('moody', 'exit')
  t.match((await server.predict('moody', 'waits')).body, { code: 503, detail: /failed to load/ })
  rmSync(join(server.cwd, 'moody/cursed'))
  t.equal((await server.predict('moody', 'next')).text, 'fine', 'also after it had once loaded')
})

t.test('/ping is unhealthy while workers load and die at once', async (t) => {
  const server = await serve(t, ['m'], { files: modelFolder('m', models.doomed) })
  const ping = () => call(`${server.inference}/ping`)
  writeFiles(server.cwd, { doom: '' })
  await until(async () => noWorkers.test((await ping()).body.detail))
  rmSync(join(server.cwd, 'doom'))
  await until(async () => (await ping()).status === 200)
  t.equal((await server.predict('m', '')).text, 'fine')
})

t.test('what a handler prints becomes a log record', async (t) => {
  const server = await serve(t, ['m'], { files: modelFolder('m', models.printing) })
  await server.predict('m', '')
  t.match(await server.logged(/^printed$/), { level: 'info', model: 'm' })
})

t.test("the runtime's telemetry is off, though nobody asked", async (t) => {
  const home = tempFolder(t)
  const env = { ORT_DISABLE_TELEMETRY: undefined, HOME: home, XDG_CACHE_HOME: join(home, 'cache') }
  const server = await serve(t, ['m'], {
    env,
    files: modelFolder('m', models.variables),
  })
  t.equal(JSON.parse((await server.predict('m', '')).text).ORT_DISABLE_TELEMETRY, '1')
  await server.stop()
  t.strictSame(readdirSync(home), [])
})
