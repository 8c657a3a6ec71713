import t from 'tap'
import { encodeModel, floats, integers } from '../../../dist/src/artifacts/onnx/encode.js'
import { serve } from '../../support/cli.js'
import { openApi } from '../../support/control.js'
import { modelFolder } from '../../support/files.js'
import { affine, lookup, runSize, xToY } from '../../support/graphs.js'

/** With a delay this long, a batch runs exactly when it is full. */
const batchOf = (size, more = '') => `batchSize: ${size}\nmaxBatchDelay: 600000\n${more}`

const softmaxOverRows = xToY([['Softmax', ['x'], ['y'], { axis: 0 }]])

const branch = (operator) => ({
  graph: { inputs: [], outputs: [['z', 'float32']], nodes: [[operator, ['x'], ['z']]] },
})

const unjoinable = {
  fixed: [affine({ shape: [1, 4] }), /first axis of input "x" is fixed at 1/],
  softmax: [softmaxOverRows, /the Softmax that makes "y" works across the rows/],
  cumulative: [
    xToY([['CumSum', ['x', 'zero'], ['y']]], { weights: { zero: integers([], [0]) } }),
    /the CumSum/,
  ],
  total: [
    xToY([['ReduceMean', ['x'], ['y'], { axes: [0] }]], { output: [1, 4] }),
    /do not have one row for each/,
  ],
  transposed: [xToY([['Transpose', ['x'], ['y']]], { output: [4, 'N'] }), /one row for each/],
  reshaped: [
    xToY([['Reshape', ['x', 'to'], ['y']]], {
      weights: { to: integers([2], [1, 4]) },
      output: [1, 4],
    }),
    /the Reshape that makes "y" moves the rows/,
  ],
  shapeless: [
    encodeModel({
      inputs: [['x', 'float32']],
      outputs: [['y', 'float32']],
      nodes: [['Softmax', ['x'], ['y']]],
    }),
    /no declared shape/,
  ],
  offset: [
    xToY(
      [
        ['ReduceMean', ['x'], ['mean'], { axes: [0] }],
        ['Sub', ['x', 'mean'], ['centred']],
        ['Add', ['x', 'far'], ['large']],
        ['Concat', ['centred', 'large'], ['y'], { axis: 1 }],
      ],
      { output: ['N', 8], weights: { far: floats([], [200000]) } },
    ),
    /the ReduceMean that makes "mean"/,
  ],
  // These two mix rows only for values that no sample has.
  shifted: [
    xToY(
      [
        ['ReduceMax', ['x'], ['max']],
        ['Sub', ['x', 'max'], ['low']],
        ['Exp', ['low'], ['e']],
        ['ReduceSum', ['e', 'one'], ['sum']],
        ['Div', ['e', 'sum'], ['y']],
      ],
      { weights: { one: integers([1], [1]) } },
    ),
    /the ReduceMax that makes "max" works across the rows of a batch/,
  ],
  capped: [
    xToY(
      [
        ['ReduceMax', ['x'], ['max'], { axes: [0] }],
        ['Max', ['max', 'floor'], ['scale']],
        ['Div', ['x', 'scale'], ['y']],
      ],
      { weights: { floor: floats([], [100]) } },
    ),
    /the ReduceMax/,
  ],
  counted: [runSize(0), /the Expand that makes "y" computes with the size of the batch/],
  branching: [
    xToY(
      [
        ['ReduceMax', ['x'], ['max'], { keepdims: 0 }],
        ['Greater', ['max', 'limit'], ['isLarge']],
        ['If', ['isLarge'], ['y'], { then_branch: branch('Neg'), else_branch: branch('Abs') }],
      ],
      { weights: { limit: floats([], [500]) } },
    ),
    /the ReduceMax/,
  ],
  noRule: [
    xToY([['ReverseSequence', ['x', 'lengths'], ['y'], { batch_axis: 1, time_axis: 0 }]], {
      weights: { lengths: integers([4], [1, 1, 1, 1]) },
    }),
    /the ReverseSequence that makes "y" is not known to keep rows apart/,
  ],
  int8: [
    xToY([
      ['DynamicQuantizeLinear', ['x'], ['q', 'scale', 'zero']],
      ['DequantizeLinear', ['q', 'scale', 'zero'], ['y']],
    ]),
    /dynamic int8/,
  ],
}

/** Made-up indices are out of range for these two, so no sample can run. */
const picks = (axis) =>
  encodeModel({
    inputs: [
      ['x', 'float32', ['N', 2]],
      ['i', 'int64', ['N', 1]],
    ],
    outputs: [['y', 'float32', ['N', 1]]],
    nodes: [
      ['Sub', ['i', 'hundred'], ['at']],
      ['GatherElements', ['x', 'at'], ['y'], { axis }],
    ],
    weights: { hundred: integers([], [100]) },
  })

const paddingHandler = `export default {
  declare: () => ({ padding: { x: { axis: 1 }, y: { axis: 1 } } }),
  preprocess: ({ body }) => body.map((length) => ({ x: { type: 'float32', data: Array(length).fill(1), dims: [1, length] } })),
  postprocess: ({ y }, request, context, index) => ({ index, length: y.dims[1], ranAt: y.data[0] }),
}`

const files = {
  ...modelFolder('picksRows', { onnx: picks(0), yaml: batchOf(2) }),
  ...modelFolder('picksColumns', { onnx: picks(1), yaml: batchOf(2) }),
  ...modelFolder('plain', { onnx: affine() }),
  ...modelFolder('three', { onnx: affine(), yaml: batchOf(3) }),
  ...modelFolder('shapes', { onnx: affine({ shape: ['N', 'L'] }), yaml: batchOf(3) }),
  ...modelFolder('lookup', { onnx: lookup(), yaml: batchOf(8) }),
  ...modelFolder('rows', {
    onnx: runSize(0),
    yaml: batchOf(5, 'joinRequests: always\nmaxBatchRows: 4'),
  }),
  ...modelFolder('padded', {
    onnx: runSize(1),
    handler: paddingHandler,
    yaml: batchOf(2, 'joinRequests: always'),
  }),
  ...modelFolder('unmasked', {
    onnx: xToY([['Softmax', ['x'], ['y']]], { input: ['N', 'L'] }),
    handler: paddingHandler,
  }),
  ...modelFolder('insists', { onnx: softmaxOverRows, yaml: batchOf(4) }),
  ...modelFolder('insistsFixed', {
    onnx: unjoinable.fixed[0],
    yaml: batchOf(4, 'joinRequests: always'),
  }),
  ...modelFolder('unsplittable', {
    onnx: xToY([['Compress', ['x', 'keep'], ['y'], { axis: 0 }]], {
      output: ['M', 4],
      weights: { keep: { type: 'bool', dims: [4], data: Uint8Array.of(1, 1, 1, 1) } },
    }),
    yaml: batchOf(6, 'joinRequests: always'),
  }),
}
for (const [name, [onnx]] of Object.entries(unjoinable))
  Object.assign(files, modelFolder(name, { onnx }))
const server = await serve(t, [...openApi, '--models', 'all'], { files })

const rowsOf = (count, first, width = 4) =>
  Array.from({ length: count }, (_, row) => Array(width).fill(first + row))
const affineOf = (rows) => rows.map((row) => row.map((value) => 2 * value + 1))
const predictAll = (model, inputs) =>
  Promise.all(inputs.map((x) => server.predict(model, { inputs: x })))

t.test('clients with 1, 3 and 8 rows share a batch, and each gets its own', async (t) => {
  const inputs = [rowsOf(1, 100), rowsOf(3, 200), rowsOf(8, 300)]
  const responses = await predictAll('three', inputs)
  t.strictSame(
    responses.map(({ body }) => body.outputs.y),
    inputs.map(affineOf),
  )
  t.strictSame(
    responses.map(({ batchSize }) => batchSize),
    [3, 3, 3],
  )
  t.match(
    responses[0].headers.get('server-timing'),
    /^queue;dur=[\d.]+, run;dur=[\d.]+, batch;desc="3"$/,
  )
})

t.test('tensors of different shapes are never padded', async (t) => {
  const inputs = [rowsOf(1, 1, 2), rowsOf(2, 5, 3), rowsOf(1, 9, 2)]
  t.strictSame(
    (await predictAll('shapes', inputs)).map(({ body }) => body.outputs.y),
    inputs.map(affineOf),
  )
})

t.test('a request that fails before the run, or inside the runtime, fails alone', async (t) => {
  for (const [bad, status, detail] of [
    [[[1.5]], 400, undefined],
    [[[99]], 503, /out of data bounds/],
  ]) {
    const inputs = Array.from({ length: 8 }, (_, id) => (id === 5 ? bad : [[id]]))
    const responses = await predictAll('lookup', inputs)
    const [failed] = responses.splice(5, 1)
    t.match(failed, { status, body: { detail } })
    t.strictSame(
      responses.map(({ body }) => body.outputs.y[0][0]),
      [0, 10, 20, 30, 40, 60, 70],
    )
  }
})

t.test('a run is bounded in rows, and a larger request runs alone', async (t) => {
  const responses = await predictAll(
    'rows',
    [2, 2, 2, 2, 9].map((count) => rowsOf(count, 0, 1)),
  )
  const runRows = responses.map(({ body }) => body.outputs.y[0][0])
  t.equal(runRows.pop(), 9)
  t.ok(runRows.every((rows) => rows <= 4) && runRows.includes(4), `${runRows}`)
})

t.test('declared padding joins near lengths across requests, and is cut off again', async (t) => {
  const responses = await Promise.all(
    [[300, 7], [8]].map((lengths) => server.predict('padded', lengths)),
  )
  t.strictSame(
    responses.map(({ body }) => body),
    [
      [
        { index: 0, length: 300, ranAt: 300 },
        { index: 1, length: 7, ranAt: 8 },
      ],
      [{ index: 0, length: 8, ranAt: 8 }],
    ],
  )
})

t.test('a model is batched by default if its graph keeps rows apart', async (t) => {
  t.match(await server.describe('plain'), {
    batchSize: 32,
    maxBatchDelay: 0,
    batching: { joined: true },
  })
  const inputs = Array.from({ length: 90 }, (_, i) => rowsOf(1 + (i % 3), 10 * i))
  t.strictSame(
    (await predictAll('plain', inputs)).map(({ body }) => body.outputs.y),
    inputs.map(affineOf),
  )
})

t.test('a model is not batched by default if joining could change its responses', async (t) => {
  for (const [name, [, reason]] of Object.entries(unjoinable)) {
    t.match(
      await server.describe(name),
      { batchSize: 1, batching: { joined: false, reason } },
      name,
    )
    const inputs = Array.from({ length: 6 }, (_, i) => [[i, 10 ** i, -3, 0.25]])
    const alone = []
    for (const x of inputs) alone.push((await server.predict(name, { inputs: x })).body.outputs)
    t.ok(alone.every(Boolean))
    t.strictSame(
      (await predictAll(name, inputs)).map(({ body }) => body.outputs),
      alone,
    )
  }
})

t.test('a model that does not mask its padding is not joined', async (t) => {
  t.match((await server.describe('unmasked')).batching, { joined: false, reason: /"y" changes/ })
})

t.test('a batchSize does not make such a model mix its rows, or wait for nothing', async (t) => {
  t.match(await server.predict('insists', { inputs: [[1, 2, 3, 4]] }), {
    body: { outputs: { y: [[1, 1, 1, 1]] } },
    batchSize: 1,
  })
  t.match(await server.predict('insistsFixed', { inputs: [[1, 2, 3, 4]] }), {
    status: 200,
    batchSize: 1,
  })
  const record = await server.logged(
    ({ model, msg }) => model === 'insists' && /one at a time/.test(msg),
  )
  t.equal(record.level, 'warn')
})

t.test('a model that is made to join but loses rows in a larger run is run apart', async (t) => {
  t.equal((await server.describe('unsplittable')).batching.joined, true)
  const inputs = Array.from({ length: 6 }, (_, i) => rowsOf(1, i))
  t.strictSame(
    (await predictAll('unsplittable', inputs)).map(({ body }) => body.outputs.y),
    inputs,
  )
})

t.test('the graph decides even where no sample can run', async (t) => {
  for (const [model, size] of Object.entries({ picksRows: 1, picksColumns: 2 })) {
    const inputs = [5, 3].map((value) => ({ x: [[value, 0]], i: [[100]] }))
    t.strictSame(
      (await predictAll(model, inputs)).map(({ body, batchSize }) => [body.outputs.y, batchSize]),
      [
        [[[5]], size],
        [[[3]], size],
      ],
      model,
    )
  }
})
