import { join } from 'node:path'
import { pathToFileURL } from 'node:url'
import t from 'tap'
import { request } from 'undici'
import { loadServerConfig } from '../../dist/src/base/config/server-config.js'
import { anyPorts, call, serve, set } from '../support/cli.js'
import { openApi } from '../support/control.js'
import { untilOver } from '../support/deploying.js'
import { tempFolder } from '../support/files.js'
import { affine } from '../support/graphs.js'
import { grpcClient } from '../support/grpc-client.js'
import { webHost } from '../support/web-host.js'
import { workflowFolder } from '../support/workflows.js'

const files = { 'a.onnx': affine() }
const browser = { 'user-agent': 'Mozilla/5.0 (X11; Linux x86_64) Firefox/140.0' }

/** `fetch` would not send a Host of our choosing. */
async function send(url, headers, method = 'GET', body = undefined) {
  const response = await request(url, { method, headers, body })
  return { ...response, status: response.statusCode, text: await response.body.text() }
}

t.test(
  'with tokens off, a web page cannot use the management API, whatever CORS allows',
  async (t) => {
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
    t.strictSame((await server.manage('GET', '/models')).body.models, [])
    const page = { origin: 'https://any.example' }
    t.equal((await send(`${server.inference}/v1/models`, page)).status, 200, '* opens inference')
    t.equal((await send(`${server.inference}/v2/repository/index`, page, 'POST')).status, 403)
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
  },
)

t.test('with tokens off, and management beyond loopback', async (t) => {
  const origin = 'https://app.example'
  const web = await webHost(t, { '/far.onnx': affine(), '/far.war': '' })
  const cwd = tempFolder(t, {
    'store/a.onnx': affine(),
    'store-not/far.onnx': affine(),
    'models/b/model/model.onnx': affine(),
    ...workflowFolder('store/w', `models: {m: {url: "${web.url}/far.onnx"}}\ndag: {m: []}`),
  })
  const settings = set(
    `cors_allowed_origin=${origin}`,
    'model_store=store',
    'sagemaker=true',
    'sagemaker_multi_model=true',
    'enable_grpc_api=true',
  )
  const args = ['--disable-token-auth', '--enable-model-api', '--models', 'a.onnx', ...settings]
  const server = await serve(t, args, {
    cwd,
    env: { SAGEMAKER_BASE_DIR: cwd },
    ports: [...anyPorts, ...set('management_address=http://0.0.0.0:0')],
  })
  const management = server.management.replace('0.0.0.0', '127.0.0.1')

  await t.test('programs may manage by any name, and browsers may not', async (t) => {
    const url = `${management}/models`
    t.equal((await send(url, { host: 'torchserve.default.svc' })).status, 200)
    t.equal((await send(url, { host: 'torchserve.default.svc', ...browser })).status, 403)
    t.equal((await send(url, { origin })).status, 200, 'unless the operator names their origin')
  })

  await t.test("other sites' pages can neither predict nor read", async (t) => {
    const { host, port } = new URL(server.inference)
    const other = `other.example:${port}`
    const statusOf = async (path, headers, body) =>
      (await send(server.inference + path, headers, body ? 'POST' : 'GET', body)).status
    const row = '{"inputs": [[1, 2, 3, 4]]}'
    for (const [headers, status] of [
      [{ origin: 'http://other.example', 'content-type': 'text/plain' }, 403],
      [{ origin: `http://${other}`, host: other }, 403],
      [{ origin: 'null' }, 403],
      [{ origin: `http://${host}` }, 200],
      [{ origin, host: 'api.example' }, 200],
      [{ host: 'ortserve.default.svc' }, 200],
      [{ host: 'proxy.example', ...browser }, 200],
    ]) {
      for (const path of ['/predictions/a', '/invocations', '/v1/models/a:predict'])
        t.equal(await statusOf(path, headers, row), status, `${path} ${JSON.stringify(headers)}`)
    }
    const image = { ...browser, 'sec-fetch-site': 'cross-site' }
    t.strictSame(
      await Promise.all([
        statusOf('/a/predict?data=1', image),
        statusOf('/v1/models', { ...browser, host: other }),
        statusOf('/v1/models', { ...image, referer: `${origin}/page` }),
        statusOf('/v1/models', { ...browser, host: 'app.example' }),
        statusOf('/ping', { ...browser, host: other }),
      ]),
      [403, 403, 200, 200, 200],
    )
    const clients = [{ ...browser, host: other }, { origin: 'null' }, { host: other }, image]
    const scrapes = await Promise.all(clients.map((it) => send(`${server.metrics}/metrics`, it)))
    t.strictSame(
      scrapes.map(({ status }) => status),
      [403, 403, 200, 200],
    )
  })

  await t.test('no route takes a URL outside the store', async (t) => {
    const manage = (method, path, body) => call(management + path, { method, body })
    const post = (path, body) => manage('POST', path, body)
    const far = join(cwd, 'store-not/far.onnx')
    const rejection = /does not match any allowed URL/
    for (const url of [`${web.url}/far.onnx`, pathToFileURL(far).href]) {
      t.match(await post(`/models?url=${url}`), { status: 404, text: rejection })
      t.match(await post(`/workflows?url=${url}`), { status: 404, text: rejection })
      t.match(await grpcClient(t, server).RegisterModel({ url }), { details: rejection })
      const { id } = (await post('/deployments', { name: 'd', source: url })).body
      t.match(JSON.stringify(await untilOver({ manage }, id)), rejection)
    }
    t.match(await post('/workflows?url=w'), { text: rejection })
    const store = join(cwd, 'store-not')
    t.match(await post('/deployments', { name: 'd', source: 'a.onnx', store }), {
      status: 400,
      text: rejection,
    })
    const load = (url) =>
      call(`${server.inference}/models`, { method: 'POST', body: { model_name: 'b', url } })
    for (const path of [far, `${cwd}/models/../store-not/far.onnx`])
      t.match(await load(path), { status: 404, text: rejection })
    t.strictSame(web.requests, [])

    t.equal((await load(join(cwd, 'models/b/model'))).status, 200, "SageMaker's own folder")
    const stored = pathToFileURL(join(cwd, 'store/a.onnx'))
    t.equal((await post(`/models?url=${stored}&model_name=c`)).status, 200)
  })
})

t.test('CORS headers go on every response, and a preflight needs no token', async (t) => {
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

t.test('the store alone is the default only where other machines can register', async (t) => {
  const open = { enable_model_api: 'true', disable_token_authorization: 'true' }
  const everywhere = { ...open, management_address: 'http://0.0.0.0:8081' }
  for (const [settings, isAllowed] of [
    [everywhere, false],
    [{ ...open, grpc_management_address: '0.0.0.0' }, false],
    [{ ...everywhere, model_store: 's3://bucket/store' }, true],
    [{ ...everywhere, model_store: 's3://bucket/stor' }, false],
    [{ ...everywhere, allowed_urls: 's3://.*' }, true],
    [{ ...everywhere, disable_token_authorization: 'false' }, true],
    [{ ...open, inference_address: 'http://0.0.0.0:8080' }, true],
  ]) {
    const flags = Object.entries(settings).map(([key, value]) => ({ key, value, origin: 'test' }))
    const { allowed_urls } = await loadServerConfig({ flags, env: {}, models: [] })
    const matches = allowed_urls.some((it) => it.test('s3://bucket/store/m.mar'))
    t.equal(matches, isAllowed, JSON.stringify(settings))
  }
})
