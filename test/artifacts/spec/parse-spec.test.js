import t from 'tap'
import { parseSpec } from '../../../dist/src/artifacts/spec/parse-spec.js'
import { failureOf } from '../../support/sources.js'

/** In these tables, `|` ends a line. */
const parse = (lines) => parseSpec(lines.replaceAll('|', '\n'), 'w.yaml')
const given = (fields) => JSON.parse(JSON.stringify(fields))
const byName = ({ nodes }) => Object.fromEntries(nodes.map((node) => [node.name, given(node)]))

t.test("TorchServe's form, with defaults on either side of the models", async (t) => {
  const spec = await parse(`models:
  min-workers: 1
  left:
    url: left.mar
    batch-size: "8"
  right: { url: right.onnx, handler: image_classifier, timeout-ms: 50 }
  spare:
    url: spare.mar
  max-workers: 2
  batch-size: 4
  max-batch-delay: 10000000
  retry-attempts: 0
  timeout-ms: 3_000
dag:
  left: [join]
  split: [left, right]
  right: join
`)
  const call = { retryAttempts: 0, timeoutMs: 3000 }
  const defaults = { minWorkers: 1, maxWorkers: 2, batchSize: 4, maxBatchDelayMs: 1e7, ...call }
  t.strictSame(spec.defaults, defaults)
  t.strictSame(given(spec.nodes), [
    {
      name: 'split',
      source: { kind: 'function' },
      origin: 'w.yaml:16',
      parents: [],
      children: ['left', 'right'],
      settings: call,
    },
    {
      name: 'left',
      source: { kind: 'url', url: 'left.mar' },
      origin: 'w.yaml:4',
      parents: ['split'],
      children: ['join'],
      settings: { ...defaults, batchSize: 8 },
    },
    {
      name: 'right',
      source: { kind: 'url', url: 'right.onnx', handler: 'image_classifier' },
      origin: 'w.yaml:6',
      parents: ['split'],
      children: ['join'],
      settings: { ...defaults, timeoutMs: 50 },
    },
    {
      name: 'join',
      source: { kind: 'function' },
      origin: 'w.yaml:15',
      parents: ['left', 'right'],
      children: [],
      settings: call,
    },
  ])
  t.strictSame(spec.dag, [
    ['left', ['join']],
    ['split', ['left', 'right']],
    ['right', ['join']],
  ])
  t.strictSame(spec.notes, ['w.yaml:8: dag does not name spare, so it is not loaded.'])
})

t.test('the forms of a dag', async (t) => {
  for (const [lines, names] of [
    ['dag:|  a: []', ['a']],
    ['models:|nodes:|dag:|  a:', ['a']],
    ['dag:|  a:|  - b|  - c', ['a', 'b', 'c']],
    ['dag:|  1.0: [true, 007]|  true: [no, 1e3]', ['1.0', 'true', '007', 'no', '1e3']],
    ['dag:|  __proto__: [constructor]', ['__proto__', 'constructor']],
    ['\ufeffdag:\r|\u00a0\u00a0a: [b]\r|', ['a', 'b']],
    ['{"dag": {"a": ["b"]}}', ['a', 'b']],
    ['dag:|  a: [b, c]|  b: &ends [d, e]|  c: *ends', ['a', 'b', 'c', 'd', 'e']],
  ]) {
    t.strictSame(
      (await parse(lines)).nodes.map(({ name }) => name),
      names,
      JSON.stringify(lines),
    )
  }
})

t.test('a registered model keeps its version as written, and its own workers', async (t) => {
  const { a } = byName(
    await parse(
      'models:|  batch-size: 4|  timeout-ms: 9|  a: {model: r, version: 1.0}|dag: {a: []}',
    ),
  )
  t.strictSame(a.source, { kind: 'registered', name: 'r', version: '1.0' })
  t.strictSame(a.settings, { timeoutMs: 9 })
})

t.test("a node's own worker count moves the inherited one", async (t) => {
  const { a, b, c } = byName(
    await parse(`models:
  min-workers: 2
  max-workers: 3
  a: { url: m, min-workers: 5 }
  b: { url: m }
dag: { a: [b, c] }
nodes:
  b: { max-workers: 1 }
  c: { max-workers: 4, batch-size: 2 }`),
  )
  t.strictSame(a.settings, { minWorkers: 5, maxWorkers: 5 })
  t.strictSame(b.settings, { minWorkers: 1, maxWorkers: 1 })
  t.strictSame(c.settings, { maxWorkers: 4, batchSize: 2 })
})

t.test('anchors and merge keys', async (t) => {
  const spec = await parse(`shared:
  - &slow { timeout-ms: 900, batch-size: 2 }
  - &wide { batch-size: 16, max-workers: 3 }
models:
  a: &a { batch-size: 5, <<: *slow, url: m.mar }
  b: { <<: [*slow, *wide], url: m.mar }
  c: *a
dag: { a: [b, c] }`)
  const { a, b, c } = byName(spec)
  t.strictSame(a.settings, { batchSize: 5, timeoutMs: 900 })
  t.strictSame(b.settings, { maxWorkers: 3, batchSize: 2, timeoutMs: 900 })
  t.strictSame(c.settings, a.settings)
  t.match(spec.notes, [/^w.yaml:1: shared .* not read/])
})

t.test(
  'settings under an unknown top-level key are rejected, and a description is not',
  async (t) => {
    const withDag = (lines) => parseSpec(`${lines}\ndag: {a: [b]}`, 'w.yaml')
    await t.rejects(withDag('steps: {b: {when: a.x}}'), {
      message: /steps .* its when would have no/,
    })
    await t.rejects(withDag('common: {timeout-ms: 5}'), { message: /common .* its timeout-ms/ })
    t.equal((await withDag('about: {owner: me}\nx: {timeout-ms: &t 5}')).notes.length, 2)
  },
)

const joinWith = (line) =>
  `dag: { a: [a.b, a-1, not, z], a.b: [z], a-1: [z], not: [z] }|nodes:|  z:|    ${line}`

t.test('conditions', async (t) => {
  for (const [text, parent, steps, test, value] of [
    ['a', 'a', [], 'present'],
    ['a.boxes', 'a', ['boxes'], 'present'],
    ['a.b.c', 'a.b', ['c'], 'present'],
    ['a["b"].c', 'a', ['b', 'c'], 'present'],
    ['not a-1.is-blank', 'a-1', ['is-blank'], 'absent'],
    ['not not', 'not', [], 'absent'],
    ['not == 1', 'not', [], '==', 1],
    ['a.outputs.y[0][10] >= 0.5', 'a', ['outputs', 'y', '0', '10'], '>=', 0.5],
    ['a["odd == key"][\'x]\']<-1e3', 'a', ['odd == key', 'x]'], '<', -1000],
    ['a.label == "say \\"hi\\""', 'a', ['label'], '==', 'say "hi"'],
    ["a.label != 'tabby cat'", 'a', ['label'], '!=', 'tabby cat'],
    ['a.label==café', 'a', ['label'], '==', 'café'],
    ['a == "1"', 'a', [], '==', '1'],
    ['a == True', 'a', [], '==', true],
    ['a != null', 'a', [], '!=', null],
    ['a <= .5', 'a', [], '<=', 0.5],
    ['a > "2024-01"', 'a', [], '>', '2024-01'],
  ]) {
    const { when } = byName(await parse(joinWith(`when: ${text}`))).z
    const found = [when.path.parent, when.path.steps, when.test, when.value]
    t.strictSame(found, [parent, steps, test, value], text)
  }
})

t.test('map and otherwise, in a model and under nodes', async (t) => {
  const { b, c } = byName(
    await parse(`models:
  b: { url: m, when: a.boxes, map: "a.boxes[0]", otherwise: { found: [], at: 2024-01-01 } }
dag: { a: [b, c] }
nodes:
  c: { when: a, otherwise: null }`),
  )
  t.strictSame(b.map, { parent: 'a', steps: ['boxes', '0'], text: 'a.boxes[0]' })
  t.strictSame(b.otherwise, { value: { found: [], at: '2024-01-01' } })
  t.strictSame(c.otherwise, { value: null })
})

t.test("TorchServe's DAG errors", async (t) => {
  const oneStart = 'DAG should have only one start node'
  for (const [lines, message, detail] of [
    ['a: [c]|  b: [c]', oneStart, /^w.yaml:3: .*a, b have no parent/],
    ['a: [b]|  b: [a]', oneStart, /^w.yaml:3: .*a -> b -> a is a cycle/],
    ['a: [b]|  b: [b]', 'Self loop exception', /^w.yaml:3: .*b lists itself/],
    ['a:|  - b|  - b', 'loop exception', /^w.yaml:4: .*a lists b twice/],
    [
      'end:|  a: [b]|  b: [c]|  c: [d]|  d: [b, end]',
      'Not a valid DAG',
      /:5: .* d -> b -> c -> d is/,
    ],
  ]) {
    const failure = await failureOf(parse(`dag:|  ${lines}`))
    t.hasStrict(failure, { code: 'INVALID_DAG', message }, lines)
    t.match(failure.detail, detail)
  }
})

t.test('what is not YAML', async (t) => {
  for (const [lines, line] of [
    ['dag:|\ta: [b]', 2],
    ['dag:|  a: [b]|   c: d: e', 3],
    ['dag: {a: []}|---|dag: {b: []}', 2],
    ['dag:|  a: *absent', 2],
    ['x: 1|y: &y [*y]', 2],
    [`dag: ${'['.repeat(20_000)}`, 1],
  ]) {
    const failure = await failureOf(parse(lines))
    t.hasStrict(failure, { code: 'INVALID_WORKFLOW', message: 'Failed to parse yaml.' })
    t.match(failure.detail, new RegExp(`^w.yaml:${line}: `), JSON.stringify(lines.slice(0, 30)))
  }
})

t.test('every other mistake has its line, its key and a fix', async (t) => {
  const models = (lines) => `dag: { a: [m] }|models:|  ${lines}`
  const model = (lines) => models(`m:|    ${lines}`)
  const node = (lines) => `dag: { a: [f] }|nodes:|  f:|    ${lines}`
  for (const [lines, line, expected] of [
    ['', 1, /no dag/],
    ['- a', 1, /no dag/],
    ['models:|dag:', 2, /dag is empty/],
    ['dag: [a, b]', 1, /dag must be a map, not a list/],
    ['dag:|  a: b, c', 2, /a must be a list of nodes.*\[first, second\]/],
    ['dag:|  a:|    b: [c]', 2, /a must be a list of nodes, not a map/],
    ['dag:|  a:|  - b|  -', 4, /dag.a\[1\] must be a name, not blank/],
    ['dag:|  a: [b/c]', 2, /"b\/c" is not a valid name/],
    ['dag:|  a: ["b\\n"]', 2, /not a valid name/],
    ['dag:|  1: [b]|  "1": [c]', 3, /1 is given twice.*w.yaml:2/],
    ['dag: {a: []}|model:', 2, /Did you mean models\?/],
    ['dag: {a: []}|timeout-ms: 5', 2, /Indent it under models/],
    [models('retry-attempts:'), 3, /retry-attempts must be a whole number.*not blank/],
    [models('batch-size: four'), 3, /batch-size must be a whole number.*not "four"/],
    [models('batch-size: 1.5'), 3, /batch-size must be a whole number/],
    [models('timeout-ms: 10s'), 3, /timeout-ms must be a number of milliseconds/],
    [models('timeout-ms: 0'), 3, /more than 0/],
    [models('batch_size: 4'), 3, /batch_size .*Did you mean batch-size\?/],
    [models('max-workers: 1|  min-workers: 2'), 4, /min-workers \(2\) is above max-workers \(1\)/],
    [models('m: m.mar'), 3, /Indent "url: FILE.mar" under m/],
    [models('m:'), 3, /Indent "url: FILE.mar" under m/],
    [models('unused: { url: u, batch-size: 0 }'), 3, /batch-size must be/],
    [models('m: { url: u, max-workers: 1 }|nodes:|  m: { min-workers: 2 }'), 5, /is above/],
    [models('m: { url: u, map: a }|nodes:|  m: { map: a }'), 5, /both models and nodes.*yaml:3/],
    [model('batch-size: 2'), 3, /the model m has no url/],
    [model('url:'), 4, /url must be text, not blank/],
    [
      model('url: u|    min-worker: 2'),
      5,
      /min-worker is not a known key.*Did you mean min-workers\?/,
    ],
    [model('url: u|    url: v'), 5, /url is given twice/],
    [model('url: u|    model: r'), 5, /model cannot go with url/],
    [model('url: u|    version: 2'), 5, /version cannot go with url/],
    [model('model: r|    handler: tensor'), 5, /handler cannot go with model/],
    [model('model: r|    batch-size: 2'), 5, /batch-size cannot be set for m/],
    [model('<<: 5'), 4, /<< must be a map/],
    [model('url: !!binary aGk='), 4, /!!binary is a YAML tag/],
    ['dag: { detect: [] }|nodes:|  detekt:', 3, /dag does not name.*Did you mean detect\?/],
    ['dag: { a: [] }|nodes:|  a:|    map: b', 4, /map .*start node.*Put a function node before/],
    [node('url: u'), 4, /nodes.f.url is not a known key/],
    [node('otherwise: []'), 4, /otherwise has no effect without when/],
    [node('when: a|    otherwise:'), 5, /otherwise must be a value/],
    [node('when:'), 4, /when must be text, not blank/],
    [node('when: !a.blank'), 4, /"when: not PATH"/],
    [node('when: f.x'), 4, /when: "f.x" does not start with a parent.*one of: a\./],
    [node('when: ab.x'), 4, /does not start with a parent/],
    [node('when: a.x = 1'), 4, /when: cannot read "= 1"/],
    [node('when: a.x === 1'), 4, /cannot read "= 1"/],
    [node('when: a.x[-1]'), 4, /cannot read "\[-1\]"/],
    [node('when: a.x =='), 4, /nothing follows ==/],
    [node('when: a.x > 0,5'), 4, /one number, such as 0.5/],
    [node('when: a.x == 1 and a.y'), 4, /use a function node/],
    [node('when: a.x == a.y'), 4, /cannot read "a.y"/],
    [node('when: a.x == None'), 4, /null/],
    [node('when: a.x == “cat”'), 4, /quoted text/],
    [node('when: a.x == "\\d"'), 4, /backslash/],
    [node('when: not a.x == 1'), 4, /takes only a path/],
    [node('map: a.x > 1'), 4, /map: cannot read "> 1"/],
  ]) {
    const { code, message, detail } = await failureOf(parse(lines))
    t.equal(`${code} ${message.split(': ')[0]}`, `INVALID_WORKFLOW w.yaml:${line}`, lines)
    t.match(`${message}. ${detail}`, expected)
  }
})

t.test('limits', async (t) => {
  const chain = (length) =>
    `dag:|${Array.from({ length: length - 1 }, (_, i) => `  n${i}: [n${i + 1}]`).join('|')}`
  t.equal((await parse(chain(1000))).nodes.at(-1).name, 'n999')
  t.match(await failureOf(parse(chain(1001))), { message: 'w.yaml:1001: dag has more than 1000' })
  const ring = await failureOf(parse(`${chain(1000)}|  n999: [n1]`))
  t.match(ring.detail, /n1 -> n2 .* -> \.\.\. -> n1 is a cycle/, 'a long cycle is abridged')

  const names = (prefix, length) => Array.from({ length }, (_, i) => prefix + i)
  const layers = (width) =>
    `dag:|  s: [${names('a', 100)}]|${names('a', 100)
      .map((it) => `  ${it}: [${names('b', width)}]|`)
      .join('')}`
  t.equal((await parse(layers(99))).nodes.at(-1).parents.length, 100)
  t.match(await failureOf(parse(layers(100))), { message: /more than 10000 edges, the limit/ })
})
