import t from 'tap'
import { dedent, modelFolder, writeFiles } from '../../support/files.js'
import { affine } from '../../support/graphs.js'
import { asJob, jobResult } from '../../support/workflows.js'
import { rawCall, servePython } from './support.js'

const functions = dedent(`
  import json
  def first(data, context):
      if data is None: return None
      if data[0]['body'] == 'refuse':
          context.set_response_status(422)
          return ['no face']
      return [{'x': [[1.0, 2, 3, 4]]}]
  def odd(data, context):
      return [{'nan': float('nan'), 'long': 2**63 - 1, 'text': 'NaN 12345678901234567', 'items': [1, 2]}]
  def show(data, context):
      return data and [json.dumps({name: [type(it).__name__, it.decode()] for name, it in data[0].items()})]
  def words(data, context):
      return data and [context.get_request_header(0, 'X-Word') + ' ' + context.model_name]`)

const server = await servePython(t)
writeFiles(server.cwd, {
  'affine.onnx': affine(),
  ...modelFolder('types', {
    handler: `export default { handle: ([{ body }]) => [Object.values(body).map((it) => typeof it + ' ' + it)] }`,
  }),
})

async function register(name, spec) {
  writeFiles(server.cwd, {
    [`${name}/workflow.yaml`]: dedent(spec),
    [`${name}/handler.py`]: functions,
  })
  const { status, text } = await server.manage('POST', `/workflows?url=${name}`)
  if (status !== 200) throw new Error(text)
}

t.test('Python and ONNX nodes mix, and Python gets bytes', async (t) => {
  await register(
    'mixed',
    `
    models:
      affine: {url: affine.onnx}
    dag:
      first: [affine, show]
      affine: [show]`,
  )
  const expected = {
    first: [
      'bytearray',
      '{\n  "x": [\n    [\n      1.0,\n      2,\n      3,\n      4\n    ]\n  ]\n}',
    ],
    affine: ['bytearray', '{"outputs":{"y":[[3,5,7,9]]}}'],
  }
  t.strictSame((await server.run('mixed', '')).body, expected)
  t.strictSame(
    (await jobResult(server, (await server.run('mixed', '', asJob)).body.id)).body,
    expected,
  )
  t.match((await server.run('mixed', 'refuse')).body, { code: 422, message: 'no face' })
  const cutShort = await rawCall(`${server.inference}/wfpredict/mixed`, {
    headers: { 'content-type': 'multipart/form-data; boundary=b' },
    body: '--b\r\n\r\nno end',
  })
  t.match(JSON.parse(cutShort.text), { code: 400, message: /multipart body/ })
  t.hasStrict(await server.describe('mixed__first'), { batchSize: 1, isolation: 'process' })
})

t.test(
  "Python's values reach JavaScript and conditions whole, and several ends are joined",
  async (t) => {
    await register(
      'ends',
      `
    models:
      types: {url: types, when: odd.items}
    dag:
      odd: [types, show, words]`,
    )
    const response = await rawCall(`${server.inference}/wfpredict/ends`, {
      headers: { 'X-Word': 'hi' },
    })
    const { types, show, words } = JSON.parse(response.text)
    t.strictSame(types, [
      'number NaN',
      'bigint 9223372036854775807',
      'string NaN 12345678901234567',
      'object 1,2',
    ])
    t.match(show, { body: ['bytearray', /"nan": NaN/] })
    t.equal(words, 'hi ends__words')
  },
)
