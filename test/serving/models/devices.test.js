import t from 'tap'
import { encodeModel } from '../../../dist/src/artifacts/onnx/encode.js'
import { explain } from '../../../dist/src/base/core/errors.js'
import { countVisible } from '../../../dist/src/base/system/gpus.js'
import { convolutionProbeModel, probeModel } from '../../../dist/src/runtime/wire/probe-model.js'
import { chooseDevice, planDevices } from '../../../dist/src/serving/models/devices.js'
import { serve, useGpus } from '../../support/cli.js'
import { openApi } from '../../support/control.js'
import { modelFolder } from '../../support/files.js'
import { affine, convolution } from '../../support/graphs.js'

useGpus()

const bare = { platform: 'linux', nvidiaCount: 0, hasCudaProvider: false, hasRenderDevice: false }
const fourNvidia = { ...bare, nvidiaCount: 4, hasCudaProvider: true, hasRenderDevice: true }

function plan(settings, gpus, numberOfGpu) {
  try {
    return planDevices(settings, gpus, numberOfGpu)
      .map(
        ({ name, deviceIds, hardwareOnly }) =>
          `${name}${hardwareOnly ? '!' : ''}${deviceIds.join('')}`,
      )
      .join(' ')
  } catch (error) {
    return explain(error)
  }
}

t.test('the providers to try, and their devices ("!" rejects a software adapter)', async (t) => {
  const cases = [
    [{}, bare, undefined, 'cpu'],
    [{}, fourNvidia, undefined, 'cuda0123 webgpu! cpu'],
    [{}, fourNvidia, 2, 'cuda01 webgpu! cpu'],
    [{}, fourNvidia, 0, 'cpu'],
    [{}, { ...bare, platform: 'win32' }, undefined, 'dml0 cpu'],
    [{}, { ...bare, platform: 'darwin' }, undefined, 'coreml cpu'],
    [{ deviceType: 'cpu' }, fourNvidia, undefined, 'cpu'],
    [{ deviceType: 'gpu' }, fourNvidia, 1, 'cuda0 webgpu!'],
    [{ deviceIds: [1, 3] }, fourNvidia, undefined, 'cuda13'],
    [{ executionProviders: ['tensorrt', 'webgpu', 'cpu'] }, fourNvidia, 1, 'tensorrt0 webgpu cpu'],
  ]
  for (const [settings, gpus, cap, expected] of cases) t.equal(plan(settings, gpus, cap), expected)
})

t.test('a GPU that was asked for is never swapped for the CPU', async (t) => {
  t.match(plan({ deviceType: 'gpu' }, bare), /asks for a GPU, but this linux machine shows none/)
  t.match(plan({ deviceIds: [0] }, bare), /asks for a GPU/)
  t.match(plan({ deviceType: 'gpu' }, fourNvidia, 0), /number_of_gpu is 0/)
  t.match(plan({ deviceIds: [4] }, fourNvidia), /names GPU 4, but the ids here end at 3/)
  t.match(
    plan({ deviceIds: [1], executionProviders: ['webgpu', 'cpu'] }, bare),
    /deviceIds needs the cuda/,
  )
})

t.test('workers are spread over the devices', async (t) => {
  const inUse = []
  for (let i = 0; i < 5; i++)
    inUse.push(chooseDevice({ name: 'cuda', deviceIds: [1, 3] }, inUse).deviceId)
  t.strictSame(inUse, [1, 3, 1, 3, 1])
  t.strictSame(
    [undefined, '', '-1', '2,0', '1,9,0', 'GPU-ab'].map((visible) => countVisible(4, visible)),
    [4, 0, 0, 2, 1, 1],
  )
})

t.test('a missing provider is an error, or a fallback that says so', async (t) => {
  const foreign = process.platform === 'win32' ? 'coreml' : 'dml'
  const files = {
    ...modelFolder('cuda', { onnx: affine(), yaml: 'executionProviders: [cuda]' }),
    ...modelFolder('foreign', { onnx: affine(), yaml: `executionProviders: [${foreign}]` }),
    ...modelFolder('either', { onnx: affine(), yaml: 'executionProviders: [cuda, cpu]' }),
  }
  const server = await serve(t, openApi, { files, env: { CUDA_VISIBLE_DEVICES: '' } })
  const register = async (url) =>
    (await server.manage('POST', `/models?url=${url}&initial_workers=2`)).body
  t.match(await register('cuda'), {
    code: 500,
    detail: /The cuda provider cannot run it: .*ortserve install-cuda/,
  })
  t.match(await register('foreign'), { code: 500, detail: /has no such provider/ })
  await register('either')
  t.match(await server.describe('either'), {
    deviceType: 'cpu',
    workers: [{ executionProvider: 'cpu' }, { executionProvider: 'cpu' }],
  })
  t.match(await server.logged(/Using the cpu provider instead/), { level: 'warn', model: 'either' })
})

t.test('the probe models are the graphs that their comments describe', async (t) => {
  const square = ['N', 'N']
  const graph = {
    inputs: [['x', 'float32', square]],
    outputs: [['y', 'float32', square]],
    nodes: [['MatMul', ['x', 'x'], ['y']]],
  }
  t.strictSame([...probeModel], [...encodeModel(graph)])
  t.strictSame([...convolutionProbeModel], [...convolution()])
})
