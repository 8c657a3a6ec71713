import t from 'tap'
import { under } from '../../support/archives.js'
import { anyPorts, runCli, serve } from '../../support/cli.js'
import { tempFolder } from '../../support/files.js'
import { affine, runSize } from '../../support/graphs.js'

const scaled = {
  'config.pbtxt': 'version_policy { all {} } instance_group { count: 1 } response_cache {}',
  '1/model.onnx': affine({ scale: 1 }),
  '2/model.onnx': affine({ scale: 2 }),
}

// The delay is so long that only a full batch can start.
const joined = {
  'config.pbtxt': `
    backend: "onnxruntime"
    max_batch_size: 2
    input [{ name: "x", data_type: TYPE_FP32, dims: [-1] }]
    output [{ name: "y", data_type: TYPE_FP32, dims: [-1] }]
    dynamic_batching { max_queue_delay_microseconds: 100000000 }
    instance_group [{ count: 1, kind: KIND_CPU }]`,
  '1/model.onnx': runSize(0),
  'model-config.yaml': 'joinRequests: always',
}

const onGpu = {
  'config.pbtxt': 'max_batch_size: 4 instance_group { count: 2 kind: KIND_GPU gpus: 5 }',
  '1/model.onnx': affine(),
  'model-config.yaml': 'executionProviders: [cpu]\nminWorkers: 1',
}

const files = under('repo', {
  ...under('scaled', scaled),
  ...under('joined', joined),
  ...under('moved', onGpu),
})
const row = [1, 2, 3, 4]

t.test('serves a Triton repository', async (t) => {
  const flags = ['--disable-token-auth', '--enable-model-api']
  const server = await serve(t, ['--model-store', 'repo', '--models', 'all', ...flags], { files })
  const response = async (model, x = [row]) =>
    (await server.predict(model, { inputs: { x } })).body.outputs.y[0]

  t.strictSame(await response('scaled'), [3, 5, 7, 9], 'the highest version is the default')
  t.strictSame(await response('scaled/1'), [2, 3, 4, 5])
  await server.logged(/no effect here: response_cache/)

  const runSizes = (x) => Promise.all([response('joined', x), response('joined', x)])
  t.strictSame(await runSizes([[0]]), [[2], [2]], 'two requests share a run')
  t.strictSame(await runSizes([[0], [0]]), [[2], [2]], 'a run has at most max_batch_size rows')
  t.hasStrict(await server.describe('moved'), { minWorkers: 1, batchSize: 4, maxBatchDelay: 0 })

  const query = 'url=scaled&model_name=again&batch_size=3&max_batch_delay=1'
  t.equal((await server.manage('POST', `/models?${query}`)).status, 200)
  t.hasStrict(await server.describe('again'), { modelVersion: '2', minWorkers: 1, batchSize: 3 })
  await server.logged(/Only version 2 of again .* url=scaled\/1/)
  t.equal(server.logs.filter(({ msg }) => /^Only version/.test(msg)).length, 1)
})

t.test('doctor explains each version', async (t) => {
  const args = ['doctor', '--model-store', 'repo', '--models', 'scaled', ...anyPorts]
  const { stdout } = await runCli(args, { cwd: tempFolder(t, files) })
  t.match(stdout, /scaled 2 loads at start[\s\S]*scaled\/1: scaled 1 loads at start/)
  t.match(stdout, /joined 1 waits for a register call[\s\S]*Batches: up to 2 within 100000 ms/)
})
