import t from 'tap'
import { call } from '../../support/cli.js'
import { servePython } from './support.js'

const python = `
  def handle(data, context):
      def answer(item):
          if isinstance(item, bytes): return item.decode()
          return item['data'] if isinstance(item, dict) and 'datatype' in item else item
      return data and [answer(item) for item in data]`

/** Sends the requests in one batch, of which the last is wrong. */
async function batchThrough(t, envelope, path, bodies) {
  const server = await servePython(t, { service_envelope: envelope })
  await server.add('m', python, `&batch_size=${bodies.length + 1}&max_batch_delay=100000`)
  const post = (body) => call(server.inference + path, { method: 'POST', body })
  const responses = await Promise.all([...bodies, { other: 1 }].map(post))
  return responses.map(({ text }) => JSON.parse(text))
}

t.jobs = 2

t.test('body', async (t) => {
  t.strictSame(await batchThrough(t, 'body', '/predictions/m', [[1], [2]]), [
    [1],
    [2],
    { other: 1 },
  ])
})

t.test('json', async (t) => {
  const bodies = [{ instances: [1, { b64: 'aGk=' }] }, '{"instances": [3]}']
  const [first, second, wrong] = await batchThrough(t, 'json', '/predictions/m', bodies)
  t.strictSame([first, second], [{ predictions: [1, 'hi'] }, { predictions: [3] }])
  t.match(wrong, { code: 400, message: /"instances"/ })
})

t.test('kserve', async (t) => {
  const bodies = [{ instances: [1, 2] }, { instances: [3] }]
  const [first, second, wrong] = await batchThrough(t, 'kserve', '/v1/models/m:explain', bodies)
  t.strictSame([first, second, wrong.code], [{ explanations: [1, 2] }, { explanations: [3] }, 400])
})

t.test('kservev2', async (t) => {
  const input = (name, datatype, shape, data) => ({ name, datatype, shape, data })
  const bodies = [
    {
      id: 'a',
      inputs: [input('x', 'FP32', [2, -1], [1, 2.5, 3, 4]), input('s', 'BYTES', [1], ['hi'])],
    },
    { inputs: [input('x', 'INT64', [3], [1, 2])] },
    ...[{ name: 'b' }, { name: 'c' }, { name: 'b', parameters: { classification: 1 } }].map(
      (output) => ({
        inputs: [input('a', 'INT64', [1], [1]), input('b', 'INT64', [1], [2])],
        outputs: [output],
      }),
    ),
  ]
  const [first, second, chosen, unknown, classified, wrong] = await batchThrough(
    t,
    'kservev2',
    '/v2/models/m/infer',
    bodies,
  )
  t.strictSame(first, {
    id: 'a',
    model_name: 'm',
    model_version: '1.0',
    outputs: [input('x', 'FP64', [4], [1, 2.5, 3, 4]), input('s', 'BYTES', [1], ['hi'])],
  })
  t.strictSame(chosen.outputs, [input('b', 'INT64', [1], [2])])
  t.match(unknown, { code: 400, message: "There is no output 'c'. The outputs are a, b." })
  t.match(classified, { code: 400, message: /cannot apply "classification"/ })
  t.match([second, wrong], [{ code: 400, message: /2 values do not fill/ }, { code: 400 }])
})
