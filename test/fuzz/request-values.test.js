// What travels between a workflow's nodes, and comes back from a job's checkpoints.

import { deepStrictEqual, ok, strictEqual } from 'node:assert'
import fc from 'fast-check'
import t from 'tap'
import { inputsFromParents } from '../../dist/handlers/tensor/from-parents.js'
import { elementCount } from '../../dist/src/base/core/tensor.js'
import { checkInputs } from '../../dist/src/runtime/node/tensors.js'
import { LazyTensorResult } from '../../dist/src/runtime/wire/tensor-result.js'
import { decodeValue, encodeList, encodeValue } from '../../dist/src/runtime/wire/values.js'
import { damaged, holds, jsonPieces } from './request-support.js'

const arrays = {
  uint8: (values) => Uint8Array.from(values),
  float32: (values) => Float32Array.from(values),
  int64: (values) => BigInt64Array.from(values, BigInt),
  string: (values) => values.map(String),
}
const tensor = fc
  .tuple(fc.constantFrom(...Object.keys(arrays)), fc.array(fc.nat(3), { maxLength: 3 }))
  .map(([type, dims]) => {
    const values = Array.from({ length: elementCount(dims) }, (_, index) => index)
    return { type, dims, data: arrays[type](values) }
  })
const tensors = fc.dictionary(fc.constantFrom('x', 'é', '"'), tensor, { noNullPrototype: true })
const encodedTensors = tensors.map((it) => encodeValue(new LazyTensorResult(it)))
const encodedBytes = fc.uint8Array().map((it) => encodeValue(Buffer.from(it)))
const encodedList = fc
  .array(fc.oneof(encodedTensors, encodedBytes), { maxLength: 3 })
  .map(encodeList)

function decodeUnlessDamaged(bytes) {
  try {
    return decodeValue(bytes)
  } catch (error) {
    strictEqual(error.message, "A node's result cannot be read.")
    return undefined
  }
}

t.test('tensors come back as they went', (t) =>
  holds(t, 100, tensors, (sent) => {
    deepStrictEqual(decodeValue(encodeValue(new LazyTensorResult(sent))).tensors, sent)
  }),
)

t.test('damaged bytes give whole tensors or the one error', (t) =>
  holds(t, 600, damaged(fc.oneof(encodedTensors, encodedList), jsonPieces), (bytes) => {
    for (const item of [decodeUnlessDamaged(bytes)].flat()) {
      for (const { data, dims } of Object.values(item?.tensors ?? {})) {
        strictEqual(data.length, elementCount(dims))
      }
    }
  }),
)

t.test('a value that is cut short is never filled from the memory behind it', (t) => {
  const encoded = fc.oneof(encodedTensors, fc.jsonValue().map(encodeValue))
  return holds(t, 200, encoded, fc.noBias(fc.nat()), (bytes, cut) => {
    strictEqual(decodeUnlessDamaged(bytes.subarray(0, cut % bytes.length)), undefined)
  })
})

t.test("any parent's result gives a tensor, or an error that explains", (t) => {
  const key = fc.constantFrom(
    'x',
    'inputs',
    'outputs',
    'instances',
    'type',
    'dims',
    'data',
    'tensors',
  )
  const loose = fc.anything({ key, maxDepth: 3, withTypedArray: true, withBigInt: true })
  const declared = fc.record({ type: fc.constant('float32'), dims: fc.array(loose), data: loose })
  const signature = [{ name: 'x', type: 'float32', shape: [] }]
  return holds(t, 400, fc.oneof(loose, tensor, tensors, declared), (body) => {
    let x
    try {
      const inputs = inputsFromParents({ parents: ['a'], body, fields: {} }, signature, 1000)
      x = checkInputs(inputs, signature).x
    } catch (error) {
      ok(error.statusCode === 400 || /model (needs|expects)/.test(error.message), error)
      return
    }
    strictEqual(x.data.length, elementCount(x.dims))
  })
})
