import { readdirSync } from 'node:fs'
import { hostname, totalmem } from 'node:os'
import t from 'tap'
import { call, serve } from '../support/cli.js'
import { metricValue, openApi, until } from '../support/control.js'
import { affine } from '../support/graphs.js'

const server = await serve(t, [...openApi, '--models', 'a.onnx'], { files: { 'a.onnx': affine() } })
const oneRow = { inputs: [[1, 2, 3, 4]] }

t.test('series exist from the load, before any request', async (t) => {
  const { text, headers } = await call(`${server.metrics}/metrics`)
  t.equal(headers.get('content-type'), 'text/plain; version=0.0.4; charset=utf-8')
  const zeros = {
    Requests4XX: { Level: 'Host' },
    ts_inference_requests_total: { model_name: 'a', model_version: 'default' },
    ts_inference_latency_microseconds: { model_name: 'a', model_version: '1.0' },
    ts_queue_latency_microseconds: { model_name: 'a' },
    QueueTime: {},
    WorkerThreadTime: {},
    HandlerTime: { ModelName: 'a', Level: 'Model' },
    PredictionTime: { ModelName: 'a' },
    ortserve_request_duration_seconds_bucket: { model_name: 'a', le: '+Inf' },
    ortserve_queue_duration_seconds_count: { model_name: 'a' },
    ortserve_batch_size_sum: { model_name: 'a' },
    ortserve_queue_depth: { model_name: 'a' },
    ortserve_requests_pending: { model_name: 'a' },
  }
  for (const [name, labels] of Object.entries(zeros))
    t.equal(metricValue(text, name, labels), 0, name)
  t.equal(metricValue(text, 'ortserve_workers', { state: 'idle' }), 1)
  t.ok(metricValue(text, 'WorkerLoadTime', { WorkerName: 'W-9000-a_1.0' }) > 0)
  t.match(
    text,
    '# HELP Requests2XX Torchserve prometheus counter metric with unit: Count\n# TYPE Requests2XX counter',
  )
})

t.test('requests are counted by version, outcome and status', async (t) => {
  for (const [model, body] of [
    ['a', oneRow],
    ['a', oneRow],
    ['a/1.0', oneRow],
    ['a', {}],
    ['nope', oneRow],
  ])
    await server.predict(model, body)
  t.equal((await server.manage('GET', '/console', { redirect: 'manual' })).status, 302)
  const scrape = await server.scrape()
  const counts = [
    ['ts_inference_requests_total', { model_version: 'default' }, 3],
    ['ts_inference_requests_total', { model_version: '1.0' }, 1],
    ['ortserve_requests_total', { outcome: 'ok' }, 3],
    ['ortserve_requests_total', { outcome: 'invalid' }, 1],
    ['ortserve_request_duration_seconds_bucket', { le: '+Inf' }, 4],
    ['ortserve_batch_size_bucket', { le: '1' }, 4],
    ['Requests4XX', {}, 2],
    ['Requests5XX', {}, 0],
  ]
  for (const [name, labels, count] of counts)
    t.equal(metricValue(scrape, name, labels), count, `${name} ${Object.values(labels)}`)
  t.ok(metricValue(scrape, 'ts_inference_latency_microseconds', { model_version: '1.0' }) > 0)
  t.notMatch(scrape, /nope/, 'a client cannot make series')
})

t.test("the host's metrics need no set-up", async (t) => {
  const scrape = await until(
    async () => /^MemoryUsed\{/m.test(await server.scrape()) && server.scrape(),
  )
  const value = (name) => metricValue(scrape, name, { Level: 'Host', Hostname: hostname() })
  for (const name of ['CPUUtilization', 'MemoryUtilization', 'DiskUtilization'])
    t.ok(value(name) >= 0 && value(name) <= 100, `${name} is ${value(name)}`)
  t.equal(value('MemoryUsed') + value('MemoryAvailable'), totalmem() / 2 ** 20)
  t.ok(value('DiskUsage') > 0 && value('DiskAvailable') > 0)
  t.notOk(readdirSync(server.cwd).includes('logs'), 'and no log file is written')
})

t.test('name[] keeps exact matches', async (t) => {
  const { text } = await call(
    `${server.metrics}/metrics?name[]=QueueTime&name[]=Requests&name[]=constructor&name[]=Requests5XX`,
  )
  t.strictSame(text.match(/(?<=# TYPE )\w+/g), ['Requests5XX', 'QueueTime'])
})

t.test('a name stays text in its labels, and its series go with it', async (t) => {
  await server.manage('POST', `/models?url=a.onnx&model_name=${encodeURIComponent('x"} 1')}`)
  t.match(await server.scrape(), 'ortserve_requests_pending{model_name="x\\"} 1"} 0')
  for (const name of ['a', 'x"} 1'])
    await server.manage('DELETE', `/models/${encodeURIComponent(name)}`)
  t.notMatch(await server.scrape(), /model_name|ModelName|WorkerName/)
})
