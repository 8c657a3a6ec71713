import { appendFileSync, statSync, truncateSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { PbfWriter } from 'pbf'
import t from 'tap'
import { encodeModel, floats } from '../../../dist/src/artifacts/onnx/encode.js'
import { readOutline } from '../../../dist/src/artifacts/onnx/model-files.js'
import { zipOf } from '../../support/archives.js'
import { tempFolder } from '../../support/files.js'
import { doubler, failureOf } from '../../support/sources.js'

const path = join(tempFolder(t), 'model.onnx')

function outlineOf(bytes) {
  writeFileSync(path, bytes)
  return readOutline(path)
}

function field(number, ...parts) {
  const out = new PbfWriter()
  out.writeBytesField(number, Buffer.concat(parts.map((part) => Buffer.from(part))))
  return out.finish()
}

const located = (name) => field(13, field(1, 'location'), field(2, name))
const externalTensor = (name) => Buffer.concat([located(name), Buffer.from([14 << 3, 1])])

t.test('finds operators and data files in subgraphs', async (t) => {
  const weight = (location) => ({ ...floats([1], [1]), location })
  const branch = (operator, location) => ({
    graph: {
      inputs: [],
      outputs: [],
      nodes: [[operator, [], []]],
      weights: { w: weight(location) },
    },
  })
  const branches = { then_branch: branch('Relu', 'a.bin'), else_branch: branch('Neg', 'b/c.bin') }
  const { operators, externalFiles } = await outlineOf(
    encodeModel({
      inputs: [],
      outputs: [],
      nodes: [['If', ['c'], ['y'], branches]],
      weights: { again: weight('a.bin'), inline: weight(undefined) },
    }),
  )
  t.strictSame([...operators].sort(), ['If', 'Neg', 'Relu'])
  t.strictSame(externalFiles, ['a.bin', 'b/c.bin'])
})

t.test('finds them in functions, constants and sparse initializers', async (t) => {
  const constant = [field(4, 'Constant'), field(5, field(5, externalTensor('constant.bin')))]
  const { operators, externalFiles } = await outlineOf(
    Buffer.concat([
      doubler(),
      field(25, field(7, ...constant), field(7, field(4, 'Erf'))),
      field(7, field(15, field(1, externalTensor('values')), field(2, externalTensor('indices')))),
      field(7, field(5, located('loaded-and-saved-inline.bin'))),
    ]),
  )
  t.strictSame([...operators], ['Mul', 'Constant', 'Erf'])
  t.strictSame(externalFiles, ['values', 'indices', 'constant.bin'])
})

t.test('reads a graph that is many windows long', async (t) => {
  const names = Array.from({ length: 20_000 }, (_, index) => `Operator${index}`)
  const nodes = names.map((name) => [name, ['x'], ['y']])
  const { operators } = await outlineOf(encodeModel({ inputs: [], outputs: [], nodes }))
  t.equal([...operators].join(), names.join())
})

t.test('skips 2 GB of weights without reading them', async (t) => {
  const header = (number, length) => {
    const out = new PbfWriter()
    out.writeVarint(number * 8 + 2)
    out.writeVarint(length)
    return out.finish()
  }
  const size = 2_000_000_000
  const headers = [header(7, size + 12), header(5, size + 6), header(9, size)]
  writeFileSync(path, Buffer.concat([doubler(), ...headers]))
  truncateSync(path, statSync(path).size + size)
  appendFileSync(path, field(7, field(1, field(4, 'AfterTheWeights'))))
  const before = process.resourceUsage().maxRSS
  t.strictSame([...(await readOutline(path)).operators], ['Mul', 'AfterTheWeights'])
  t.ok(process.resourceUsage().maxRSS - before < 200_000, 'peak memory grew by less than 200 MB')
})

t.test('calls a model that is cut anywhere truncated', async (t) => {
  const model = doubler('weights.bin')
  const details = new Set()
  for (let length = 2; length < model.length; length++) {
    const { code, detail } = await failureOf(outlineOf(model.subarray(0, length)))
    details.add(`${code} ${detail.split(':')[0]}`)
  }
  t.strictSame([...details], ['INVALID_MODEL The file is truncated'])
})

t.test('names what it was given in place of a model', async (t) => {
  for (const [content, cause] of [
    ['version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n', /git lfs pull/],
    ['<!DOCTYPE html><html>', /web page/],
    ['', /empty/],
    [zipOf({ 'archive/data.pkl': 'x' }), /PyTorch.*torch\.onnx\.export/],
    ['\x14\0\0\0ORTM', /ORT format/],
    ['{"weights": []}', /another format/],
  ]) {
    t.match(await failureOf(outlineOf(content)), {
      code: 'INVALID_MODEL',
      message: 'model.onnx is not a valid ONNX model',
      detail: cause,
    })
  }
  t.match(await failureOf(readOutline(`${path}.missing`)), { detail: /no such file/ })
})

t.test('rejects endless nesting', async (t) => {
  let graph = Buffer.alloc(0)
  for (let depth = 0; depth < 500; depth++) graph = field(1, field(5, field(6, graph)))
  const failure = await failureOf(outlineOf(Buffer.concat([doubler(), field(7, graph)])))
  t.match(failure.detail, /damaged/)
})
