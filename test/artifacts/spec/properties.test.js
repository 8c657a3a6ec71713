import assert from 'node:assert/strict'
import fc from 'fast-check'
import t from 'tap'
import { stringify } from 'yaml'
import { parseSpec } from '../../../dist/src/artifacts/spec/parse-spec.js'
import { explain, ServeError } from '../../../dist/src/base/core/errors.js'
import { scaled } from '../../support/search.js'
import { failureOf } from '../../support/sources.js'

const check = (runs, ...parts) =>
  fc.assert(fc.asyncProperty(...parts), { seed: 3, numRuns: scaled(runs) })

const name = fc.oneof(fc.stringMatching(/^[\w.é-]{1,8}$/), fc.constantFrom('1.0', 'true', 'null'))

/** `edges` point from earlier names to later ones, and the first name is the only start. */
const dag = fc.uniqueArray(name, { minLength: 3, maxLength: 15 }).chain((names) => {
  const parentsOf = (_, i) => fc.subarray(names.slice(0, i), { minLength: Math.min(i, 1) })
  return fc.record({
    names: fc.constant(names),
    order: fc.shuffledSubarray(names, { minLength: names.length }),
    edges: fc
      .tuple(...names.map(parentsOf))
      .map((lists) => lists.flatMap((parents, i) => parents.map((parent) => [parent, names[i]]))),
  })
})

const written = (order, edges) =>
  order.map((from) => [from, edges.filter(([it]) => it === from).map(([, to]) => to)])
const parse = (order, edges) =>
  parseSpec(stringify({ dag: new Map(written(order, edges)) }), 'w.yaml')

t.test('a DAG round-trips, with parents before their children', async (t) => {
  const property = async ({ names, order, edges }) => {
    const spec = await parse(order, edges)
    assert.deepEqual(spec.dag, written(order, edges))
    const sorted = spec.nodes.map((node) => node.name)
    assert.deepEqual(sorted.toSorted(), names.toSorted())
    for (const [from, to] of edges) assert.ok(sorted.indexOf(from) < sorted.indexOf(to))
    const down = spec.nodes.flatMap((node) => node.children.map((child) => [node.name, child]))
    const up = spec.nodes.flatMap((node) => node.parents.map((parent) => [parent, node.name]))
    for (const found of [down, up]) assert.deepEqual(found.sort(), edges.toSorted())
  }
  await t.resolves(check(30, dag, property))
})

t.test('one more edge gives the error that it should, or none', async (t) => {
  const seen = new Set()
  const property = async ({ names, order, edges }, i, j) => {
    const [from, to] = [names[i % names.length], names[j % names.length]]
    const below = new Set([to])
    for (const [parent, child] of edges) if (below.has(parent)) below.add(child)
    const [, expected] =
      [
        [from === to, 'Self loop exception'],
        [edges.some(([a, b]) => a === from && b === to), 'loop exception'],
        [to === names[0], 'DAG should have only one start node'],
        [below.has(from), 'Not a valid DAG'],
      ].find(([applies]) => applies) ?? []
    seen.add(expected)
    const all = [...edges, [from, to]]
    if (expected === undefined) return void (await parse(order, all))

    const { code, message, detail } = await failureOf(parse(order, all))
    assert.deepEqual([code, message], ['INVALID_DAG', expected])
    const cycle = /in dag, (.*) is a cycle/.exec(detail)?.[1].split(' -> ') ?? []
    assert.equal(cycle.at(0), cycle.at(-1))
    for (let k = 1; k < cycle.length; k++) {
      assert.ok(all.some(([a, b]) => a === cycle[k - 1] && b === cycle[k]))
    }
  }
  await check(60, dag, fc.nat(), fc.nat(), property)
  t.equal(seen.size, 5, 'each outcome came up')
})

t.test('any text parses, or is rejected with its line', async (t) => {
  const valid = `models:
  batch-size: 4
  m: &m { url: m.mar, when: 'a.x[0] == "y"', otherwise: [1] }
  n: { <<: *m, map: a.list }
  r: { model: r, version: 1.0 }
dag:
  a: [m, n]
  m: r
nodes:
  r:
    when: not m["k"]
`
  const scrap = fc.oneof(
    fc.constantFrom(
      ...'\n\t :-[]{},&*!|>?#"\'%.',
      '',
      '\n  ',
      '*m',
      '<<: ',
      '? ',
      '!!set ',
      '---\n',
    ),
    fc.string({ unit: 'binary', maxLength: 3 }),
  )
  const edited = fc
    .array(fc.tuple(fc.nat(valid.length), fc.nat(8), scrap), { maxLength: 3 })
    .map((edits) =>
      edits.reduce((text, [at, cut, add]) => text.slice(0, at) + add + text.slice(at + cut), valid),
    )
  const outcomes = new Set()
  await check(
    300,
    fc.oneof({ arbitrary: edited, weight: 9 }, { arbitrary: fc.string(), weight: 1 }),
    async (text) => {
      try {
        outcomes.add((await parseSpec(text, 'w.yaml')).nodes.length > 0)
      } catch (error) {
        if (!(error instanceof ServeError)) throw error
        assert.match(explain(error), /w\.yaml:\d+: /)
        outcomes.add(error.code)
      }
    },
  )
  t.strictSame([...outcomes].sort(), ['INVALID_DAG', 'INVALID_WORKFLOW', true])
})
