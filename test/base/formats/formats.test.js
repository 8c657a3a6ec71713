import fc from 'fast-check'
import t from 'tap'
import { charsetOf, parsePythonJson, toJson } from '../../../dist/src/base/formats/body.js'
import { typeOfFile } from '../../../dist/src/base/formats/file-types.js'
import { parseUrlEncoded } from '../../../dist/src/base/formats/forms.js'

t.test('ordinary values are written as JSON.stringify writes them', async (t) => {
  const property = fc.property(fc.jsonValue(), (value) => toJson(value) === JSON.stringify(value))
  t.doesNotThrow(() => fc.assert(property, { seed: 4, numRuns: 1000 }))
  const awkward = { gone: undefined, list: [undefined, () => {}], when: new Date(0) }
  t.equal(toJson(awkward), JSON.stringify(awkward))
})

t.test('what JSON.stringify would lose or reject is kept', async (t) => {
  const value = {
    big: [2n ** 63n - 1n],
    typed: Float32Array.of(0.5, Number.NaN, Number.NEGATIVE_INFINITY),
    bytes: Buffer.of(1, 2),
    ordered: new Map([
      ['9', 0.9],
      ['1', 0.1],
    ]),
  }
  t.equal(
    toJson(value),
    '{"big":[9223372036854775807],"typed":[0.5,"NaN","-Infinity"],"bytes":[1,2],"ordered":{"9":0.9,"1":0.1}}',
  )
  const loop = {}
  loop.self = loop
  t.throws(() => toJson(loop), /refers to itself/)
})

t.test('a long number keeps its digits, unless it has an exponent', async (t) => {
  t.strictSame(parsePythonJson('[9007199254740993, 1000000000000000e2, 1000000000000000E2]'), [
    9007199254740993n,
    1e17,
    1e17,
  ])
})

t.test('forms read as URLSearchParams writes them', async (t) => {
  const text = fc.string({ unit: 'grapheme', maxLength: 8 })
  const property = fc.property(fc.array(fc.tuple(text, text), { maxLength: 4 }), (pairs) => {
    const parts = parseUrlEncoded(Buffer.from(new URLSearchParams(pairs).toString()))
    return (
      JSON.stringify(parts.map(({ name, bytes }) => [name, bytes.toString()])) ===
      JSON.stringify(pairs)
    )
  })
  t.doesNotThrow(() => fc.assert(property, { seed: 5, numRuns: 500 }))
  t.strictSame([...parseUrlEncoded(Buffer.from('data=%ff%00%zz'))[0].bytes], [255, 0, 37, 122, 122])
})

t.test("a Content-Type's charset is read as people type it", async (t) => {
  for (const [header, charset] of [
    [undefined, undefined],
    ['application/json', undefined],
    ['text/plain;charset=UTF-8', 'utf-8'],
    ['text/plain; format=flowed; Charset="ISO-8859-1"', 'iso-8859-1'],
    ["text/plain ; charset = 'latin1'", 'latin1'],
    ['text/plain; charset=us-ascii (Plain text)', 'us-ascii'],
    ['text/plain; charset= "utf-8" ; format=flowed', 'utf-8'],
    ['text/plain; charset=utf-8"', 'utf-8'],
    ['json; charset=utf-16', 'utf-16'],
    ['image/png; charset=binary', undefined],
    ['text/plain; charset=', undefined],
    ['multipart/form-data; boundary="a;charset=b"', undefined],
  ]) {
    t.equal(charsetOf(header), charset, String(header))
  }
})

t.test("a file's ending gives its type, unless its content is a better guide", async (t) => {
  const types = {
    'a.JPG': 'image/jpeg',
    'a.json': 'application/json',
    'a.ndjson': 'application/jsonlines',
    'a.csv': 'text/csv',
    'a.tsv': 'text/tab-separated-values',
    'a.txt': 'text/plain',
    'a.xml': 'application/xml',
    'a.npy': 'application/x-npy',
    'a.wav': 'audio/wav',
    'a.flac': 'audio/flac',
    'a.jfif': 'image/jpeg',
    'a.csv.gz': 'application/gzip',
    'a.log': undefined,
    'a.bin': undefined,
    json: undefined,
  }
  for (const [name, type] of Object.entries(types)) t.equal(typeOfFile(name), type, name)
})
