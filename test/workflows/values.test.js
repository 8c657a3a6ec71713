import { deepStrictEqual } from 'node:assert'
import fc from 'fast-check'
import t from 'tap'
import { adaptBatchSize } from '../../dist/src/scheduling/batch-policy.js'
import { LazyTensorResult } from '../../dist/src/wire/tensor-result.js'
import { decodeValue, encodeValue } from '../../dist/src/wire/values.js'
import { follow, holds } from '../../dist/src/workflows/conditions.js'

t.test('any value crosses an edge unchanged', async (t) => {
  const anything = fc.anything({
    withBigInt: true,
    withDate: true,
    withMap: true,
    withSet: true,
    withTypedArray: true,
    maxDepth: 3,
  })
  const property = fc.property(
    fc.oneof(
      anything,
      fc.uint8Array().map((bytes) => Buffer.from(bytes)),
    ),
    (value) => {
      deepStrictEqual(decodeValue(encodeValue(value)), value)
    },
  )
  t.doesNotThrow(() => fc.assert(property, { seed: 12, numRuns: 1000 }))
})

t.test(
  "a model's outputs cross as tensors, unless a handler has read or changed them",
  async (t) => {
    const tensors = {
      'h\u00e9': { type: 'int64', data: BigInt64Array.of(9n, 2n ** 62n).subarray(1), dims: [] },
      words: { type: 'string', data: ['a', '"'], dims: [2] },
      none: { type: 'float16', data: new Uint16Array(), dims: [0, 3] },
      y: { type: 'float32', data: Float32Array.of(0.5, Number.NaN), dims: [1, 2] },
    }
    const result = new LazyTensorResult(tensors)
    t.strictSame(decodeValue(encodeValue(result)).tensors, tensors)
    result.outputs.words.push('more')
    t.same(decodeValue(encodeValue(result)).outputs.words, ['a', '"', 'more'])
  },
)

t.test('a view carries only its own bytes, and arrives with memory of its own', async (t) => {
  const encoded = encodeValue({
    view: new Float32Array(1e5).subarray(4, 6),
    bytes: Buffer.from('ab'),
  })
  t.ok(encoded.length < 100)
  t.same(
    Object.values(decodeValue(encoded)).map(({ buffer }) => buffer.byteLength),
    [8, 2],
  )
})

t.test('values that format 1 of the job store holds still read', async (t) => {
  t.same(
    decodeValue(
      Buffer.from('00ff0f6f2201615c07040000803f22016241015a1002000000000000002400017b02', 'hex'),
    ),
    { a: Float32Array.of(1), b: [2n] },
  )
  t.same(decodeValue(Buffer.from('026869', 'hex')), Buffer.from('hi'))
  const tensors = Buffer.concat([
    Buffer.of(1, 21, 0, 0, 0),
    Buffer.from('[["y","uint8",[2],2]]'),
    Buffer.of(7, 8),
  ])
  t.same(decodeValue(tensors).outputs, { y: [7, 8] })
})

t.test('conditions', async (t) => {
  const path = (...steps) => ({ parent: 'p', steps, text: 'p' })
  const result = {
    list: [{ score: 0.5 }],
    none: [],
    label: 'cat',
    big: 3n,
    typed: Float32Array.of(7),
  }
  const check = (steps, test, ...value) => {
    const condition = { path: path(...steps), test, ...(value.length > 0 && { value: value[0] }) }
    return holds(condition, follow(result, condition.path))
  }
  t.same(
    [['list'], ['none'], ['nope', 'deeper'], ['constructor'], ['typed', '0']].map((steps) =>
      check(steps, 'present'),
    ),
    [true, false, false, false, true],
  )
  t.same(
    [
      check(['list', '0', 'score'], '>=', 0.5),
      check(['list', 'length'], '<', 1),
      check(['label'], '!=', 'cat'),
      check(['big'], '==', 3),
      check(['nope'], '==', null),
      check(['nope'], '>', 0),
    ],
    [true, false, false, true, true, false],
  )
  t.ok(check(['typed', 'length'], '==', 1), 'a typed array has a length, as a list does')
  t.throws(() => check(['list'], '>', 1), /is a list, which has no order with 1/)
})

t.test("a function's batches grow only while it is quick and others wait", async (t) => {
  const limits = { batchSize: 32, targetBatchMs: 5 }
  const cases = [
    [1, { size: 1, ms: 0.1, queued: 0 }, 1],
    [4, { size: 4, ms: 0.1, queued: 9 }, 8],
    [32, { size: 32, ms: 1, queued: 9 }, 32],
    [32, { size: 32, ms: 20, queued: 9 }, 8],
    [8, { size: 8, ms: 300, queued: 9 }, 1],
  ]
  for (const [limit, last, expected] of cases)
    t.equal(adaptBatchSize(limits, limit, last), expected)
})
