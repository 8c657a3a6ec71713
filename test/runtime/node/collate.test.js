import { deepStrictEqual, ok } from 'node:assert'
import fc from 'fast-check'
import t from 'tap'
import {
  join,
  measure,
  planRuns as planAtCost,
  runCosts,
  split,
} from '../../../dist/src/runtime/node/collate.js'

const arrays = {
  float32: (values) => Float32Array.from(values),
  int64: (values) => BigInt64Array.from(values, BigInt),
  string: (values) => values.map(String),
}

function tensor(type, dims, first = 1) {
  const values = Array.from({ length: dims.reduce((a, b) => a * b, 1) }, (_, i) => first + i)
  return { type, data: arrays[type](values), dims }
}

const limits = { join: true, maxRows: 256, maxTokens: 4096 }
const planRuns = (items, within, cost = runCosts.cpu) => planAtCost(items, within, cost)
const textOf = (length) => measure({ ids: tensor('int64', [1, length]) }, { ids: { axis: 1 } })
const lengthsOf = (runs) => runs.map((run) => run.map(({ length }) => length))

t.test('splitting undoes joining, for any rows, lengths, padded axis and type', async (t) => {
  const size = fc.integer({ min: 1, max: 4 })
  const sizes = fc.array(fc.tuple(size, size), { minLength: 1, maxLength: 5 })
  const axis = fc.constantFrom(undefined, 1, 2)
  const property = fc.property(
    sizes,
    axis,
    fc.constantFrom(...Object.keys(arrays)),
    (sizes, axis, type) => {
      const padding = axis ? { x: { axis, value: -1 } } : {}
      const inputs = sizes.map(([rows, length], i) => ({
        x: tensor(type, [rows, axis === 1 ? length : 2, axis === 2 ? length : 3], 1000 * i),
        other: tensor('float32', [rows], i),
      }))
      const items = inputs.map((each) => measure(each, padding))
      const parts = split(join(items, padding), items, padding)
      deepStrictEqual(parts, inputs)
      ok(parts.every(({ other }) => other.data.buffer.byteLength === other.data.byteLength))
    },
  )
  t.doesNotThrow(() => fc.assert(property, { seed: 6, numRuns: 500 }))
})

t.test('padding goes at the end, with the declared value', async (t) => {
  const { ids } = join([textOf(1), textOf(3)], { ids: { axis: 1, value: 9 } })
  t.strictSame([...ids.data], [1n, 9n, 9n, 1n, 2n, 3n])
})

t.test('items are not joined into a tensor that padding makes too large', async (t) => {
  const padding = { x: { axis: 1 } }
  const items = [tensor('float32', [20_000, 1]), tensor('float32', [1, 20_000])].map((x) =>
    measure({ x }, padding),
  )
  t.throws(() => join(items, padding), /more than 268435456 elements/)
  t.equal(planRuns(items, { join: true, maxRows: Infinity, maxTokens: Infinity }).length, 2)
})

t.test('outputs without a row per input row are never handed out', async (t) => {
  const items = [textOf(2), textOf(2)]
  for (const dims of [[], [1, 2], [4]])
    t.equal(split({ y: tensor('float32', dims) }, items, {}), undefined)
})

t.test('one long text does not pad the short ones', async (t) => {
  const runs = planRuns([512, ...Array(31).fill(8)].map(textOf), limits)
  t.strictSame(lengthsOf(runs), [Array(31).fill(8), [512]])
})

t.test('a text is padded only where that costs less than another run', async (t) => {
  const texts = [10, 12, 14, 100, 110, 130].map(textOf)
  t.strictSame(lengthsOf(planRuns(texts, limits)), [[10, 12, 14], [100, 110], [130]])
  t.strictSame(lengthsOf(planRuns(texts, limits, runCosts.gpu)), [
    [10, 12, 14],
    [100, 110, 130],
  ])
})

t.test('an input above the token budget runs alone', async (t) => {
  const runs = planRuns([200, 200, 40, 40, 40].map(textOf), { ...limits, maxTokens: 100 })
  t.strictSame(lengthsOf(runs), [[40, 40], [40], [200], [200]])
})

t.test('inputs that disagree on their rows, are empty or are scalars run alone', async (t) => {
  for (const [a, b] of [
    [
      [2, 3],
      [1, 3],
    ],
    [
      [0, 3],
      [0, 3],
    ],
    [[1, 3], []],
  ]) {
    const item = () => measure({ a: tensor('float32', a), b: tensor('float32', b) }, {})
    t.equal(planRuns([item(), item()], limits).length, 2)
  }
})

t.test('every item is in one run, with its like, within the limits', async (t) => {
  const shape = fc.tuple(
    fc.integer({ min: 1, max: 9 }),
    fc.integer({ min: 1, max: 40 }),
    fc.constantFrom(1, 2),
  )
  const anyLimits = fc.record({
    join: fc.boolean(),
    maxRows: fc.integer({ min: 1, max: 16 }),
    maxTokens: fc.integer({ min: 1, max: 300 }),
  })
  const property = fc.property(fc.array(shape, { maxLength: 30 }), anyLimits, (shapes, limits) => {
    const items = shapes.map((dims) => measure({ x: tensor('float32', dims) }, { x: { axis: 1 } }))
    const runs = planRuns(items, limits)
    ok(runs.flat().length === items.length && new Set(runs.flat()).size === items.length)
    for (const run of runs.filter(({ length }) => length > 1)) {
      const rows = run.reduce((sum, item) => sum + item.rows, 0)
      ok(limits.join && rows <= limits.maxRows)
      ok(rows * Math.max(...run.map(({ length }) => length)) <= limits.maxTokens)
      ok(new Set(run.map(({ inputs }) => inputs.x.dims[2])).size === 1)
    }
  })
  t.doesNotThrow(() => fc.assert(property, { seed: 7, numRuns: 500 }))
})
