import t from 'tap'
import { zipOf } from '../../support/archives.js'
import { runCli, serve, set } from '../../support/cli.js'
import { tempFolder } from '../../support/files.js'
import { archiveFiles, doubler, failureOf, setUp } from '../../support/sources.js'
import { cutShort, hubHost, respondWith, thenServe, webHost } from '../../support/web-host.js'

const mar = zipOf(archiveFiles())
const withPassword = (url) => url.replace('//', '//me:secret@')
const signed = (host, name) => `${withPassword(host.url)}/${name}?signature=secret`
const repos = { 'org/m': { files: { 'model.onnx': doubler() } } }

t.test('no secret in a URL reaches the log or a response', async (t) => {
  const other = await webHost(t, {}, mar)
  const spec = (name) => `models:\n  m: { url: "${signed(host, name)}" }\ndag: { m: [] }`
  const host = await webHost(t, {
    '/m.mar': mar,
    '/bare.onnx': doubler(),
    '/lost.onnx': doubler('lost.bin'),
    '/page.mar': '<html>',
    '/short.mar': thenServe([cutShort(mar), respondWith(410)]),
    '/away.mar': respondWith(302, { location: signed(other, 'm.mar') }),
  })
  host.routes['/good.war'] = zipOf({ 'workflow.yaml': spec('bare.onnx') })
  host.routes['/bad.war'] = zipOf({ 'workflow.yaml': spec('absent.mar') })
  const settings = set('log_level=debug', `allowed_urls=${host.url}/.*`)
  const stores = ['--model-store', 'store', '--workflow-store', 'store']
  const server = await serve(t, ['--dt', '--enable-model-api', ...stores, ...settings], {
    files: { 'store/.keep': '' },
  })
  const responses = []
  async function ask(method, path) {
    const { status, text } = await server.manage(method, path)
    responses.push(text)
    return status
  }
  const register = (kind, url) => ask('POST', `/${kind}?url=${encodeURIComponent(url)}`)

  t.equal(await register('models', signed(host, 'm.mar')), 200)
  t.equal(await register('models', signed(host, 'bare.onnx')), 200)
  t.equal(await register('workflows', signed(host, 'good.war')), 200)
  t.ok((await register('workflows', signed(host, 'bad.war'))) >= 400)
  const failing = ['m.mar', 'lost.onnx', 'page.mar', 'short.mar', 'away.mar', 'absent.mar', '../m']
  const url = signed(host, 'm2.mar')
  const mistyped = [`"${url}"`, ` ${url}`, url.replace('//', '/'), url.replace('http://', '')]
  for (const source of [...failing.map((name) => signed(host, name)), ...mistyped]) {
    t.ok((await register('models', source)) >= 400, source)
  }
  for (const path of ['models', 'models/bare', 'models/good__m', 'workflows', 'workflows/good']) {
    t.equal(await ask('GET', `/${path}`), 200)
  }
  responses.push(await server.scrape())
  const { stdout, stderr } = await server.stop()
  t.strictSame(
    [...responses, ...stdout.split('\n'), stderr].filter((it) => it.includes('secret')),
    [],
  )
  t.strictSame(other.requests, [], 'the redirect was not followed')

  const start = await runCli(['serve', signed(host, 'absent.mar')], { cwd: tempFolder(t) })
  t.match(start, { code: 1, stderr: /absent\.mar.*404/ })
  t.notMatch(start.stdout + start.stderr, 'secret')
})

t.test("the hub's CDN needs no place in allowed_urls, and never gets the token", async (t) => {
  const hub = await hubHost(t, repos)
  const env = { HF_ENDPOINT: hub.url, HF_TOKEN: 'hf_secret' }
  const { register, logs } = setUp(t, {}, { env, allowedUrls: [/^hf:\/\/org\/.*$/] })
  hub.cdn.routes['/model.onnx'] = respondWith(503)
  const failure = await failureOf(register('hf://org/m', { hasHandler: true }))
  t.match(failure.detail, /503/)
  t.notMatch(JSON.stringify([failure, logs]), 'secret')

  delete hub.cdn.routes['/model.onnx']
  t.equal((await register('hf://org/m', { hasHandler: true })).name, 'm')
  t.ok(hub.requests.every(({ headers }) => headers.authorization === 'Bearer hf_secret'))
  t.notMatch(JSON.stringify(hub.cdn.requests.map(({ headers }) => headers)), 'hf_secret')
  t.match((await failureOf(register('hf://other/m'))).message, /does not match any allowed URL/)
})

t.test("a proxy's password goes to the proxy alone", async (t) => {
  const host = await webHost(t, { '/m.mar': mar })
  const proxy = await webHost(t, {}, respondWith(407))
  proxy.server.on('connect', (_, socket) => socket.end('HTTP/1.1 407 No\r\n\r\n'))
  const through = withPassword(proxy.url)
  const said = []
  for (const value of [
    through,
    `${through}:x`,
    through.replace('http', 'ftp'),
    through.replace('@', '%@'),
  ]) {
    const { open, logs } = setUp(t, {}, { env: { HTTP_PROXY: value, HTTPS_PROXY: value } })
    for (const origin of [host.url, host.url.replace('http', 'https')]) {
      said.push(await failureOf(open(`${origin}/m.mar`)), logs)
    }
  }
  t.equal(proxy.requests[0].headers['proxy-authorization'], `Basic ${btoa('me:secret')}`)
  t.match(said[0].detail, /407/)
  t.notMatch(JSON.stringify(said), new RegExp(`secret|${btoa('me:secret')}`))

  await setUp(t, {}, { env: { HTTP_PROXY: through, NO_PROXY: '127.0.0.1' } }).open(
    `${host.url}/m.mar`,
  )
  t.notOk(host.requests[0].headers['proxy-authorization'])
})

t.test('a token that cannot be sent is not quoted', async (t) => {
  const hub = await hubHost(t, repos)
  const env = { HF_ENDPOINT: hub.url, HF_TOKEN: 'hf_secret\nsecret' }
  const failure = await failureOf(setUp(t, {}, { env }).open('hf://org/m'))
  t.match(failure.message, /HF_TOKEN/)
  t.notMatch(JSON.stringify(failure), 'secret')
})
