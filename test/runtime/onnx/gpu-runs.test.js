import { existsSync } from 'node:fs'
import { join } from 'node:path'
import fc from 'fast-check'
import t from 'tap'
import { encodeModel, floats } from '../../../dist/src/artifacts/onnx/encode.js'
import { withFixedRows } from '../../../dist/src/runtime/onnx/fixed-rows.js'
import {
  describeFailure,
  judgePlacement,
  providersFor,
  tensorRtShapes,
} from '../../../dist/src/runtime/onnx/providers.js'
import { tempFolder } from '../../support/files.js'

t.test('runs of a fixed size give each row its own result', async (t) => {
  const sizes = fc.integer({ min: 1, max: 9 })
  const property = fc.asyncProperty(sizes, fc.nat(30), fc.nat(3), async (size, rows, width) => {
    const seen = []
    const run = async ({ x, names }) => {
      seen.push(x.dims[0])
      return { y: { ...x, data: x.data.map((it) => -it) }, names }
    }
    const data = Float32Array.from({ length: rows * width }, (_, at) => at + 1)
    const x = { type: 'float32', dims: [rows, width], data }
    const names = {
      type: 'string',
      dims: [rows],
      data: Array.from({ length: rows }, (_, n) => `${n}`),
    }
    const outputs = await withFixedRows({ run }, size).run({ x, names }, ['y', 'names'])
    t.strictSame(
      [outputs, seen],
      [
        await run({ x, names }),
        rows === 0 ? [0, 0] : [...Array(Math.ceil(rows / size)).fill(size), rows],
      ],
    )
  })
  await fc.assert(property, { seed: 19, numRuns: 40 })
})

t.test('TensorRT gets a range for every input, or the load says which is missing', async (t) => {
  const ids = { name: 'ids', type: 'int64', shape: ['batch', 'length'] }
  const image = { name: 'image', type: 'float32', shape: ['', 3, 224, 224] }
  const fixed = { name: 'scale', type: 'float32', shape: [1] }
  t.strictSame(tensorRtShapes([fixed], { maxRows: 8 }), {})
  t.match(tensorRtShapes([ids, image, fixed], { maxRows: 8 }), {
    trt_profile_min_shapes: /^ids:1x1,image:1x3x224x224$/,
    trt_profile_max_shapes: /^ids:8x512,image:8x3x224x224$/,
  })
  const anySize = [{ ...image, shape: ['', 3, 'height', 'width'] }]
  t.throws(
    () => tensorRtShapes(anySize, { maxRows: 8 }),
    /axis 2 of input "image".*tensorrtMinShapes/,
  )
  const given = { tensorrtMinShapes: 'image:1x3x32x32', tensorrtMaxShapes: 'image:4x3x64x64' }
  t.match(tensorRtShapes(anySize, given), { trt_profile_max_shapes: given.tensorrtMaxShapes })
})

t.test('other weights or shapes never get a cached TensorRT engine', async (t) => {
  const timesModel = (factor) =>
    encodeModel({
      inputs: [['x', 'float32', ['N']]],
      outputs: [['y', 'float32', ['N']]],
      nodes: [['Mul', ['x', 'w'], ['y']]],
      weights: { w: floats([1], [factor]) },
    })
  const folder = tempFolder(t, { a: timesModel(2), copy: timesModel(2), b: timesModel(3) })
  const cacheOf = async (name, maxRows) => {
    const gpu = { cudnnConvAlgoSearch: 'heuristic', engineCache: join(folder, 'cache'), maxRows }
    const signature = async () => [{ name: 'x', type: 'float32', shape: ['N'] }]
    const source = { file: join(folder, name) }
    const [{ options }] = await providersFor({ name: 'tensorrt' }, gpu, source, signature)
    return options.trt_engine_cache_path
  }
  const first = await cacheOf('a', 8)
  t.ok(existsSync(first))
  t.equal(await cacheOf('copy', 8), first)
  t.not(await cacheOf('b', 8), first)
  t.not(await cacheOf('a', 4), first)
})

t.test('by default a GPU is passed over if the CPU would do most of the work', async (t) => {
  const judge = (placement, isNamed) =>
    judgePlacement(placement, { name: 'cuda', isNamed }, {}, {}, {})
  const quantized = {
    cpu: ['MatMulInteger', 'MatMulInteger', 'Shape'],
    device: ['MatMul', 'Add', 'Add'],
  }
  t.equal(
    describeFailure(
      'cuda',
      t.throws(() => judge(quantized, false)),
    ),
    'The cuda provider cannot run it: 2 of its costly nodes (MatMulInteger) run on the CPU anyway.',
  )
  t.match(judge(quantized, true).workOnCpu, /MatMulInteger/)
  t.equal(judge({ cpu: ['Shape', 'Gather'], device: ['MatMul'] }, false).workOnCpu, undefined)
})
