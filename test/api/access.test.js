import { readFileSync, statSync } from 'node:fs'
import { basename, join } from 'node:path'
import t from 'tap'
import { Client } from 'undici'
import { GeneratedKeys } from '../../dist/src/api/access/keys.js'
import { anyPorts, call, runCli, serve } from '../support/cli.js'
import { FakeClock } from '../support/clock.js'
import { modelFolder, tempFolder, writeFiles } from '../support/files.js'
import { affine } from '../support/graphs.js'

const files = { 'a.onnx': affine() }
const oneRow = { inputs: [[1, 2, 3, 4]] }
const readKeys = (folder, name = 'key_file.json') =>
  JSON.parse(readFileSync(join(folder, name), 'utf8'))
const bearer = ({ key }) => ({ headers: { authorization: `Bearer ${key}` } })

t.test('by default, tokens are on and the model API is off', async (t) => {
  const server = await serve(t, ['--model-store', '.', '--models', 'a.onnx'], { files })
  const { inference, management, API } = readKeys(server.cwd)
  t.equal(statSync(join(server.cwd, 'key_file.json')).mode & 0o777, 0o600)
  const ping = await call(`${server.inference}/ping`, { headers: { origin: 'https://a.example' } })
  t.strictSame(
    [ping.body, ping.headers.get('access-control-allow-origin')],
    [{ status: 'Healthy' }, null],
  )
  t.match(await server.scrape(), /Requests2XX/)

  const rejected = {
    code: 400,
    type: 'InvalidKeyException',
    message: /^Token Authorization failed/,
  }
  for (const init of [undefined, bearer(management), bearer(API)])
    t.match((await server.predict('a', oneRow, init)).body, rejected)
  for (const path of ['/models', '/nowhere'])
    t.match((await server.manage('GET', path, bearer(inference))).body, rejected)
  t.equal((await server.predict('a', oneRow, bearer(inference))).status, 200)
  t.equal((await server.manage('PUT', '/models/a', bearer(management))).status, 202)
  for (const [method, path] of [
    ['POST', '/models?url=a.onnx'],
    ['DELETE', '/models/a'],
  ]) {
    t.match((await server.manage(method, path, bearer(management))).body, {
      code: 405,
      detail: /--enable-model-api/,
    })
  }

  t.match(
    (await server.manage('GET', '/token?type=inference', bearer(management))).body.message,
    /^Token Authentication failed/,
  )
  t.equal((await server.manage('GET', '/token?type=API', bearer(API))).status, 400)
  t.match(await server.manage('GET', '/token?type=inference', bearer(API)), {
    status: 200,
    text: /^\n$/,
  })
  t.equal((await server.predict('a', oneRow, bearer(inference))).status, 400)
  t.equal((await server.predict('a', oneRow, bearer(readKeys(server.cwd).inference))).status, 200)

  const before = readKeys(server.cwd)
  const beside = (name) => ['--model-store', '.', '--set', `state_dir=.${name}`, '--models', name]
  writeFiles(server.cwd, {
    ...modelFolder('broken', { handler: 'throw new Error("broken")' }),
    ...modelFolder('second', { onnx: affine() }),
  })
  const failed = await runCli(['serve', ...beside('broken'), ...anyPorts], { cwd: server.cwd })
  t.equal(failed.code, 1)
  const second = await serve(t, beside('second'), { cwd: server.cwd })
  t.strictSame(readKeys(server.cwd), before, 'further servers in the folder leave the file alone')
  t.equal((await server.predict('a', oneRow, bearer(before.inference))).status, 200)
  const own = readKeys(server.cwd, 'key_file.2.json')
  t.equal((await second.predict('second', oneRow, bearer(own.inference))).status, 200)
  t.match((await second.logged(/^Try it/)).msg, 'key_file.2.json')

  const { stdout } = await server.stop()
  t.notOk(
    [inference, management, API].some(({ key }) => stdout.includes(key)),
    'no key is logged',
  )
})

t.test('keys expire, except the one that renews them', async (t) => {
  const [folder, clock] = [tempFolder(t), new FakeClock()]
  const access = new GeneratedKeys(folder, 60_000, clock, { info() {} })
  await access.start()
  t.teardown(() => access.close())
  const allowed = () =>
    Object.entries(readKeys(folder))
      .filter(([name, { key }]) => access.allows(name, `Bearer ${key}`))
      .map(([name]) => name)
  await clock.advance(59_999)
  t.strictSame(allowed(), ['management', 'inference', 'API'])
  await clock.advance(1)
  t.strictSame(allowed(), ['API'])
  access.renew('management')
  t.strictSame(allowed(), ['management', 'API'])
})

t.test(
  "a key file is replaced once its server has stopped, and the operator's never",
  async (t) => {
    const start = async (folder) => {
      const access = new GeneratedKeys(folder, 60_000, new FakeClock(), { info() {}, warn() {} })
      await access.start()
      await access.close()
      return basename(access.keyFile)
    }
    const folder = tempFolder(t)
    t.strictSame([await start(folder), await start(folder)], ['key_file.json', 'key_file.json'])
    const supplied = { inference: 'k'.repeat(16) }
    writeFiles(folder, { 'key_file.json': supplied })
    t.strictSame([await start(folder), readKeys(folder)], ['key_file.2.json', supplied])
  },
)

t.test('APIs with one address share it, and each route checks its own key', async (t) => {
  const cwd = tempFolder(t, files)
  const socketPath = join(cwd, 'api.sock')
  const ports = ['inference', 'management', 'metrics'].flatMap((api) => [
    '--set',
    `${api}_address=unix:${socketPath}`,
  ])
  await serve(t, ['--model-store', '.', '--models', 'a.onnx'], { cwd, ports })
  const client = new Client('http://localhost', { socketPath })
  t.teardown(() => client.destroy())
  const statusOf = async (path, key, body) => {
    const response = await client.request({
      path,
      method: body ? 'POST' : 'GET',
      body,
      ...bearer(key),
    })
    await response.body.dump()
    return response.statusCode
  }
  const { inference, management } = readKeys(cwd)
  t.equal(await statusOf('/models/a/1.0', management), 200)
  t.equal(await statusOf('/models/a/1.0', inference), 400)
  t.equal(await statusOf('/models/a/invoke', inference, JSON.stringify(oneRow)), 200)
  t.equal(await statusOf('/metrics', {}), 200)
})
