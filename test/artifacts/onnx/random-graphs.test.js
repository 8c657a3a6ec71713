import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { findMixing } from '../../../dist/src/artifacts/onnx/batch-axis/trace.js'
import { readModel } from '../../../dist/src/artifacts/onnx/graph.js'
import { serve } from '../../support/cli.js'
import { modelFolder, tempFolder } from '../../support/files.js'
import {
  areClose,
  randomGraph,
  randomInput,
  runEach,
  seededRandom,
} from '../../support/random-graphs.js'
import { isLongRun, scaled } from '../../support/search.js'

const firstSeed = Number(process.env.FUZZ_SEED ?? 1)
const count = scaled(60)
const path = join(tempFolder(t), 'model.onnx')
const graphs = []
for (let seed = firstSeed; seed < firstSeed + count; seed++) {
  const graph = await randomGraph(seed)
  writeFileSync(path, graph.onnx)
  const signature = [{ name: 'x', type: 'float32', shape: graph.shape }]
  const random = seededRandom(seed)
  graphs.push({
    ...graph,
    seed,
    isJoined: findMixing(await readModel(path), signature, ['y']) === undefined,
    inputs: Array.from({ length: 6 }, () => randomInput(random, graph.rowDims)),
  })
}

/** Whether a joined run that works gives each input what it gets alone. */
async function keepsRowsApart({ onnx, inputs, rowDims }) {
  const rows = inputs.reduce((sum, { dims }) => sum + dims[0], 0)
  const all = { dims: [rows, ...rowDims], data: inputs.flatMap(({ data }) => data) }
  const [joined, ...alone] = await runEach(onnx, [all, ...inputs]).catch(() => [])
  if (joined?.dims[0] !== rows) return undefined
  return areClose(
    joined.data,
    alone.flatMap(({ data }) => [...data]),
  )
}

for (const graph of graphs) graph.isApart = await keepsRowsApart(graph)

t.test('no graph that is found to keep its rows apart mixes them in the runtime', async (t) => {
  const wrong = graphs.filter(({ isJoined, isApart }) => isJoined && isApart === false)
  t.strictSame(
    wrong.map(({ seed, shape, nodes }) => JSON.stringify({ seed, shape, nodes })),
    [],
  )
  const share = (test) => graphs.filter(test).length / count
  t.ok(share(({ isApart }) => isApart === false) > 0.1, 'many do mix')
  t.ok(share(({ isJoined, isApart }) => isJoined && isApart) > 0.1, 'many are joined')
})

t.test('under mixed concurrent traffic, each response is the one given alone', async (t) => {
  const served = [true, false].flatMap((isApart) =>
    graphs
      .filter((it) => it.isApart === isApart && it.nodes.length > 3)
      .slice(0, isLongRun ? 6 : 2),
  )
  // With a delay this long, a batch runs exactly when it is full.
  const yaml = 'batchSize: 6\nmaxBatchDelay: 600000'
  const files = Object.assign(
    {},
    ...served.map(({ seed, onnx }) => modelFolder(`g${seed}`, { onnx, yaml })),
  )
  const server = await serve(
    t,
    served.map(({ seed }) => `g${seed}`),
    { files },
  )
  const nest = (data, [length, ...rest]) =>
    rest.length === 0
      ? data
      : Array.from({ length }, (_, at) =>
          nest(data.slice((at * data.length) / length, ((at + 1) * data.length) / length), rest),
        )
  const check = async ({ seed, onnx, inputs, isJoined }) => {
    const ask = ({ data, dims }) => server.predict(`g${seed}`, { inputs: nest(data, dims) })
    const [responses, alone] = await Promise.all([
      Promise.all(inputs.map(ask)),
      runEach(onnx, inputs),
    ])
    const isRight = ({ body }, at) => areClose([body.outputs.y].flat(9), alone[at].data)
    t.ok(responses.every(isRight), `seed ${seed}`)
    t.equal(responses[0].batchSize, isJoined ? 6 : 1)
  }
  await Promise.all(served.map(check))
})
