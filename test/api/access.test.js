import { readFileSync, statSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { Client } from 'undici'
import { GeneratedKeys } from '../../dist/src/access/generated-keys.js'
import { call, serve } from '../support/cli.js'
import { FakeClock } from '../support/clock.js'
import { tempFolder } from '../support/files.js'
import { affine } from '../support/graphs.js'

const files = { 'a.onnx': affine() }
const oneRow = { inputs: [[1, 2, 3, 4]] }
const readKeys = (folder) => JSON.parse(readFileSync(join(folder, 'key_file.json'), 'utf8'))
const bearer = ({ key }) => ({ headers: { authorization: `Bearer ${key}` } })

t.test('by default, tokens are on and the model API is off', async (t) => {
  const server = await serve(t, ['--model-store', '.', '--models', 'a.onnx'], { files })
  const { inference, management, API } = readKeys(server.cwd)
  t.equal(statSync(join(server.cwd, 'key_file.json')).mode & 0o777, 0o600)
  t.same((await call(`${server.inference}/ping`)).body, { status: 'Healthy' })
  t.match(await server.scrape(), /Requests2XX/)

  const refused = { code: 400, type: 'InvalidKeyException', message: /^Token Authorization failed/ }
  for (const init of [undefined, bearer(management), bearer(API)])
    t.match((await server.predict('a', oneRow, init)).body, refused)
  for (const path of ['/models', '/nowhere'])
    t.match((await server.manage('GET', path, bearer(inference))).body, refused)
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

  const { stdout } = await server.stop()
  t.notOk(
    [inference, management, API].some(({ key }) => stdout.includes(key)),
    'no key is logged',
  )
})

t.test('keys expire, except the one that renews them', async (t) => {
  const [folder, clock] = [tempFolder(t), new FakeClock()]
  const access = new GeneratedKeys(join(folder, 'key_file.json'), 60_000, clock)
  access.start()
  const allowed = () =>
    Object.entries(readKeys(folder))
      .filter(([name, { key }]) => access.allows(name, `Bearer ${key}`))
      .map(([name]) => name)
  await clock.advance(59_999)
  t.same(allowed(), ['management', 'inference', 'API'])
  await clock.advance(1)
  t.same(allowed(), ['API'])
  access.renew('management')
  t.same(allowed(), ['management', 'API'])
})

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
