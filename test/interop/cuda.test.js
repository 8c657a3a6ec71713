// ONNX Runtime's real CUDA provider, on stubs. No test here can check an answer's values.

import sharp from 'sharp'
import t from 'tap'
import { encodeModel, floats } from '../../dist/src/artifacts/onnx/encode.js'
import { call } from '../support/cli.js'
import { metricValue, openApi, until } from '../support/control.js'
import { modelFolder } from '../support/files.js'
import { affine, convolution, heavy, xToY } from '../support/graphs.js'
import { runOnStubs, serveOnStubs } from './support/cuda.js'

const onCuda = (name, onnx, yaml = '', handler) =>
  modelFolder(name, { onnx, handler, yaml: `executionProviders: [cuda]\n${yaml}` })
const register = (server, name) => server.manage('POST', `/models?url=${name}&initial_workers=1`)
const pidOf = async (server, name) => (await server.describe(name)).workers[0]?.pid
const row = [1, 2, 3, 4]
const affineInput = { inputs: { x: [row] } }
const imageInput = { inputs: { x: [[[row, row, row, row]]] } }

t.test('models load on cuda, and run on the device', async (t) => {
  const files = { ...onCuda('affine', affine()), ...onCuda('conv', convolution()) }
  const server = await serveOnStubs(t, [...openApi, '--models', 'affine', 'conv'], { files })
  const copies = () => server.calls('cudaMemcpy').map(({ args }) => args.join(' '))
  for (const name of ['affine', 'conv'])
    t.match((await server.describe(name)).workers, [{ executionProvider: 'cuda', deviceId: 0 }])

  server.clearCalls()
  t.equal((await server.predict('affine', affineInput)).status, 200)
  t.strictSame(copies(), ['up 16', 'down 16'])
  t.match(server.calls(), [{ pid: Number, name: /^_*cu/ }])
  t.equal(server.calls('cudnnBackendExecute').length, 0)

  server.clearCalls()
  t.equal((await server.predict('conv', imageInput)).status, 200)
  t.strictSame(copies(), ['up 512', 'down 128'], 'as 8 rows')
  t.equal(server.calls('cudnnBackendExecute').length, 1)
})

t.test('a lost device is a lost host, and its requests run again in a new one', async (t) => {
  const files = {
    ...onCuda('a', affine()),
    ...onCuda('b', affine()),
    ...onCuda('p', affine(), 'isolation: process'),
  }
  const server = await serveOnStubs(t, [...openApi, '--models', 'a', 'b', 'p'], { files })
  const before = await pidOf(server, 'a')
  server.injectFault()
  for (const name of ['a', 'b', 'a']) t.equal((await server.predict(name, affineInput)).status, 200)
  t.not(await pidOf(server, 'a'), before)
  t.match(
    (await server.describe('a')).lastWorkerLoss.cause,
    /GPU is lost \(cudaErrorIllegalAddress, 700\)/,
  )
  t.equal(
    metricValue(await server.scrape(), 'ortserve_workers_lost_total', {
      model_name: 'a',
      cause: 'crash',
    }),
    1,
  )

  server.injectFault()
  t.match((await server.predict('p', affineInput)).body, { code: 500, detail: /GPU is lost/ })
  t.equal((await server.predict('p', affineInput)).status, 200)
})

t.test("a device that is lost in the server's own process fails the probes", async (t) => {
  const files = onCuda('a', affine(), 'isolation: thread')
  const server = await serveOnStubs(t, [...openApi, '--models', 'a'], { files })
  server.injectFault()
  t.match((await server.predict('a', affineInput)).body, { code: 500, detail: /restart/ })
  await until(async () => (await call(`${server.inference}/ping`)).status === 500)
  t.equal((await call(`${server.inference}/v2/health/live`)).status, 503)
  await server.manage('DELETE', '/models/a')
  t.match(await register(server, 'a'), { status: 500, text: /only a restart of the server/ })
})

t.test('a provider counts once it has run the model', async (t) => {
  const files = {
    ...onCuda('only', convolution()),
    ...modelFolder('either', { onnx: convolution(), yaml: 'executionProviders: [cuda, cpu]' }),
  }
  const server = await serveOnStubs(t, openApi, { files, without: ['libcudnn.so.9'] })
  t.match(await register(server, 'only'), {
    status: 500,
    text: /libcudnn.so.9 is missing. Install cuDNN 9/,
  })
  await register(server, 'either')
  t.match(await server.logged(/Using the cpu provider instead/), { level: 'warn', msg: /cuDNN/ })
  t.strictSame((await server.predict('either', imageInput)).body.outputs.y[0][0][0], [96, 141])
})

t.test('a failed load names the missing library or driver', async (t) => {
  for (const [machine, cause] of [
    [
      { without: ['libcublasLt.so.13'] },
      'libcublasLt.so.13 is missing. Install CUDA 13, or add its folder to LD_LIBRARY_PATH.',
    ],
    [
      { oldDriver: true },
      'The NVIDIA driver is missing or too old: CUDA 13 needs driver 580 or later.',
    ],
  ]) {
    const server = await serveOnStubs(t, openApi, { files: onCuda('a', affine()), ...machine })
    t.equal((await register(server, 'a')).body.detail, `The cuda provider cannot run it: ${cause}`)
    t.match((await runOnStubs(t, ['doctor'], machine)).stdout, cause)
  }
})

t.test('no request costs a convolution a new plan', async (t) => {
  const files = {
    ...onCuda('a', convolution()),
    ...onCuda('b', convolution(), 'joinRequests: always'),
  }
  const server = await serveOnStubs(t, [...openApi, '--models', 'a', 'b'], { files, runMs: 5 })
  await server.manage('PUT', '/models/a?min_worker=2&synchronous=true')
  server.clearCalls()
  for (const name of ['a', 'b']) {
    const client = async (_, id) => {
      for (const rows of [1, 2, 1, 11, 1 + id]) {
        const { status, text } = await server.predict(name, {
          inputs: Array(rows).fill(imageInput.inputs.x[0]),
        })
        t.strictSame([status, text.split('[[[').length - 1], [200, rows])
      }
    }
    await Promise.all(Array.from({ length: 4 }, client))
  }
  t.ok(server.calls('cudnnBackendExecute').length > 10)
  t.equal(server.calls('cudnnPlan').length, 0)
})

t.test('provider options have safe defaults, and keys', async (t) => {
  const both = xToY(
    [
      ['Conv', ['x', 'w'], ['image']],
      ['MatMul', ['image', 'square'], ['y']],
    ],
    {
      input: ['N', 1, 4, 4],
      output: ['N', 1, 2, 2],
      weights: { w: floats([1, 1, 3, 3], Array(9).fill(1)), square: floats([2, 2], row) },
    },
  )
  const files = {
    ...onCuda('plain', both),
    ...onCuda('tuned', both, 'allowTf32: true\ncudnnConvAlgoSearch: exhaustive'),
    ...onCuda('capped', affine({ shape: ['N', 'M'] }), 'maxGpuMemory: 4'),
  }
  const server = await serveOnStubs(t, openApi, { files })
  const uses = (name, value) => server.calls(name).some(({ args }) => args[0] === value)
  await register(server, 'plain')
  t.strictSame(
    [
      uses('cublasSetMathMode', '3'),
      uses('cudnnHeuristicMode', '3'),
      uses('cudnnHeuristicMode', '1'),
    ],
    [false, true, false],
  )
  await register(server, 'tuned')
  t.strictSame([uses('cublasSetMathMode', '3'), uses('cudnnHeuristicMode', '1')], [true, true])
  await register(server, 'capped')
  const pid = await pidOf(server, 'capped')
  t.equal((await server.predict('capped', { inputs: [Array(2 ** 21).fill(1)] })).status, 503)
  t.equal((await server.predict('capped', affineInput)).status, 200)
  t.equal(await pidOf(server, 'capped'), pid)
})

t.test('a model whose work the provider leaves to the CPU says so, and gets cores', async (t) => {
  const quantized = encodeModel({
    inputs: [['x', 'float32', ['N', 4]]],
    outputs: [['y', 'int32', ['N', 'N']]],
    nodes: [
      ['DynamicQuantizeLinear', ['x'], ['q', 'scale', 'zero']],
      ['Transpose', ['q'], ['t']],
      ['MatMulInteger', ['q', 't'], ['y']],
    ],
  })
  const server = await serveOnStubs(t, [...openApi, '--models', 'q'], {
    files: onCuda('q', quantized),
  })
  t.match(await server.logged(/run on the CPU/), {
    level: 'warn',
    msg: /cuda provider.*MatMulInteger/,
  })
})

t.test('batches are prepared while others run, on one copy of the weights', async (t) => {
  const classifier = xToY(
    [
      ['GlobalAveragePool', ['x'], ['pooled']],
      ['Flatten', ['pooled'], ['y']],
    ],
    { input: ['N', 3, 224, 224], output: ['N', 3] },
  )
  const yaml = 'joinRequests: never\n'
  const files = {
    ...onCuda('images', classifier, yaml, 'image_classifier'),
    ...onCuda('one', heavy(), `${yaml}minWorkers: 1`),
    ...onCuda('three', heavy(), 'minWorkers: 3'),
  }
  const server = await serveOnStubs(
    t,
    [...openApi, '--models', 'images', 'one', 'three', '--set', 'cpu_budget=4'],
    { files, runMs: 10 },
  )
  const weightCopies = server
    .calls('cudaMemcpy')
    .filter(({ args }) => args.join() === `up,${2 ** 22}`)
  t.equal(weightCopies.length, 2, 'one for each heavy model')
  t.equal((await server.describe('images')).workers.length, 4)
  const create = { width: 64, height: 64, channels: 3, background: 'red' }
  t.ok((await server.predict('images', await sharp({ create }).jpeg().toBuffer())).status !== 500)

  t.equal((await server.describe('one')).workers.length, 1)
  const queuedMs = async () => {
    const { headers } = await server.predict('one', { inputs: [Array(1024).fill(1)] })
    return /queue;dur=([\d.]+), run;dur=([\d.]+)/
      .exec(headers.get('server-timing'))
      .slice(1)
      .map(Number)
  }
  // With one batch at a time, the second of two would wait for most of the first's run.
  await until(async () =>
    (await Promise.all([queuedMs(), queuedMs()])).every(([queue, run]) => queue < run / 10),
  )
})

t.test('doctor names a missing cuDNN, which a product does not need', async (t) => {
  const { stdout } = await runOnStubs(t, ['doctor'], { without: ['libcudnn.so.9'] })
  t.match(stdout, /^warn +cuda +It runs a matrix product, but no convolution: .*libcudnn\.so\.9/m)
})

t.test('doctor runs a convolution, and sees that the stubs compute nothing', async (t) => {
  const { stdout, calls } = await runOnStubs(t, ['doctor'])
  t.match(stdout, /^warn +cuda +It gave a wrong result for a small matrix product/m)
  t.ok(calls('cudnnBackendExecute').length > 0)
})
