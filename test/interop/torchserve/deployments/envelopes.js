// The four values of `service_envelope`.
import { multipart } from '../http-call.js'

/** A deployment in which `single` takes one request at a time, and `pairs` waits for two. */
function withEnvelope(envelope, handler, calls, settings) {
  return {
    models: {
      single: { handler, version: '3.0' },
      pairs: { handler, config: { batchSize: 2, maxBatchDelay: 600_000 } },
    },
    settings: {
      service_envelope: envelope,
      load_models: 'single.mar,pairs.mar',
      default_workers_per_model: 1,
      ...settings,
    },
    calls(server) {
      const send = (name, options, path = '/predictions/single') =>
        server.inference(name, `POST ${path}`, options)
      const sendPair = (...bodies) =>
        Promise.all(
          bodies.map((json, index) =>
            send(`request ${index + 1} of a batch`, { json }, '/predictions/pairs'),
          ),
        )
      return calls({ ...server, send, sendPair })
    },
  }
}

export const bodyEnvelope = withEnvelope('body', 'unwrapped:shown', async ({ send, sendPair }) => {
  await send('JSON', { json: { a: 1 } })
  await send('bytes', { body: 'raw' })
  await send('no body', {})
  await send(
    'a data field',
    multipart({ name: 'body', content: 'b' }, { name: 'data', content: 'd' }),
  )
  await send('neither field', multipart({ name: 'other', content: 'o' }))
  await sendPair([1], [2])
})

export const jsonEnvelope = withEnvelope('json', 'unwrapped:shown', async ({ send, sendPair }) => {
  await send('instances', { json: { instances: [[1, 2], 'two', 3.5] } })
  await send('base64 instances', { json: { instances: [{ b64: 'aGk=' }, { b64: '/w==' }] } })
  await send('a base64 field', { json: { instances: [{ image: { b64: 'aGk=' }, n: 1 }] } })
  await send('no instances', { json: { rows: [1] } })
  await send('an empty list', { json: { instances: [] } })
  await send('JSON with no type', { body: '{"instances": [1]}' })
  await send('on the KServe route', { json: { instances: [1] } }, '/v1/models/single:predict')
  await send('explained', { json: { instances: [1] } }, '/explanations/single')
  await sendPair({ instances: [1, 2] }, { instances: [3] })
})

export const kserveEnvelope = withEnvelope(
  'kserve',
  'unwrapped:shown',
  async ({ send, sendPair, management }) => {
    const json = { instances: [{ data: [1, 2] }, { b64: 'aGk=' }] }
    await send('predict', { json }, '/v1/models/single:predict')
    await send('explain', { json }, '/v1/models/single:explain')
    await send('on /predictions', { json })
    await send('on /explanations', { json }, '/explanations/single')
    await send('JSON with no type', { body: JSON.stringify(json) })
    await send('no instances', { json: { rows: [1] } })
    await send('not JSON', { body: 'words' })
    await management('readiness', 'GET /v1/models/single')
    await management('readiness of an unknown model', 'GET /v1/models/absent')
    await sendPair({ instances: [1, 2] }, { instances: [3] })
  },
)

const tensor = (name, datatype, shape, data) => ({ name, datatype, shape, data })

export const kserveV2Envelope = withEnvelope(
  'kservev2',
  'unwrapped:tensors',
  async ({ send, sendPair, inference, grpcOpen }) => {
    const infer = (name, json) => send(name, { json }, '/v2/models/single/infer')
    const square = tensor('x', 'INT32', [2, 2], [1, 2, 3, 4])
    await infer('with an id', { id: 'mine', inputs: [square] })
    await infer('with no id', { inputs: [square] })
    await infer('what the handler gets', { inputs: [{ ...square, name: 'show' }] })
    await infer('each datatype', {
      inputs: [
        tensor('floats', 'FP32', [2], [0.5, 2]),
        tensor('flags', 'BOOL', [2], [true, false]),
        tensor('words', 'BYTES', [2], ['first', 'second']),
      ],
    })
    await infer('nested data', {
      inputs: [
        tensor(
          'show',
          'INT64',
          [4],
          [
            [1, 2],
            [3, 4],
          ],
        ),
      ],
    })
    await infer('a wrong shape', { inputs: [{ ...square, shape: [3] }] })
    await infer('no inputs', { id: 'mine' })
    await send('explain', { json: { inputs: [square] } }, '/v2/models/single/explain')
    await send('JSON with no type', { body: JSON.stringify({ inputs: [square] }) })
    await send('a version', { json: { inputs: [square] } }, '/v2/models/single/versions/3.0/infer')
    await sendPair({ id: 'a', inputs: [square] }, { id: 'b', inputs: [square] })

    for (const path of ['/v2', '/v2/health/live', '/v2/health/ready', '/v2/models/single/ready']) {
      await inference(path, `GET ${path}`)
    }

    for (const method of ['ServerLive', 'ServerReady', 'ServerMetadata']) {
      await grpcOpen(method, method)
    }
    for (const method of ['ModelReady', 'ModelMetadata']) {
      await grpcOpen(method, method, { name: 'single' })
      await grpcOpen(`${method} of an unknown model`, method, { name: 'absent' })
    }
    const contents = { int64_contents: [1, 2] }
    const request = { id: 'mine', inputs: [{ name: 'x', datatype: 'INT64', shape: [2], contents }] }
    await grpcOpen('ModelInfer', 'ModelInfer', { ...request, model_name: 'single' })
    await grpcOpen('ModelInfer of an unknown model', 'ModelInfer', {
      ...request,
      model_name: 'absent',
    })
  },
  { ts_open_inference_protocol: true },
)
