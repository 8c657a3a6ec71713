// The rules that both kinds of YAML file share.
import { join } from 'node:path'
import t from 'tap'
import { parseSpec } from '../../../dist/src/artifacts/spec/parse-spec.js'
import { readModelConfig } from '../../../dist/src/base/config/model-config.js'
import { tempFolder } from '../../support/files.js'
import { failureOf } from '../../support/sources.js'

const repeat = (length, line) => Array.from({ length }, (_, at) => line(at)).join('')

/** Each reads `text`, and gives the value that has the anchor `wanted`. */
const readers = {
  async spec(_, text) {
    const rest = 'dag: { a: [b] }\nnodes: { b: { when: a, otherwise: *wanted } }'
    return (await parseSpec(`${text}\n${rest}`, 'f.yaml')).nodes[1].otherwise.value
  },
  async 'model config'(t, text) {
    const folder = tempFolder(t, { 'f.yaml': `${text}\nhandler: *wanted` })
    return (await readModelConfig(join(folder, 'f.yaml'))).document.handler
  },
}

for (const [kind, read] of Object.entries(readers)) {
  t.test(`a ${kind} follows aliases and merges`, async (t) => {
    const merged = 'x: &x { a: 1, b: [2] }\ny: &wanted { <<: *x, a: 3, c: *x }'
    t.strictSame(await read(t, merged), { a: 3, b: [2], c: { a: 1, b: [2] } })
    t.strictSame(await read(t, 'x: [&v 1, &v 2]\ny: &wanted [*v]'), [2], 'the latest anchor')
    const many = await read(t, `x: &x 7\ny: &wanted [${'*x,'.repeat(5000)}]`)
    t.strictSame(many, Array(5000).fill(7))
  })

  t.test(`a ${kind} may hold 20,000 labels`, async (t) => {
    const labels = await read(t, `labels: &wanted\n${repeat(20_000, (at) => `  - c${at}\n`)}`)
    t.equal(labels[19_999], 'c19999')
  })

  t.test(`a ${kind} past a limit is rejected, with the line`, async (t) => {
    const chained = (length, wrap) =>
      `v0: &v0 { k: 1 }\n${repeat(length, (at) => `v${at + 1}: &v${at + 1} ${wrap(`*v${at}`)}\n`)}`
    for (const [text, expected] of [
      ['#'.repeat(2 ** 19), /larger than 512 KiB, the limit/],
      [`x: [${'1,'.repeat(50_000)}]`, /f\.yaml:1\b.*more than 100000 values/],
      [chained(60, (it) => `[${it}, ${it}]`), /f\.yaml:1\d\b.*aliases written out/],
      [chained(60, (it) => `{ <<: [${it}, ${it}] }`), /aliases written out/],
      [`x: ${'['.repeat(100_000)}`, /f\.yaml:1\b.*more than 100 deep/],
      [chained(101, (it) => `[${it}]`), /f\.yaml:100\b.*more than 100 deep/],
      ['x: 1\ny: &y [*y]', /f\.yaml:2\b.*\*y needs a value marked &y/],
      ['x: 1\ny: {{ size }}', /f\.yaml:2\b.*A key must be one name/],
      ['x:\n\ty: 1', /f\.yaml:2\b.*Tabs are not allowed/],
      [Buffer.from('x: 1', 'utf16le').toString(), /UTF-16 with no BOM/],
    ]) {
      const { message, detail } = await failureOf(read(t, text))
      t.match(`${message} ${detail}`, expected)
    }
  })
}

t.test('other work gets turns while a long file is read', async (t) => {
  let turns = 0
  let ticker = setImmediate(function tick() {
    turns += 1
    ticker = setImmediate(tick)
  })
  await readers.spec(t, `x: &wanted [${'1,'.repeat(20_000)}]`)
  clearImmediate(ticker)
  t.ok(turns >= 20, `${turns} turns`)
})

t.test('a URL in the wrong place is quoted without its secrets', async (t) => {
  const url = 'https://me:secret@host/m.mar?signature=secret'
  for (const line of [`m: ${url}`, `m: { model: "${url}" }`, `m: { url ${url} }`, `${url}`]) {
    const failure = await failureOf(parseSpec(`models:\n  ${line}\ndag: { m: [] }`, 'f.yaml'))
    t.notMatch(JSON.stringify(failure), 'secret', line)
  }
})
