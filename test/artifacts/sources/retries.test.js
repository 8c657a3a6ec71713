// The hub, the web and S3 follow the same rules.
import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import t from 'tap'
import { zipOf } from '../../support/archives.js'
import { archiveFiles, doubler, failureOf, setUp, useAws } from '../../support/sources.js'
import { hubHost, inRanges, respondWith, thenServe, webHost } from '../../support/web-host.js'

const onnx = Buffer.from(doubler())
const changed = Buffer.from(doubler().map((byte) => (byte === 0x78 ? 0x7a : byte)))
const v1 = { etag: '"1"' }

/** Each gives a source whose ONNX file `listener` sends, and the host that it sends it from. */
const kinds = {
  async hub(t, listener) {
    const hub = await hubHost(t, { 'org/m': { files: { 'model.onnx': onnx } } })
    hub.cdn.routes['/model.onnx'] = listener
    return { url: 'hf://org/m', host: hub.cdn, env: { HF_ENDPOINT: hub.url } }
  },
  async web(t, listener) {
    const host = await webHost(t, { '/m.onnx': listener })
    return { url: `${host.url}/m.onnx`, host }
  },
  async s3(t, listener) {
    const host = await webHost(t, {}, (request, response) =>
      (request.method === 'HEAD' ? inRanges(onnx) : listener)(request, response),
    )
    // Only our own retries are left.
    useAws(t, { AWS_ENDPOINT_URL: host.url, AWS_MAX_ATTEMPTS: '1' })
    return { url: 's3://models/m.onnx', host }
  },
}

async function prepare(t, kind, listener) {
  const { url, host, env } = await kinds[kind](t, listener)
  const { open, waits } = setUp(t, {}, { env })
  const fetch = async () => readFileSync((await open(url, { hasHandler: true })).modelFile)
  const ranges = () => host.requests.flatMap(({ headers }) => headers.range ?? [])
  return { fetch, ranges, waits, host }
}

for (const kind of Object.keys(kinds)) {
  t.test(`${kind}: waits as the server says, or else longer each time`, async (t) => {
    const date = 'Wed, 21 Oct 2015 07:28:00 GMT'
    const rejections = [
      respondWith(429, { 'retry-after': '6' }),
      respondWith(429, { ratelimit: '"resolvers";r=0;t=55', 'retry-after': '1' }),
      respondWith(503, { date, 'retry-after': date.replace(':00 ', ':30 ') }),
      respondWith(429, { ratelimit: '"api";r=9;t=55' }),
    ]
    const told = await prepare(t, kind, thenServe(rejections, onnx))
    t.strictSame(await told.fetch(), onnx)
    t.strictSame(told.waits, [7000, 56_000, 31_000, 8000])

    const busy = await prepare(t, kind, respondWith(503))
    t.match((await failureOf(busy.fetch())).detail, '503')
    t.strictSame(busy.waits, [1000, 2000, 4000, 8000, 8000])

    const closed = await prepare(t, kind, respondWith(429, { 'retry-after': '86400' }))
    t.match((await failureOf(closed.fetch())).detail, /a wait of 86401 s/)
  })

  t.test(`${kind}: resumes for as long as bytes arrive`, async (t) => {
    const step = Math.ceil(onnx.length / 9)
    const { fetch, ranges } = await prepare(t, kind, inRanges(onnx, v1, step))
    t.strictSame(await fetch(), onnx)
    const starts = Array.from({ length: Math.ceil(onnx.length / step) - 1 }, (_, at) => at + 1)
    t.strictSame(
      ranges(),
      starts.map((at) => `bytes=${at * step}-`),
    )
  })

  t.test(`${kind}: starts anew if the rest is not to be had`, async (t) => {
    const misplaced = respondWith(206, { ...v1, 'content-range': `bytes 9-19/${onnx.length}` })
    for (const second of [[], [respondWith(416)], [misplaced]]) {
      const listener = thenServe([inRanges(onnx, v1, 40), ...second], onnx)
      t.strictSame(await (await prepare(t, kind, listener)).fetch(), onnx)
    }
  })

  t.test(`${kind}: never joins two versions`, async (t) => {
    for (const [old, current] of [
      [v1, { etag: '"2"' }],
      [
        { 'last-modified': new Date(0).toUTCString() },
        { 'last-modified': new Date().toUTCString() },
      ],
      [{ etag: 'W/"1"' }, { etag: 'W/"1"' }],
      [{}, {}],
    ]) {
      const listeners = [inRanges(changed, old, onnx.length - 9), inRanges(onnx, current)]
      t.strictSame(await (await prepare(t, kind, thenServe(listeners, onnx))).fetch(), onnx)
    }
  })
}

t.test("waits out the limit of the hub's API, and of S3's", async (t) => {
  const hub = await hubHost(t, { 'org/m': { files: { 'model.onnx': onnx } } })
  const path = '/api/models/org/m/revision/main'
  hub.routes[path] = (request, response) => {
    delete hub.routes[path]
    respondWith(429, { 'retry-after': '6' })(request, response)
  }
  const bucket = await webHost(t, {}, thenServe([respondWith(503), inRanges(onnx)], onnx))
  useAws(t, { AWS_ENDPOINT_URL: bucket.url, AWS_MAX_ATTEMPTS: '1' })
  const { open, waits } = setUp(t, {}, { env: { HF_ENDPOINT: hub.url } })
  for (const url of ['hf://org/m', 's3://models/m.onnx']) await open(url, { hasHandler: true })
  t.strictSame(waits, [7000, 1000])
})

t.test('an archive resumes with no ETag, and outlasts a restart of its server', async (t) => {
  const mar = zipOf(archiveFiles())
  const host = await webHost(t, { '/m.mar': inRanges(mar, {}, mar.length - 50) })
  const { port } = host.server.address()
  const steps = [host.close, () => once(host.server.listen(port, '127.0.0.1'), 'listening')]
  const after = (_, callback) => {
    steps.shift()().then(callback)
    return () => {}
  }
  const { open } = setUp(t, {}, { clock: { after } })
  t.equal((await open(`${host.url}/m.mar`)).name, 'doubler')
  t.strictSame([steps, host.requests[1].headers.range], [[], `bytes=${mar.length - 50}-`])
})

t.test('a cancel ends a wait', async (t) => {
  const host = await webHost(t, {}, respondWith(429, { 'retry-after': '300' }))
  const stop = new AbortController()
  const after = () => {
    stop.abort()
    return () => {}
  }
  const opened = setUp(t, {}, { clock: { after } }).open(`${host.url}/m`, { signal: stop.signal })
  t.equal((await failureOf(opened)).code, 'CANCELLED')
})
