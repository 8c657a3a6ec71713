import { readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { anyPorts, call, runCli, serve, startError } from '../support/cli.js'
import { until } from '../support/control.js'
import { tempFolder, writeFiles } from '../support/files.js'
import { affine } from '../support/graphs.js'

const files = { 'a.onnx': affine() }
const [oldKey, newKey, adminKey] = ['old', 'new', 'admin'].map((word) => `${word}-0123456789abcdef`)
const bearer = (key) => ({ headers: { authorization: `Bearer ${key}` } })
const statusWith = async (server, key) =>
  (await server.predict('a', { inputs: [[1, 2, 3, 4]] }, bearer(key))).status
const holdsAKey = ({ stdout, stderr }) => /0123456789/.test(stdout + stderr)

t.test('replicas share supplied keys, and write none', async (t) => {
  const env = { TS_INFERENCE_KEYS: `${oldKey}, ${newKey}\n`, TS_MANAGEMENT_KEYS: adminKey }
  const args = ['a.onnx', '--set', 'log_level=debug']
  for (const server of await Promise.all([1, 2].map(() => serve(t, args, { files, env })))) {
    const keys = [oldKey, newKey, adminKey, '']
    t.strictSame(
      await Promise.all(keys.map((key) => statusWith(server, key))),
      [200, 200, 400, 400],
    )
    t.equal((await server.manage('GET', '/models', bearer(adminKey))).status, 200)
    t.equal((await server.manage('GET', '/models', bearer(oldKey))).status, 400)
    t.equal((await server.manage('GET', '/token?type=inference', bearer(adminKey))).status, 404)
    t.equal((await call(`${server.inference}/ping?key=${oldKey}`)).status, 200)
    t.equal((await call(`${server.inference}/%zz?key=${oldKey}`)).status, 400)
    t.strictSame(readdirSync(server.cwd), ['a.onnx'])
    t.notOk(holdsAKey(await server.stop()))
  }
  t.notOk(holdsAKey(await runCli(['config'], { env, cwd: tempFolder(t) })))
})

t.test('a key file rotates with overlap, and a damaged one changes nothing', async (t) => {
  const server = await serve(t, ['a.onnx', '--set', 'key_file=keys.json'], {
    files: { ...files, 'keys.json': { inference: oldKey } },
  })
  const statuses = () => Promise.all([oldKey, newKey].map((key) => statusWith(server, key)))
  t.strictSame(await statuses(), [200, 400])
  t.equal((await server.manage('GET', '/models', bearer(oldKey))).status, 400, 'no key, no entry')

  const asNotepadSaves = `\ufeff{\r\n"inference": ["${oldKey}", {"key": "${newKey}"}]}`
  writeFiles(server.cwd, { 'keys.json': Buffer.from(asNotepadSaves, 'utf16le') })
  await server.logged(/now 2 for inference/)
  t.strictSame(await statuses(), [200, 200])

  writeFiles(server.cwd, { 'keys.json': `{"inference": [${newKey}]}` })
  await server.logged(/The earlier keys stay in use.*not JSON/)
  t.strictSame(await statuses(), [200, 200])

  const expired = { key: oldKey, 'expiration time': '2020-01-01T00:00:00Z' }
  writeFiles(server.cwd, { 'keys.json': { inference: [expired, newKey] } })
  await until(async () => (await statusWith(server, oldKey)) === 400)
  t.equal(await statusWith(server, newKey), 200)
  t.notOk(holdsAKey(await server.stop()))
})

t.test('keys that would not protect stop the start, and are not repeated', async (t) => {
  const cwd = tempFolder(t, {
    ...files,
    'short.json': { inference: [oldKey, '0123456789'] },
    'misspelt.json': { inference: { key: oldKey, expires: '2020-01-01' } },
  })
  for (const [settings, message] of [
    [{ inference_keys: '0123456789' }, /inference_keys must be .*16 or more/],
    [{ key_file: join(cwd, 'short.json') }, /Entry 2 of "inference" must be a key of 16/],
    [{ key_file: join(cwd, 'misspelt.json') }, /may have only "key" and "expiration time"/],
    [{ key_file: 'nowhere' }, /Cannot read the key_file nowhere/],
  ]) {
    const error = await startError(settings)
    t.match(error, message)
    t.notMatch(error, '0123456789')
  }
  const unused = ['--set', `management_keys=${adminKey}`, '--dt']
  const result = await runCli(['serve', 'a.onnx', ...anyPorts, ...unused], { cwd })
  t.match(result, { code: 1, stderr: /no effect, because --disable-token-auth turns/ })
  t.notOk(holdsAKey(result))
})

t.test('every route is closed to all keys but its own, unless it is listed here', async (t) => {
  const open = [
    ...[
      '/ping',
      '/v2/health/live',
      '/v2/health/ready',
      '/health',
      'OPTIONS /',
      '/api-description',
      '/openapi.json',
      '/console',
    ],
    ...['main.js', 'main.css', 'icon.svg', 'licenses.txt'].map((name) => `/console/${name}`),
    '/metrics',
  ]
  const otherKeys = [
    [/^\/token$/, 'API'],
    [/^\/v2\/repository/, 'management'],
    [/^\/inference\//, 'inference'],
  ]
  const args = ['--models', 'a.onnx', '--enable-model-api', '--set', 'log_level=debug']
  const server = await serve(t, args, { files })
  const keys = JSON.parse(readFileSync(join(server.cwd, 'key_file.json'), 'utf8'))
  // fastify itself reports each route that it is given.
  const routes = server.logs.filter(({ route }) => route !== undefined)
  t.ok(routes.length > 20)
  const unrouted = ['inference_address', 'management_address'].flatMap((on) =>
    ['/nowhere', '/ping/x'].map((route) => ({ on, route, methods: ['GET', 'OPTIONS'] })),
  )
  const admitted = []
  for (const { on, route, methods } of [...routes, ...unrouted]) {
    const api = on.replace('_address', '')
    const ownKey = otherKeys.find(([paths]) => paths.test(route))?.[1] ?? api
    const wrongKeys = Object.keys(keys).filter((name) => name !== ownKey)
    const url = server[api] + route.replace(/(?<=\/):\w+(\(.*\))?|\*/g, 'a').replace('::', ':')
    for (const method of [methods].flat()) {
      for (const init of [{}, ...wrongKeys.map((name) => bearer(keys[name].key))]) {
        const { status, body } = await call(url, { method, ...init })
        const isRejected =
          (status === 400 && (method === 'HEAD' || body.type === 'InvalidKeyException')) ||
          (status === 401 &&
            (method === 'HEAD' ||
              /Token Authorization failed/.test(body.error.message ?? body.error)))
        if (!isRejected) admitted.push(route === '/' ? `${method} /` : route)
      }
    }
  }
  t.strictSame([...new Set(admitted)], open)
})

t.test('no config file hides the key variables, and a stray key is not repeated', async (t) => {
  const cwd = tempFolder(t, {
    'config.properties': `inference_keys=${oldKey},\n  ${newKey}`,
    'open.properties': 'disable_token_authorization=true',
  })
  const stray = await runCli(['config'], { cwd })
  t.match(stray.stdout, /config.properties:2: this line sets nothing/)
  t.notOk(holdsAKey(stray))
  const env = { TS_MANAGEMENT_KEYS: adminKey }
  t.match(await runCli(['config', '--ts-config', 'open.properties'], { cwd, env }), {
    code: 1,
    stderr: /TS_MANAGEMENT_KEYS: management_keys would have no effect/,
  })
})
