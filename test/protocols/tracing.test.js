import { once } from 'node:events'
import { createServer } from 'node:http'
import { buffer } from 'node:stream/consumers'
import t from 'tap'
import { traceSettings } from '../../dist/src/config/trace-settings.js'
import { serve } from '../support/cli.js'
import { modelFolder } from '../support/files.js'
import { affine } from '../support/graphs.js'
import { grpcClient, requestFor } from '../support/grpc-client.js'
import { asJob, jobResult, workflowFolder } from '../support/workflows.js'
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
const callerSpan = 'c'.repeat(16)
const inTrace = (digit, flags = '01') => ({
  traceparent: `00-${digit.repeat(32)}-${callerSpan}-${flags}`,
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

t.test("spans for the queue, the batch and each node, under the caller's", async (t) => {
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
  for (const digit of '145') t.equal(outline(trace(digit), callerSpan), model('affine'))
  t.equal(
    outline(trace('2'), callerSpan),
    `workflow flow(node first(${model('affine')}), node last(${model('flow__last')}))`,
  )
  t.equal(outline(trace('3'), callerSpan), `list affine(${model('affine')}, ${model('affine')})`)
  t.same(trace('6'), [], 'the caller did not sample it')
  const { traceId, spanId } = spans.find(({ name }) => name === 'model own')
  t.equal(passedOn, `00-${traceId}-${spanId}-01`, 'a handler can go on with the trace')

  t.same(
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
  t.same(times, times.toSorted())
  t.same(batch.attributes, [{ key: 'ortserve.batch.size', value: { intValue: 1 } }])
  t.same(batches[0].resource.attributes.find(({ key }) => key === 'service.name').value, {
    stringValue: 'mine',
  })
})

t.test('a collector that refuses costs no answer, and is named in the log', async (t) => {
  const { posts, url } = await collector(t, 404)
  const server = await serve(t, ['affine.onnx', '--set', `otlp_endpoint=${url}/`], {
    files,
    env: { OTEL_EXPORTER_OTLP_HEADERS: 'x-key=secret' },
  })
  t.equal((await server.predict('affine', ones)).status, 200)
  await server.logged(/Traces are being dropped/)
  t.match(posts[0], {
    url: '/v1/traces',
    headers: { 'content-type': 'application/x-protobuf', 'x-key': 'secret' },
  })
  t.equal((await server.stop()).code, 0)
})

t.test('the settings', async (t) => {
  const on = { OTEL_EXPORTER_OTLP_ENDPOINT: 'http://localhost:4318' }
  for (const env of [
    {},
    { ...on, OTEL_SDK_DISABLED: 'TRUE' },
    { ...on, OTEL_TRACES_EXPORTER: 'none' },
  ])
    t.equal(traceSettings(undefined, env), undefined)
  const env = {
    ...on,
    OTEL_EXPORTER_OTLP_TRACES_ENDPOINT: 'http://localhost/own',
    OTEL_TRACES_SAMPLER: 'traceidratio',
    OTEL_TRACES_SAMPLER_ARG: '0.25',
  }
  t.same(traceSettings(undefined, env), {
    url: 'http://localhost/own',
    isJson: false,
    sampledShare: 0.25,
    followsCaller: false,
  })
  t.throws(() => traceSettings('localhost:4318', {}), /no http\(s\) URL/)
  t.throws(
    () => traceSettings(undefined, { ...on, OTEL_EXPORTER_OTLP_PROTOCOL: 'grpc' }),
    /OTEL_EXPORTER_OTLP_PROTOCOL.*http\/protobuf/,
  )
})
