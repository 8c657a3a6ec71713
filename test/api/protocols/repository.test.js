import t from 'tap'
import { anyPorts, serve } from '../../support/cli.js'
import { openApi } from '../../support/control.js'
import { writeFiles } from '../../support/files.js'
import { affine } from '../../support/graphs.js'
import { workflowFolder } from '../../support/workflows.js'
import { tensor, withCalls } from './support.js'

const files = { 'scale/1/model.onnx': affine(), 'other.onnx': affine() }
const ones = { inputs: [tensor('x', 'FP32', [1, 4], [1, 1, 1, 1])] }
const firstValue = async (server) => (await server.infer('scale', ones)).body.outputs?.[0].data[0]
const repository = (server, path, body, init) => server.post(`/v2/repository/${path}`, body, init)

t.test('load, reload under traffic, restart and unload', async (t) => {
  const server = withCalls(await serve(t, openApi, { files }))
  const states = async (it, body) =>
    (await repository(it, 'index', body)).body.map(
      ({ name, version = '', state }) => `${name} ${version} ${state}`,
    )
  t.strictSame(await states(server), ['other  UNAVAILABLE', 'scale  UNAVAILABLE'])
  t.equal((await repository(server, 'models/scale/load')).status, 200)
  t.strictSame(await states(server, { ready: true }), ['scale 1 READY'])

  await server.manage('PUT', '/models/scale/traffic', { body: '{"weights": {"1": 100}}' })
  const weights = async () => (await server.manage('GET', '/models/scale/traffic')).body.weights
  t.strictSame(await weights(), { 1: 100 })

  const seen = []
  const client = (async () => {
    while (seen.at(-1) !== 4) seen.push(await firstValue(server))
  })()
  writeFiles(server.cwd, { 'scale/2/model.onnx': 'damaged' })
  t.ok((await repository(server, 'models/scale/load')).status >= 400)
  writeFiles(server.cwd, { 'scale/2/model.onnx': affine({ scale: 3 }) })
  t.equal((await repository(server, 'models/scale/load')).status, 200)
  await client
  t.strictSame([...new Set(seen)], [3, 4], 'the old version answers until the new one does')
  t.strictSame(await states(server, { ready: true }), ['scale 2 READY'])
  t.strictSame(await weights(), {}, 'a weight goes with its version')

  await server.manage('POST', '/models?url=other.onnx&model_name=scale&initial_workers=1')
  t.strictSame(
    await states(server),
    ['scale 2 READY', 'scale 1.0 READY'],
    'no entry is listed twice',
  )

  const uploading = { parameters: { config: '{}' } }
  t.match((await repository(server, 'models/scale/load', uploading)).body, {
    code: 400,
    error: /cannot be uploaded/,
  })
  t.match((await repository(server, 'models/absent/load')).body, {
    code: 404,
    error: /no model named absent/,
  })

  await server.stop()
  const next = withCalls(await serve(t, openApi, { cwd: server.cwd }))
  t.equal(await firstValue(next), 4, 'it comes back, with workers')
  for (const _ of ['once', 'again'])
    t.equal((await repository(next, 'models/scale/unload')).status, 200)
  t.strictSame(await states(next, { ready: true }), [])
})

t.test('they are guarded as the management API is', async (t) => {
  const [inferenceKey, managementKey] = ['i', 'm'].map((letter) => letter.repeat(32))
  const keys = [
    '--set',
    `inference_keys=${inferenceKey}`,
    '--set',
    `management_keys=${managementKey}`,
  ]
  const as = (key) => ({ headers: { authorization: `Bearer ${key}` } })
  const keyed = withCalls(
    await serve(t, ['--model-store', '.', '--models', 'scale', ...keys], { files }),
  )
  t.match((await repository(keyed, 'index', '', as(inferenceKey))).body, {
    type: 'InvalidKeyException',
  })
  t.equal((await repository(keyed, 'index', '', as(managementKey))).status, 200)
  for (const verb of ['load', 'unload'])
    t.match((await repository(keyed, `models/scale/${verb}`, '', as(managementKey))).body, {
      error: /--enable-model-api/,
    })
  for (const path of [
    '/v2',
    '/v2/models/scale',
    '/v2/models/scale/ready',
    '/v2/models/stats',
    '/execution-parameters',
  ])
    t.strictSame(
      [(await keyed.get(path)).status, (await keyed.get(path, as(inferenceKey))).status],
      [400, 200],
      path,
    )
  t.match((await keyed.post('/invocations', '{}')).body, { type: 'InvalidKeyException' })
  t.match(await keyed.get('/v1/models'), {
    status: 401,
    body: { error: { code: 'invalid_api_key' } },
  })

  const ports = [...anyPorts, '--set', 'inference_address=http://0.0.0.0:0']
  const flow = workflowFolder('flow', 'dag: {only: []}', 'export const only = () => 1')
  const args = [...openApi, '--workflow-store', '.', '--set', 'load_workflows=flow']
  const open = withCalls(await serve(t, args, { files: { ...files, ...flow }, ports }))
  t.match((await repository(open, 'models/scale/load')).body, {
    code: 403,
    error: /management port/,
  })
  t.equal((await open.manage('POST', '/v2/repository/models/scale/load')).status, 200)
  t.match((await open.manage('POST', '/v2/repository/models/flow/unload')).body, {
    code: 409,
    error: /is a workflow.*DELETE/,
  })
})
