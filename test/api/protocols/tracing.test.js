import { once } from 'node:events'
import { createServer } from 'node:http'
import { createServer as createHttp2Server } from 'node:http2'
import { buffer } from 'node:stream/consumers'
import { gunzipSync } from 'node:zlib'
import t from 'tap'
import { traceSettings } from '../../../dist/src/base/config/trace-settings.js'
import { systemClock } from '../../../dist/src/base/core/clock.js'
import { openTracing } from '../../../dist/src/base/telemetry/tracing.js'
import { serve } from '../../support/cli.js'
import { modelFolder } from '../../support/files.js'
import { affine } from '../../support/graphs.js'
import { grpcClient, requestFor } from '../../support/grpc-client.js'
import { asJob, jobResult, workflowFolder } from '../../support/workflows.js'
import { typed, withCalls } from './support.js'

const files = {
  'affine.onnx': affine(),
  ...modelFolder('own', {
    handler:
      'export default { handle: (all) => all.map(({ headers }) => headers.traceparent ?? "none") }',
  }),
  ...workflowFolder(
    'flow',
    'models:\n  first: { model: affine }\ndag:\n  first: [last]',
    'export function last() { throw refusal(422, "No.") }',
  ),
}
const args = ['affine.onnx', 'own', '--set', 'load_workflows=flow']
const ones = { inputs: [[1, 1, 1, 1]] }
const clientSpan = 'c'.repeat(16)
const inTrace = (digit, flags = '01') => ({
  traceparent: `00-${digit.repeat(32)}-${clientSpan}-${flags}`,
})

async function collector(t, status = 200) {
  const posts = []
  const server = createServer(async (request, response) => {
    posts.push({ url: request.url, headers: request.headers, body: await buffer(request) })
    response.writeHead(status).end()
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  t.teardown(() => server.close())
  return { posts, url: `http://127.0.0.1:${server.address().port}` }
}

/** Each span as `NAME`, or `NAME(CHILDREN)`. */
function outline(spans, parent) {
  const children = spans.filter(({ parentSpanId }) => parentSpanId === parent)
  const texts = children.map(({ name, spanId }) =>
    `${name}(${outline(spans, spanId)})`.replace('()', ''),
  )
  return texts.sort().join(', ')
}

t.test("spans for the queue, the batch and each node, under the client's", async (t) => {
  const { posts, url } = await collector(t)
  const env = {
    OTEL_EXPORTER_OTLP_ENDPOINT: url,
    OTEL_EXPORTER_OTLP_PROTOCOL: 'http/json',
    OTEL_SERVICE_NAME: 'mine',
  }
  const server = withCalls(await serve(t, args, { files, env }))
  await server.predict('affine', ones, { headers: inTrace('1') })
  await server.run('flow', ones, { headers: inTrace('2') })
  await server.post('/invocations?model_name=affine', '1,1,1,1\n2,2,2,2', {
    headers: { ...typed('text/csv').headers, ...inTrace('3') },
  })
  await grpcClient(t, server).Predictions(requestFor('affine', JSON.stringify(ones)), {
    metadata: inTrace('4'),
  })
  await jobResult(
    server,
    (await server.predict('affine', ones, { headers: { ...asJob.headers, ...inTrace('5') } })).body
      .id,
  )
  await server.predict('affine', ones, { headers: inTrace('6', '00') })
  const passedOn = (await server.predict('own', '', { headers: { traceparent: 'damaged' } })).text
  await server.stop()

  const batches = posts.flatMap(({ body }) => JSON.parse(body).resourceSpans)
  const spans = batches.flatMap(({ scopeSpans }) => scopeSpans[0].spans)
  const trace = (digit) => spans.filter(({ traceId }) => traceId === digit.repeat(32))
  const model = (name) => `model ${name}(batch, queue)`
  for (const digit of '145') t.equal(outline(trace(digit), clientSpan), model('affine'))
  t.equal(
    outline(trace('2'), clientSpan),
    `workflow flow(node first(${model('affine')}), node last(${model('flow__last')}))`,
  )
  t.equal(outline(trace('3'), clientSpan), `list affine(${model('affine')}, ${model('affine')})`)
  t.strictSame(trace('6'), [], 'the client did not sample it')
  const { traceId, spanId } = spans.find(({ name }) => name === 'model own')
  t.equal(passedOn, `00-${traceId}-${spanId}-01`, 'a handler can go on with the trace')

  t.strictSame(
    trace('2')
      .filter(({ status }) => status.code === 2)
      .map(({ name }) => name)
      .sort(),
    ['model flow__last', 'node last', 'workflow flow'],
  )
  const [queue, batch, whole] = ['queue', 'batch', 'model affine'].map((name) =>
    trace('1').find((it) => it.name === name),
  )
  const times = [
    whole.startTimeUnixNano,
    queue.startTimeUnixNano,
    queue.endTimeUnixNano,
    batch.startTimeUnixNano,
    batch.endTimeUnixNano,
    whole.endTimeUnixNano,
  ]
  t.strictSame(times, times.toSorted())
  t.strictSame(batch.attributes, [{ key: 'ortserve.batch.size', value: { intValue: 1 } }])
  t.strictSame(batches[0].resource.attributes.find(({ key }) => key === 'service.name').value, {
    stringValue: 'mine',
  })
})

t.test('a collector that rejects costs no response, and is named in the log', async (t) => {
  const { posts, url } = await collector(t, 404)
  const server = await serve(t, ['affine.onnx', '--set', `otlp_endpoint=${url}/`], {
    files,
    env: {
      OTEL_EXPORTER_OTLP_HEADERS: 'x-key=secret',
      OTEL_EXPORTER_OTLP_COMPRESSION: 'GZIP',
      OTEL_EXPORTER_OTLP_TRACES_HEADERS: 'no(name=1',
      OTEL_BSP_SCHEDULE_DELAY: '1',
      OTEL_TRACES_SAMPLER: 'xray',
      OTEL_EXPORTER_OTLP_PROTOCOL: 'thrift',
    },
  })
  await server.logged(/OTEL_TRACES_SAMPLER is ignored/)
  await server.logged(/OTEL_EXPORTER_OTLP_PROTOCOL is ignored/)
  t.equal((await server.predict('affine', ones)).status, 200)
  await server.logged(/Traces are being dropped/)
  t.match(posts[0], {
    url: '/v1/traces',
    headers: { 'content-type': 'application/x-protobuf', 'x-key': 'secret' },
  })
  t.match(String(gunzipSync(posts[0].body)), 'model affine')
  t.equal((await server.stop()).code, 0)
})

const on = { OTEL_EXPORTER_OTLP_ENDPOINT: 'http://localhost:4318' }

function settingsOf(env) {
  const warnings = []
  return { settings: traceSettings(undefined, env, (it) => warnings.push(it)), warnings }
}

t.test('sends by gRPC, and leaves the context alone with no propagator', async (t) => {
  const calls = []
  const server = createHttp2Server(async (request, response) => {
    calls.push([request.url, String(await buffer(request))])
    response.setHeader('content-type', 'application/grpc')
    response.addTrailers({ 'grpc-status': '0' })
    response.end(Buffer.alloc(5))
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  t.teardown(() => server.close())
  const { settings } = settingsOf({
    OTEL_EXPORTER_OTLP_ENDPOINT: `http://127.0.0.1:${server.address().port}`,
    OTEL_EXPORTER_OTLP_PROTOCOL: 'grpc',
    OTEL_PROPAGATORS: 'none',
  })
  const tracing = await openTracing(settings, systemClock, { info() {}, warn: t.fail })
  const span = tracing.start('model mine', {}, {}, true)
  span.end()
  await tracing.close()
  t.strictSame(span.headers, {})
  t.match(calls, [['/opentelemetry.proto.collector.trace.v1.TraceService/Export', 'model mine']])
})

t.test('the settings', async (t) => {
  for (const env of [
    {},
    { ...on, OTEL_SDK_DISABLED: 'TRUE' },
    { ...on, OTEL_TRACES_EXPORTER: 'None' },
  ])
    t.strictSame(settingsOf(env), { settings: undefined, warnings: [] })
  const { settings, warnings } = settingsOf({
    ...on,
    OTEL_EXPORTER_OTLP_TRACES_ENDPOINT: 'http://localhost/own',
    OTEL_TRACES_SAMPLER: 'TraceIdRatio',
    OTEL_TRACES_SAMPLER_ARG: '0.25',
    OTEL_EXPORTER_OTLP_TRACES_PROTOCOL: '',
    OTEL_EXPORTER_OTLP_PROTOCOL: 'http/json',
    OTEL_EXPORTER_OTLP_TIMEOUT: '700',
    OTEL_EXPORTER_OTLP_HEADERS: 'a=Basic%20b==, c=d',
    OTEL_PROPAGATORS: 'tracecontext, baggage',
    OTEL_BSP_MAX_QUEUE_SIZE: '9',
    OTEL_ATTRIBUTE_COUNT_LIMIT: '2',
  })
  t.strictSame(warnings, [])
  t.hasStrict(settings, {
    url: 'http://localhost/own',
    protocol: 'http/json',
    timeoutMs: 700,
    sampledShare: 0.25,
    followsClient: false,
    propagates: true,
    batching: { maxQueueSize: 9 },
    spanLimits: { attributeCountLimit: 2 },
  })
  t.throws(() => traceSettings('localhost:4318', {}), /no http\(s\) URL/)
})

t.test('a wrong OTEL_ value is logged, and counts as unset', async (t) => {
  const base = { ...on, OTEL_TRACES_SAMPLER: 'parentbased_traceidratio' }
  for (const [name, value] of Object.entries({
    OTEL_SDK_DISABLED: '1',
    OTEL_TRACES_EXPORTER: 'zipkin',
    OTEL_PROPAGATORS: 'xray',
    OTEL_TRACES_SAMPLER: 'jaeger_remote',
    OTEL_TRACES_SAMPLER_ARG: '1.5',
    OTEL_EXPORTER_OTLP_TRACES_ENDPOINT: 'me:secret@collector',
    OTEL_EXPORTER_OTLP_TRACES_PROTOCOL: 'thrift',
    OTEL_EXPORTER_OTLP_COMPRESSION: 'zstd',
    OTEL_EXPORTER_OTLP_TIMEOUT: '10s',
    OTEL_EXPORTER_OTLP_HEADERS: 'Authorization: secret',
    OTEL_RESOURCE_ATTRIBUTES: 'team',
    OTEL_BSP_SCHEDULE_DELAY: '-1',
  })) {
    const { settings, warnings } = settingsOf({ ...base, [name]: value })
    t.strictSame({ ...settings, hiddenVariables: [] }, settingsOf(base).settings, name)
    t.match(warnings, [`${name} is ignored`])
    t.notMatch(warnings.join(), 'secret')
  }
  t.match(settingsOf({ OTEL_EXPORTER_OTLP_ENDPOINT: 'localhost:4318' }), {
    settings: undefined,
    warnings: [/OTEL_EXPORTER_OTLP_ENDPOINT is ignored/],
  })
})
