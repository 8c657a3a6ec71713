import t from 'tap'
import { request } from 'undici'
import { serve } from '../support/cli.js'
import { openApi } from '../support/control.js'
import { affine } from '../support/graphs.js'

const files = { 'a.onnx': affine() }
const browser = { 'user-agent': 'Mozilla/5.0 (X11; Linux x86_64) Firefox/140.0' }
const set = (...settings) => settings.flatMap((setting) => ['--set', setting])

/** `fetch` would not send a Host of our choosing. */
async function send(url, headers, method = 'GET') {
  const response = await request(url, { method, headers })
  return { ...response, status: response.statusCode, text: await response.body.text() }
}

t.test('with tokens off, a web page cannot use the management API', async (t) => {
  const args = [...openApi, ...set('allowed_hosts=Admin.Example', 'cors_allowed_origin=*')]
  const server = await serve(t, args, { files })
  const { host, port } = new URL(server.management)
  const register = (headers) => send(`${server.management}/models?url=a.onnx`, headers, 'POST')
  for (const headers of [
    { origin: 'https://evil.example' },
    { origin: 'null' },
    { origin: 'http://127.0.0.1:1' },
    { host: `evil.example:${port}` },
    { host: `evil.example:${port}`, origin: `http://evil.example:${port}` },
    { host: `localhost.evil.example:${port}` },
  ]) {
    t.match(
      await register(headers),
      { status: 403, text: /tokens are off/ },
      JSON.stringify(headers),
    )
  }
  t.same((await server.manage('GET', '/models')).body.models, [])
  for (const headers of [
    {},
    { ...browser, origin: `http://${host}` },
    { host: `localhost:${port}` },
    { host: `[::1]:${port}` },
    { host: 'admin.example', origin: 'https://admin.example' },
    { origin: 'https://admin.example' },
  ]) {
    t.equal(
      (await send(`${server.management}/models`, headers)).status,
      200,
      JSON.stringify(headers),
    )
  }
})

t.test('beyond loopback, programs may call by any name, and browsers may not', async (t) => {
  const ports = ['inference', 'metrics'].flatMap((api) => set(`${api}_address=http://127.0.0.1:0`))
  const server = await serve(t, [...openApi, ...set('management_address=http://0.0.0.0:0')], {
    ports,
  })
  const url = `${server.management.replace('0.0.0.0', '127.0.0.1')}/models`
  t.equal((await send(url, { host: 'torchserve.default.svc' })).status, 200)
  t.equal((await send(url, { host: 'torchserve.default.svc', ...browser })).status, 403)
})

t.test('CORS headers go on every answer, and a preflight needs no token', async (t) => {
  const [one, two] = ['https://one.example', 'https://two.example']
  const settings = set(`cors_allowed_origin=${one}, ${two}`, 'cors_allowed_methods=GET, POST')
  const server = await serve(t, ['--models', 'a.onnx', ...settings], { files })
  const url = `${server.inference}/predictions/a`
  const asks = {
    'access-control-request-method': 'POST',
    'access-control-request-headers': 'authorization',
  }
  t.match(await send(url, { origin: two, ...asks }, 'OPTIONS'), {
    status: 200,
    headers: {
      'access-control-allow-origin': two,
      'access-control-allow-methods': 'GET, POST',
      'access-control-allow-headers': 'authorization',
      vary: 'origin',
    },
  })
  t.match(await send(url, { origin: 'https://evil.example' }, 'POST'), {
    status: 400,
    headers: { 'access-control-allow-origin': one, 'access-control-expose-headers': /retry-after/ },
  })
})

t.test(
  'an origin that the operator names may manage; without CORS there are no such headers',
  async (t) => {
    const origin = 'https://console.example'
    const named = await serve(t, [...openApi, ...set(`cors_allowed_origin=${origin}`)])
    t.equal((await send(`${named.management}/models`, { origin })).status, 200)
    const plain = await serve(t, openApi)
    const { headers } = await send(`${plain.inference}/ping`, { origin })
    t.equal(headers['access-control-allow-origin'], undefined)
  },
)
