import { deepStrictEqual } from 'node:assert'
import fc from 'fast-check'
import t from 'tap'
import { parseSpec } from '../../../dist/src/artifacts/spec/parse-spec.js'
import { LazyTensorResult } from '../../../dist/src/runtime/wire/tensor-result.js'
import { decodeValue, encodeValue } from '../../../dist/src/runtime/wire/values.js'
import { adaptBatchSize } from '../../../dist/src/serving/scheduling/batcher.js'
import { decideStep } from '../../../dist/src/serving/workflows/conditions.js'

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
    t.strictSame(decodeValue(encodeValue(result)).outputs.words, ['a', '"', 'more'])
  },
)

t.test('a view carries only its own bytes, and arrives with memory of its own', async (t) => {
  const encoded = encodeValue({
    view: new Float32Array(1e5).subarray(4, 6),
    bytes: Buffer.from('ab'),
  })
  t.ok(encoded.length < 100)
  t.strictSame(
    Object.values(decodeValue(encoded)).map(({ buffer }) => buffer.byteLength),
    [8, 2],
  )
})

t.test('values that format 1 of the job store holds still read', async (t) => {
  t.strictSame(
    decodeValue(
      Buffer.from('00ff0f6f2201615c07040000803f22016241015a1002000000000000002400017b02', 'hex'),
    ),
    { a: Float32Array.of(1), b: [2n] },
  )
  t.strictSame(decodeValue(Buffer.from('026869', 'hex')), Buffer.from('hi'))
  const tensors = Buffer.concat([
    Buffer.of(1, 21, 0, 0, 0),
    Buffer.from('[["y","uint8",[2],2]]'),
    Buffer.of(7, 8),
  ])
  t.strictSame(decodeValue(tensors).outputs, { y: [7, 8] })
})

t.test('conditions', async (t) => {
  const result = {
    list: [{ score: 0.5 }],
    none: [],
    label: 'cat',
    id: '7',
    blank: null,
    nan: Number.NaN,
    big: 3n,
    typed: Float32Array.of(7),
  }
  const nodeWith = async (key, text) => {
    const yaml = `dag: {p: [c]}\nnodes: {c: {${key}: ${JSON.stringify(text)}}}`
    return (await parseSpec(yaml, 'workflow.yaml')).nodes[1]
  }
  const decide = async (key, text) =>
    decideStep(await nodeWith(key, text), [['p', encodeValue(result)]], true).kind
  const met = [
    ...['p.list', 'p.typed[0]', 'not p.nope', 'p.list[0].score >= 0.5', 'p.big == 3'],
    ...['p.typed.length == 1', 'p.blank == null', 'p.blank != cat', 'p.list != null'],
  ]
  const unmet = [
    ...['p.none', 'p.nope.deeper', 'p.constructor', 'p.list.length < 1', 'p.label != cat'],
    'p.label == false',
  ]
  for (const text of met) t.equal(await decide('when', text), 'call', text)
  for (const text of unmet) t.equal(await decide('when', text), 'skip', text)

  const faults = [
    ['p.lable == "cat"', 'p.lable leads nowhere: there is no "lable" in {list, none, label, id,'],
    ['p.lable != "cat"', 'p.lable leads nowhere'],
    ['p.lable == null', 'p.lable leads nowhere'],
    ['p.none[0].score > 0', 'p.none[0].score leads nowhere: there is no "0" in a list of 0'],
    ['p.blank.score > 0', 'there is no "score" in null'],
    ['p.list > 1', 'p.list is a list, which has no order with 1'],
    ['p.blank > 1', 'p.blank is null, which has no order'],
    ['p.nan <= 1', 'p.nan is NaN, which has no order'],
    ['p.typed == 7', 'p.typed is a list, which can never equal 7'],
    ['p.id != 7', 'p.id is a string, which can never equal 7'],
    ['p.big == 9007199254740993', 'cannot read "9007199254740993"'],
  ]
  for (const [text, message] of faults) await t.rejects(decide('when', text), { message }, text)
  await t.rejects(decide('map', 'p.lsit'), { message: 'map: p.lsit leads nowhere' })

  const afterSkip = async (text) => {
    const node = { ...(await nodeWith('when', text)), parents: ['p', 'other'] }
    return decideStep(node, [['other', encodeValue(1)]], true).kind
  }
  t.strictSame(
    await Promise.all(
      ['not p', 'p.x != 1', 'p == null', 'p', 'p.x == 1', 'p.x < 1'].map(afterSkip),
    ),
    ['call', 'call', 'call', 'skip', 'skip', 'skip'],
    'a skipped parent fails no run',
  )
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
