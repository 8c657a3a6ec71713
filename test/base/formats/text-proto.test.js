import fc from 'fast-check'
import t from 'tap'
import { ServeError } from '../../../dist/src/base/core/errors.js'
import { parseTextProto } from '../../../dist/src/base/formats/text-proto.js'

const parse = (text) => parseTextProto(text, 'c.pbtxt')
const pairsOf = ({ fields }) =>
  fields.map(({ name, value }) => [name, typeof value === 'string' ? value : pairsOf(value)])

function errorOf(read) {
  try {
    read()
  } catch (error) {
    if (error instanceof ServeError) return `${error.message}. ${error.detail ?? ''}`
    throw error
  }
}

t.test('reads each way to write the same message', async (t) => {
  const wanted = pairsOf(parse('id: "a#b" part { size: 1 size: -1 } part { }'))
  t.strictSame(wanted[0], ['id', 'a#b'])
  for (const text of [
    "id:'a#b';part:[{size:[1,-1]},{}]",
    '\ufeff# top\r\nid: "a" # half\r\n \'#b\',\r\npart < size: 1, size: -1; >\rpart: <>',
    'id:\u00a0"\\141\\x23\\u0062" none: [] part [ { size: [ 1, -1, ] }, < > ]',
  ]) {
    t.strictSame(pairsOf(parse(text)), wanted, text)
  }
  t.equal(parse(String.raw`s: "\303" "\251\n\"\\\U0001F600"`).text('s'), 'é\n"\\😀')
  t.strictSame(parse('n: [0, 12, 0x1F, 010, "7"]').integers('n'), [0, 12, 31, 8, 7])
  t.strictSame(
    ['k: B', 'k: 1', ''].map((text) => parse(text).choice('k', ['A', 'B'])),
    ['B', 'B', undefined],
  )
  const map = parse('m { key: "a" value { s: "1" } } m [{ value: { s: "2" }, key: "a" }]').map('m')
  t.equal(map.get('a').value.text('s'), '2')
})

t.test('an error names its line and its fix', async (t) => {
  for (const [text, fault] of [
    ['a: 1\nb {\n c: 2\n', /:2: .*never closed/],
    ['a: 1\r\n}', /:2: .*Expected a key, but found "}"/],
    ['a < b: 1 }', /Expected a key or >/],
    ['\n\na: "b\n"', /:3: .*closing quote/],
    ['a 1', /a colon or \{ after a/],
    ['a: [1 2]', /a comma or \]/],
    ['a:', /a value for a, but found the end/],
    ['a = 1', /colon in place/],
    ['a: “b”', /curly/],
    ['// note', /comment with #/],
    [`a: $\{SIZE}`, /template/],
    ['{"a": 1}', /not JSON/],
    ['a\0:\0', /UTF-16/],
    ['a: "C:\\models"', /\\m is no escape/],
    ['a {'.repeat(33), /nested more than 32/],
    [' '.repeat(300_000), /larger than 256 KiB/],
  ]) {
    t.match(
      errorOf(() => parse(text)),
      fault,
    )
  }
  t.match(
    errorOf(() => parse('n: 1\nn: 2').integer('n')),
    'c.pbtxt:2: n is set twice',
  )
  t.match(
    errorOf(() => parse('n: 1.5').integer('n')),
    'n must be a whole number',
  )
  t.match(
    errorOf(() => parse('n {}').integer('n')),
    'must be a value',
  )
  t.match(
    errorOf(() => parse('n: true').message('n')),
    'must be a block',
  )
})

t.test('reads back any message, however it is laid out', async (t) => {
  const name = fc.stringMatching(/^[a-z_][a-z\d_]{0,5}$/)
  const gap = fc.constantFrom(' ', '\n', '\r\n', '\t', ' # "}\n', ', ', ';')
  const scalar = fc
    .tuple(fc.string({ unit: 'grapheme', maxLength: 6 }), fc.boolean())
    .map(([value, isOctal]) => {
      const octal = [...Buffer.from(value)].map((byte) => `'\\${byte.toString(8)}'`)
      return { value, text: `: ${isOctal ? `''${octal.join(' ')}` : JSON.stringify(value)}` }
    })
  const { message } = fc.letrec((tie) => ({
    block: fc
      .tuple(tie('message'), fc.constantFrom(['{', '}'], [':<', '>']))
      .map(([{ value, text }, [open, close]]) => ({ value, text: open + text + close })),
    message: fc
      .array(fc.tuple(name, fc.oneof({ maxDepth: 3 }, scalar, tie('block')), gap), { maxLength: 3 })
      .map((fields) => ({
        value: fields.map(([key, { value }]) => [key, value]),
        text: fields.map(([key, { text }, after]) => key + text + after).join(''),
      })),
  }))
  const roundTrip = fc.property(
    message,
    ({ value, text }) => JSON.stringify(pairsOf(parse(text))) === JSON.stringify(value),
  )
  t.doesNotThrow(() => fc.assert(roundTrip, { seed: 7, numRuns: 300 }))

  const soup = fc.string({
    unit: fc.constantFrom(...'a1{}<>[]:,;"\'\\xU#\n -\ud800'),
    maxLength: 20,
  })
  const failsCleanly = fc.property(soup, (text) =>
    /^(c\.pbtxt:\d+: |$)/.test(errorOf(() => parse(text)) ?? ''),
  )
  t.doesNotThrow(() => fc.assert(failsCleanly, { seed: 7, numRuns: 2000 }))
})
