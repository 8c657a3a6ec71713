import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { redactUrl } from '../../../dist/src/base/formats/messages.js'
import { tarGzOf, zipOf } from '../../support/archives.js'
import { archiveFiles, doubler, doublerData, failureOf, setUp } from '../../support/sources.js'
import { cutShort, respondWith, thenServe, webHost } from '../../support/web-host.js'

const mar = zipOf(archiveFiles())

t.test("the operator's download stays out of the store, and reports progress", async (t) => {
  const host = await webHost(t, { '/m.mar': mar, '/get': tarGzOf(archiveFiles()) })
  const { open, stored, progress, scratchFolders } = setUp(t, {}, { allowedUrls: [] })
  const model = await open(`${host.url}/m.mar`)
  t.equal(model.name, 'doubler')
  t.strictSame(stored(), [])
  const size = mar.length
  t.strictSame(progress.at(-1), {
    name: 'm.mar',
    receivedBytes: size,
    totalBytes: size,
    done: true,
  })
  await model.release()
  t.strictSame(scratchFolders(), [])
  t.equal((await open(`${host.url}/get?id=7`)).name, 'doubler', 'with no extension to go by')
})

t.test("the API's download is kept in the store until its release", async (t) => {
  const host = await webHost(t, { '/m.mar': mar })
  const { register, stored, root } = setUp(t)
  const url = `${host.url}/m.mar?signature=1`
  const first = await register(url)
  t.strictSame(readFileSync(join(root, 'store/m.mar')), mar)
  const taken = { code: 'INTERNAL', message: 'Model file already exists m.mar' }
  t.match(await failureOf(register(url)), taken)
  t.equal(host.requests.length, 1, 'a taken name is rejected before the download')
  await first.release()
  t.strictSame(stored(), [])

  const outcomes = await Promise.allSettled([register(url), register(url)])
  const winners = outcomes.flatMap(({ value }) => value ?? [])
  t.equal(winners.length, 1, 'of two at once, one wins')
  await first.release()
  await winners[0].release({ keepDownload: true })
  t.strictSame(stored(), ['m.mar'])
})

t.test('a failure leaves nothing in the store or in scratch', async (t) => {
  const host = await webHost(t, {
    '/bad-manifest.mar': zipOf({ 'MAR-INF/MANIFEST.json': {} }),
    '/page.mar': '<!doctype html>',
    '/short.mar': cutShort(mar),
    '/loop.mar': respondWith(302, { location: '/loop.mar' }),
    '/local.mar': respondWith(302, { location: 'file:///m.mar' }),
    '/huge.mar': (_, response) => response.writeHead(200, { 'content-length': 2 ** 40 }).write('x'),
  })
  const { register, stored, scratchFolders } = setUp(t)
  for (const [name, code, detail] of [
    ['bad-manifest.mar', 'INVALID_MODEL', /"model"/],
    ['page.mar', 'INVALID_MODEL', /web page/],
    ['absent.mar', 'DOWNLOAD_FAILED', /responded with 404 Not Found/],
    ['short.mar', 'DOWNLOAD_FAILED', /closed before the whole file/],
    ['loop.mar', 'DOWNLOAD_FAILED', /redirected more than 10 times/],
    ['local.mar', 'DOWNLOAD_FAILED', /no http\(s\) URL/],
    ['huge.mar', 'DOWNLOAD_FAILED', /the limit/],
  ]) {
    t.match(await failureOf(register(`${host.url}/${name}`)), { code, detail }, name)
  }
  await host.close()
  t.match(await failureOf(register(`${host.url}/m.mar`)), {
    message: `Failed to download archive from: ${host.url}/m.mar`,
    detail: /ECONNREFUSED/,
  })
  t.strictSame([stored(), scratchFolders()], [[], []])
})

t.test('a name in a URL cannot lead out of the store', async (t) => {
  const host = await webHost(t, {}, mar)
  const { register, stored } = setUp(t)
  await register(`${host.url}/..%2Fout.mar`)
  t.strictSame(stored(), ['_out.mar'])
  await register(`${host.url}/${'é'.repeat(300)}.mar`)
  t.ok(stored().includes(`${'é'.repeat(118)}.mar`), 'a long one is cut to fit')
})

t.test('fetches the data files beside an ONNX file', async (t) => {
  const host = await webHost(t, {
    '/models/net.onnx': doubler('data/w #1.bin'),
    '/models/data/w #1.bin': doublerData,
    '/models/lost.onnx': doubler('lost.bin'),
    '/models/escapes.onnx': doubler('../w.bin'),
  })
  const { register, stored } = setUp(t)
  const { name, directory } = await register(`${host.url}/models/net.onnx?signature=1`)
  t.equal(name, 'net')
  t.strictSame(readFileSync(join(directory, 'data/w #1.bin')), Buffer.from(doublerData))
  t.equal(host.requests.at(-1).url.search, '?signature=1')
  t.strictSame(stored(), [])
  t.match((await failureOf(register(`${host.url}/models/lost.onnx`))).detail, /lost\.bin.*404/)
  t.match((await failureOf(register(`${host.url}/models/escapes.onnx`))).message, /outside/)
})

t.test('checks allowed_urls at every hop', async (t) => {
  const other = await webHost(t, { '/m.mar': mar })
  const host = await webHost(t, {
    '/away.mar': respondWith(307, { location: `${other.url}/m.mar` }),
    '/near.mar': respondWith(301, { location: 'm.mar' }),
    '/m.mar': mar,
  })
  const { register } = setUp(t, {}, { allowedUrls: [new RegExp(`^${host.url}[/@].*$`, 'i')] })
  await t.resolves(register(`${host.url}/near.mar`))
  const disguised = `${host.url}@${new URL(other.url).host}/m.mar`
  for (const url of [`${other.url}/m.mar`, `${host.url}/away.mar`, disguised]) {
    t.match(await failureOf(register(url)), {
      code: 'MODEL_NOT_FOUND',
      message: `Given URL ${redactUrl(url)} does not match any allowed URL(s)`,
      detail: `${other.url}/m.mar`,
    })
  }
  t.strictSame(other.requests, [])
})

t.test('retries transient errors, and keeps secrets to their own host', async (t) => {
  const cdn = await webHost(t, { '/m.mar': thenServe([respondWith(503), cutShort(mar)], mar) })
  const host = await webHost(t, {
    '/m.mar': respondWith(302, { location: `${cdn.url}/m.mar?secret` }),
  })
  const { open, logs, progress } = setUp(t)
  const withSecrets = (name) => `${host.url.replace('//', '//me:secret%21@')}/${name}?key=secret`
  t.equal((await open(withSecrets('m.mar'))).name, 'doubler')
  t.equal(host.requests[0].headers.authorization, `Basic ${btoa('me:secret!')}`)
  t.equal(cdn.requests.filter(({ headers }) => !headers.authorization).length, 3)
  t.equal(logs.length, 2)
  const failure = await failureOf(open(withSecrets('absent.mar')))
  t.notMatch(JSON.stringify([logs, progress, failure]), 'secret')
})

t.test('redacts URLs, well-formed or not', async (t) => {
  t.equal(redactUrl('https://a:p@ss@host/m@1.mar?k=v#f'), 'https://host/m@1.mar')
  t.equal(redactUrl('https://a:p/s@host/m.mar'), 'https://host/m.mar')
  t.equal(redactUrl('https://a:p/s?s@host/m.mar'), 'https://...')
  t.equal(redactUrl('"https:/a:p@host/m.mar?k=v"'), '"https:/host/m.mar')
  t.equal(redactUrl('a:p@host/m.mar?k=v'), 'host/m.mar')
  t.equal(redactUrl('hf://org/name@refs/pr/1'), 'hf://org/name@refs/pr/1')
  t.equal(redactUrl('models/what?.mar'), 'models/what?.mar')
})

t.test('goes through the proxy, except for NO_PROXY', async (t) => {
  const host = await webHost(t, { '/m.mar': zipOf(archiveFiles({ modelName: 'direct' })) })
  const proxy = await webHost(t, { '/m.mar': zipOf(archiveFiles({ modelName: 'proxied' })) })
  const nameWith = async (env) => (await setUp(t, {}, { env }).open(`${host.url}/m.mar`)).name
  t.equal(await nameWith({ HTTP_PROXY: proxy.url }), 'proxied')
  t.equal(proxy.requests[0].url.origin, host.url)
  t.equal(await nameWith({ http_proxy: new URL(proxy.url).host }), 'proxied')
  t.equal(await nameWith({ HTTP_PROXY: proxy.url, NO_PROXY: '127.0.0.1' }), 'direct')
  t.match((await failureOf(nameWith({ HTTP_PROXY: 'http://' }))).detail, /HTTP_PROXY is not a URL/)
})

t.test('stops in mid-download when its signal fires', async (t) => {
  const host = await webHost(t, { '/m.mar': (_, response) => response.write('PK') })
  const stop = new AbortController()
  const { register, stored, scratchFolders } = setUp(t, {}, { onProgress: () => stop.abort() })
  const failure = await failureOf(register(`${host.url}/m.mar`, { signal: stop.signal }))
  t.equal(failure.code, 'CANCELLED')
  t.strictSame([stored(), scratchFolders()], [[], []])
})

t.test('stops while a proxy leaves its tunnel unanswered', async (t) => {
  const proxy = await webHost(t)
  const stop = new AbortController()
  const { open } = setUp(t, {}, { env: { HTTPS_PROXY: proxy.url } })
  const target = new URL(proxy.url).host
  const failure = failureOf(open(`https://${target}/m.mar`, { signal: stop.signal }))
  const [request, socket] = await once(proxy.server, 'connect')
  t.equal(request.url, target)
  stop.abort()
  t.equal((await failure).code, 'CANCELLED')
  socket.destroy()
})
