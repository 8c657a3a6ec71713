// `precision: int8`. The interop suite has it on real models.
import { readdirSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { encodeModel, floats } from '../../dist/src/artifacts/onnx/encode.js'
import { under } from '../support/archives.js'
import { bertFiles, randomValues } from '../support/checkpoints.js'
import { anyPorts, oneWorker, runCli, serve } from '../support/cli.js'
import { deploy } from '../support/deploying.js'
import { modelFolder, tempFolder } from '../support/files.js'
import { affine } from '../support/graphs.js'

let seed = 1
/** Its rows differ in size, as a trained layer's do. */
function weight(...dims) {
  const count = dims.reduce((a, b) => a * b)
  const each = count / dims[0]
  const scale = (at) => (1 + (Math.floor(at / each) % 4)) / 2 / Math.sqrt(each)
  return floats(
    dims,
    randomValues(count, seed++).map((it, at) => it * scale(at)),
  )
}

const branch = (name, operator) => ({
  graph: {
    inputs: [],
    outputs: [[name, 'float32']],
    nodes: [
      ['MatMul', ['h', 'second'], [`${name}_product`]],
      [operator, [`${name}_product`], [name]],
    ],
  },
})

const pads = [1, 1, 1, 1]
const graphs = {
  layers: {
    shape: [24],
    opset: 13,
    weights: {
      first: weight(32, 24),
      bias: weight(32),
      second: weight(32, 20),
      tied: weight(16, 20),
    },
    nodes: [
      ['Gemm', ['x', 'first', 'bias'], ['sum'], { transB: 1 }],
      ['com.microsoft.Gelu', ['sum'], ['h']],
      ['MatMul', ['h', 'second'], ['g']],
      ['Transpose', ['tied'], ['last'], { perm: [1, 0] }],
      ['MatMul', ['g', 'last'], ['y']],
    ],
  },
  branches: {
    shape: [24],
    opset: 18,
    weights: {
      first: weight(24, 32),
      second: weight(32, 20),
      yes: { type: 'bool', dims: [], data: Uint8Array.of(1) },
    },
    nodes: [
      ['MatMul', ['x', 'first'], ['h']],
      ['If', ['yes'], ['y'], { then_branch: branch('a', 'Neg'), else_branch: branch('b', 'Abs') }],
    ],
  },
  convolutions: {
    shape: [3, 40, 40],
    weights: {
      a: weight(8, 3, 3, 3),
      bias: weight(8),
      b: weight(8, 4, 3, 3),
      c: weight(6, 8, 1, 1),
      d: weight(6, 1, 3, 3),
    },
    nodes: [
      ['Conv', ['x', 'a', 'bias'], ['stem'], { pads }],
      ['Relu', ['stem'], ['positive']],
      ['MaxPool', ['positive'], ['pooled'], { kernel_shape: [2, 2], strides: [2, 2] }],
      ['Conv', ['pooled', 'b'], ['grouped'], { pads, group: 2 }],
      ['Add', ['grouped', 'pooled'], ['sum']],
      ['Relu', ['sum'], ['block']],
      ['Conv', ['block', 'c'], ['narrow']],
      ['Tanh', ['narrow'], ['bent']],
      ['Conv', ['bent', 'd'], ['y'], { group: 6, strides: [2, 2] }],
    ],
  },
}

const nested = (values, [size, ...rest]) =>
  rest.length === 0
    ? [...values]
    : Array.from({ length: size }, (_, at) =>
        nested(values.slice((at * values.length) / size, ((at + 1) * values.length) / size), rest),
      )
const rowOf = ({ shape }, at) =>
  nested(
    randomValues(
      shape.reduce((a, b) => a * b),
      100 + at,
    ),
    shape,
  )
const samplesOf = (graph) =>
  Array.from({ length: 8 }, (_, at) => JSON.stringify({ inputs: [rowOf(graph, at)] })).join('\n')
const encoded = ({ shape, ...graph }) =>
  encodeModel({
    ...graph,
    inputs: [['x', 'float32', ['N', ...shape]]],
    outputs: [['y', 'float32']],
  })
const folderOf = (name, graph, yaml) =>
  modelFolder(name, { onnx: encoded(graph), yaml, files: { 'samples.jsonl': samplesOf(graph) } })
const int8 = 'precision: int8\nprecisionSamples: samples.jsonl\n'
const env = { HF_HOME: 'hf' }
const relativeError = (found, wanted) =>
  Math.hypot(...found.map((it, at) => it - wanted[at])) / Math.hypot(...wanted)

t.test('each kind of layer stays near float32, and no row depends on its batch', async (t) => {
  const files = Object.entries(graphs).flatMap(([name, graph]) => [
    folderOf(name, graph),
    folderOf(`${name}8`, graph, int8),
  ])
  const names = Object.keys(graphs).flatMap((name) => [name, `${name}8`])
  const server = await serve(t, [...names, ...oneWorker], {
    files: Object.assign({}, ...files),
    env,
  })
  for (const [name, graph] of Object.entries(graphs)) {
    const run = async (model, ...rows) =>
      (await server.predict(model, { inputs: rows })).body.outputs.y[0].flat(2)
    const row = rowOf(graph, 50)
    const loud = JSON.parse(JSON.stringify(row), (_, it) =>
      typeof it === 'number' ? it * 900 : it,
    )
    const alone = await run(`${name}8`, row)
    const error = relativeError(alone, await run(name, row))
    t.ok(error > 0 && error < 0.05, `${name} is quantized, and near`, { error })
    t.strictSame(await run(`${name}8`, row, loud), alone, `${name}: beside a far larger row`)
    t.equal((await server.describe(`${name}8`)).batching.joined, true, `${name} is batched`)
  }
})

t.test('a text model needs no samples, is quantized once, and is held to its floor', async (t) => {
  const cwd = tempFolder(t, {
    ...under('m', bertFiles({ vocab_size: 5000 })),
    ...under('strict', {
      ...bertFiles({ vocab_size: 5000 }),
      'model-config.yaml': 'minAgreement: 1',
    }),
  })
  const args = ['m', '--precision', 'int8', ...oneWorker]
  const finding =
    /^In int8, on 24 samples, the lowest cosine with float32 is 0\.99\d\d\. The floor is 0\.98\.$/
  const vectors = []
  for (const isFirst of [true, false]) {
    const server = await serve(t, args, { cwd, env })
    t.match(server.logs.find(({ msg }) => /^In int8/.test(msg))?.msg, finding)
    t.equal(
      server.logs.some(({ msg }) => /^Quantized/.test(msg)),
      isFirst,
    )
    const vector = (await server.predict('m', 'good films')).body
    t.strictSame(
      (await server.predict('m', ['good films', 'bad bad bad bad film'])).body[0].length,
      32,
    )
    vectors.push(vector)
    await server.stop()
  }
  t.strictSame(vectors[1], vectors[0])
  const plain = await serve(t, ['m', ...oneWorker], { cwd, env })
  t.strictNotSame(
    (await plain.predict('m', 'good films')).body,
    vectors[0],
    'only when it is asked for',
  )
  const { code, stderr } = await runCli(['serve', ...args.with(0, 'strict'), ...anyPorts], {
    cwd,
    env,
  })
  t.match([code, stderr], [1, /is 0\.99\d\d, which is under the floor of 1\. Serve it in float32/])
})

t.test('what cannot be applied is refused by name', async (t) => {
  const { layers } = graphs
  const cwd = tempFolder(t, {
    ...folderOf('plain', layers),
    ...folderOf('half', layers, 'precision: fp16'),
    ...folderOf('gpu', layers, `${int8}deviceType: gpu`),
    ...folderOf('outside', layers, 'precision: int8\nprecisionSamples: ../plain/samples.jsonl'),
    ...folderOf('old', { ...graphs.convolutions, opset: 10 }, int8),
    ...modelFolder('python', { python: 'def handle(data, context): return data' }),
    'small.onnx': affine(),
    'small.jsonl': '{"inputs": [[1, 2, 3, 4]]}',
  })
  const flag = ['--precision', 'int8']
  for (const [args, code, message] of [
    [['plain', ...flag], 1, /needs sample requests.*--samples/],
    [['plain', ...flag, '--samples', 'none'], 1, /There are no samples at none/],
    [['plain', ...flag, '--samples', 'small.jsonl'], 1, /The original failed on small.jsonl:1/],
    [['plain', '--precision', 'int3'], 2, /float32, int8/],
    [['plain', '--samples', 'small.jsonl'], 2, /--samples is for --precision int8/],
    [['half'], 1, /precision must be float32 or int8, not "fp16"/],
    [['gpu'], 1, /int8 runs on the CPU/],
    [['outside'], 1, /no samples at .* in the model's folder/],
    [['old'], 1, /opset 10/],
    [['python', ...flag], 1, /needs an ONNX model/],
    [
      ['small.onnx', ...flag, '--samples', 'small.jsonl'],
      1,
      /no float32 weights that int8 applies to/,
    ],
  ]) {
    t.match(
      await runCli(['serve', ...args, ...anyPorts], { cwd, env }),
      { code, stderr: message },
      `${args}`,
    )
  }
  t.strictSame(readdirSync(join(cwd, 'hf/ortserve/v1'), { recursive: true }), ['partial-folders'])
})

t.test("a user's handler keeps a precision key of its own", async (t) => {
  const handler = 'export default { handle: (all, { config }) => all.map(() => config.precision) }'
  const files = modelFolder('own', { handler, onnx: affine(), yaml: 'precision: 3' })
  const server = await serve(t, ['own'], { files })
  t.equal((await server.predict('own', 'x')).body, 3)
})

t.test('a deployment quantizes in the same way, with no Python', async (t) => {
  const graph = graphs.convolutions
  const files = { ...folderOf('source', graph), ...folderOf('loaded', graph, int8) }
  const args = ['loaded', '--dt', '--enable-model-api', ...oneWorker]
  const server = await serve(t, args, { files, env: { ...env, PATH: '' } })
  const source = join(server.cwd, 'source')
  const spec = { name: 'deployed', quantize: 'int8', stress: false, profile: false }
  const { report } = await deploy(server, {
    ...spec,
    source,
    samples: join(source, 'samples.jsonl'),
  })
  t.equal(report.status, 'deployed', report.error)
  const run = async (model) => (await server.predict(model, { inputs: [rowOf(graph, 50)] })).body
  t.strictSame(await run('deployed'), await run('loaded'))
  const again = { ...spec, source: report.archive.url, samples: join(source, 'samples.jsonl') }
  t.match((await deploy(server, again)).report.error, /is quantized already/)
})
