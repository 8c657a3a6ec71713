// The real workflow, run and batcher, on a fake clock, with workers that the test scripts.
import { deepStrictEqual, ok, strictEqual } from 'node:assert'
import fc from 'fast-check'
import t from 'tap'
import { parseSpec } from '../../../dist/src/artifacts/spec/parse-spec.js'
import { decodeValue, encodeValue, valueType } from '../../../dist/src/runtime/wire/values.js'
import { Batcher } from '../../../dist/src/serving/scheduling/batcher.js'
import { Workflow } from '../../../dist/src/serving/workflows/workflow.js'
import { FakeClock } from '../../support/clock.js'
import { scaled } from '../../support/search.js'

const ignore = () => {}
const deaf = new Proxy({}, { get: () => ignore })

/** Each node answers "NAME(INPUTS)". `script(id)` may give an attempt's `ms`, its further `parts`, and a `status` to fail with. */
async function rig(
  yaml,
  script,
  { queueSize = 100, batchSize = 1, workers = 1, builtInHandler } = {},
) {
  const clock = new FakeClock()
  const spec = await parseSpec(yaml, 'workflow.yaml')
  const started = []
  const response = (name, { id, body, node }) => {
    const { status } = script(id)
    if (status)
      return { kind: 'failed', failure: { code: 'HANDLER_FAILED', status, message: 'scripted' } }
    let inputs = node.values.map(([, value]) => decodeValue(value))
    if (node.parents.length < 2)
      inputs = [node.parents.length === 0 ? body.toString() : decodeValue(body)]
    const text = `${name}(${inputs})`
    const payload = node.wantsValue
      ? { contentType: valueType, data: encodeValue(text) }
      : { contentType: 'text/plain', data: text }
    return { kind: 'done', payload }
  }
  const batchers = []
  const members = spec.nodes.map(({ name }) => {
    const limits = {
      batchSize,
      maxBatchDelayMs: 0,
      queueSize,
      clientTimeoutMs: 0,
      responseTimeoutMs: 120_000,
    }
    const batcher = new Batcher({
      clock,
      observer: deaf,
      limits,
      rejection: () => ({ code: 'UNAVAILABLE' }),
    })
    const run = async (requests, report, onProgress) => {
      started.push(...requests.map(({ id }) => ({ id, at: clock.now() })))
      const ms = Math.max(...requests.map(({ id }) => script(id).ms ?? 0))
      await new Promise((resolve) => clock.after(ms, resolve))
      for (const partMs of script(requests[0].id).parts ?? []) {
        onProgress()
        await new Promise((resolve) => clock.after(partMs, resolve))
      }
      for (const [index, request] of requests.entries()) report(index, response(name, request))
      return {}
    }
    for (let i = 0; i < workers; i++) batcher.attach({ run }, ignore)
    batchers.push(batcher)
    const status = () => ({ settings: { jobQueueBytes: 1e9, jobQueueSize: queueSize } })
    const infer = (request, listener) => batcher.submit(request, listener)
    return {
      servable: {
        version: '1.0',
        capacity: workers * batchSize,
        batchRoom: workers * batchSize,
        readyAt: 0,
        builtInHandler,
        settings: { responseTimeoutSec: 120 },
        status,
        infer,
      },
      start: async () => {},
    }
  })
  const workflow = new Workflow({
    name: 'w',
    files: { spec, digest: 'd' },
    group: { members },
    maxResponseBytes: 1e6,
    clock,
    logger: deaf,
    observe: () => deaf,
  })
  await workflow.start()
  const endings = []
  const submit = (id, journal) =>
    workflow.infer({ id, headers: {}, body: Buffer.from(id), journal }, (outcome, timing) => {
      endings.push({ id, at: clock.now(), ...outcome, timing, startedBefore: started.length })
    })
  const leftOver = () =>
    workflow.pending +
    clock.pendingTimers +
    batchers.reduce((sum, it) => sum + it.queued + it.running, 0)
  const starts = () => started.map(({ id, at }) => `${id}@${at}`)
  return { clock, spec, submit, started, starts, endings, leftOver }
}

t.test('branches run side by side, and runs overlap along the chain', async (t) => {
  const it = await rig('dag: {a: [b, c], b: [d], c: [d]}', () => ({ ms: 100 }))
  it.submit('r')
  it.submit('s')
  await it.clock.advance(400)
  t.strictSame(
    it.endings.map(({ at, payload }) => [at, payload.data]),
    [
      [300, 'd(b(a(r)),c(a(r)))'],
      [400, 'd(b(a(s)),c(a(s)))'],
    ],
  )
})

t.test('retries back off, each with its own id, and the last cause is kept', async (t) => {
  const it = await rig('models: {retry-attempts: 3}\ndag: {a: [b]}', () => ({ status: 503 }))
  it.submit('r')
  await it.clock.advance(10_000)
  t.strictSame(it.starts(), ['r:a:1@0', 'r:a:2@50', 'r:a:3@150', 'r:a:4@350'])
  t.strictSame(it.endings[0].failure, {
    code: 'NODE_FAILED',
    message: 'Error executing a',
    detail: 'In node a of request r, after 4 attempts: scripted',
  })
  t.match(it.endings[0].timing.nodes, [
    { state: 'failed', attempts: 4, ms: 350 },
    { state: 'pending', attempts: 0 },
  ])
})

t.test("a node's timeout-ms outranks the server's 120 s, however long it is", async (t) => {
  for (const [timeoutMs, ms] of [
    [600_000, 310_000],
    [1e10, 9e9],
  ]) {
    const it = await rig(`models: {timeout-ms: ${timeoutMs}}\ndag: {a: []}`, () => ({ ms }))
    it.submit('r')
    await it.clock.advance(ms)
    t.match(it.endings, [{ kind: 'done', at: ms }])
    t.strictSame(it.starts(), ['r:a:1@0'])
  }
})

t.test('each run of a long list has its own time, also for those who wait behind it', async (t) => {
  const parts = { 'long:a:1': Array(20).fill(9000), 'stuck:a:1': [9000, 60_000] }
  const script = (id) => ({ ms: 9000, parts: parts[id] })
  const it = await rig('models: {retry-attempts: 0}\ndag: {a: []}', script)
  for (const id of ['long', 'behind', 'stuck']) it.submit(id)
  await it.clock.advance(300_000)
  t.strictSame(
    it.endings.map(({ id, kind, at }) => [id, kind, at]),
    [
      ['long', 'done', 189_000],
      ['behind', 'done', 198_000],
      ['stuck', 'failed', 226_000],
    ],
  )
})

t.test('a text model has its responseTimeout, unless the spec gives another limit', async (t) => {
  for (const [spec, kind] of [
    ['', 'done'],
    ['models: {timeout-ms: 10000}', 'failed'],
  ]) {
    const it = await rig(`${spec}\ndag: {a: []}`, () => ({ ms: 30_000 }), {
      builtInHandler: { input: 'text' },
    })
    it.submit('r')
    await it.clock.advance(60_000)
    t.match(it.endings, [{ kind }])
  }
})

t.test('a backlog that the node is working off fails no run', async (t) => {
  const it = await rig('models: {timeout-ms: 1000, retry-attempts: 0}\ndag: {a: []}', () => ({
    ms: 900,
  }))
  for (const id of 'rstuv') it.submit(id)
  await it.clock.advance(4500)
  t.strictSame(
    it.endings.map(({ kind }) => kind),
    Array(5).fill('done'),
  )
})

t.test(
  'a node that answers nobody fails every run on time, and the queued ones never start',
  async (t) => {
    const it = await rig('models: {timeout-ms: 1000, retry-attempts: 0}\ndag: {a: []}', () => ({
      ms: 60_000,
    }))
    for (const id of 'rs') it.submit(id)
    await it.clock.advance(61_000)
    t.match(it.endings, [
      { at: 1000, failure: { detail: /timeout-ms \(1000\)$/ } },
      { at: 1000, failure: { detail: /still waiting for a worker/ } },
    ])
    t.strictSame(it.starts(), ['r:a:1@0'])
  },
)

t.test('overload is rejected at the door, and never by a queue inside', async (t) => {
  const it = await rig('dag: {a: [b], b: [c]}', (id) => ({ ms: id.includes(':c') ? 100 : 1 }), {
    queueSize: 1,
  })
  for (const id of 'rstuvw') it.submit(id)
  await it.clock.advance(1000)
  t.strictSame(
    it.endings.map(({ id, at, failure }) => `${id} ${failure ? `${failure.code}@${at}` : 'done'}`),
    ['v QUEUE_FULL@0', 'w QUEUE_FULL@0', 'r done', 's done', 't done', 'u done'],
  )
})

t.test(
  'a journal is written before the children start, and a later run goes on from it',
  async (t) => {
    const it = await rig('dag: {a: [b], b: [c]}', () => ({ ms: 10 }))
    const saved = []
    const save = (checkpoint) =>
      new Promise((resolve) => it.clock.after(5, () => resolve(saved.push(checkpoint))))
    const journal = { checkpoints: [], progress: ignore, save, onPark: ignore }
    it.submit('r', { ...journal, onPark: (park) => it.clock.after(20, park) })
    await it.clock.advance(100)
    t.match(it.endings, [{ at: 30, failure: { code: 'CANCELLED' } }], 'it parks when told to')

    it.submit('s', { ...journal, checkpoints: saved })
    await it.clock.advance(100)
    t.equal(it.endings[1].payload.data, 'c(b(a(r)))')
    t.strictSame(it.starts(), ['r:a:1@0', 'r:b:1@15', 's:c:1@100'])

    it.submit('t', {
      ...journal,
      checkpoints: saved.map((each) => ({ ...each, revision: 'other' })),
    })
    await it.clock.advance(100)
    t.equal(it.endings[2].payload.data, 'c(b(a(t)))', "another revision's results are not used")
  },
)

t.test('parking withdraws the calls that are still queued', async (t) => {
  const it = await rig('dag: {a: [b]}', () => ({ ms: 100 }))
  const journal = {
    checkpoints: [],
    progress: ignore,
    save: async () => {},
    onPark: (park) => it.clock.after(50, park),
  }
  for (const id of 'rst') it.submit(id, journal)
  await it.clock.advance(1000)
  t.strictSame(
    it.endings.map(({ id, at }) => `${id}@${at}`),
    ['s@50', 't@50', 'r@100'],
  )
  t.strictSame([it.starts(), it.leftOver()], [['r:a:1@0'], 0])
})

/** Node n takes its parents from the bits of a number, among the nodes before it. */
function dagFrom(masks) {
  const children = [[]]
  for (const mask of masks) {
    const name = `n${children.length}`
    const chosen = children.filter((_, index) => mask & (1 << index))
    for (const list of chosen.length > 0 ? chosen : [children[mask % children.length]])
      list.push(name)
    children.push([])
  }
  return `dag:\n${children.map((list, index) => `  n${index}: [${list}]`).join('\n')}`
}

function rightAnswer({ nodes }, input) {
  const values = new Map()
  for (const { name, parents } of nodes)
    values.set(
      name,
      `${name}(${parents.length === 0 ? input : parents.map((it) => values.get(it))})`,
    )
  const ends = nodes
    .filter(({ children }) => children.length === 0)
    .map(({ name }) => [name, values.get(name)])
  return ends.length === 1 ? ends[0][1] : JSON.stringify(Object.fromEntries(ends))
}

t.test(
  'over random DAGs, faults and cancels, each run ends once, rightly, and leaves nothing',
  async (t) => {
    const defaults = fc.record({ ms: fc.nat(40) })
    const fault = fc.oneof(
      fc.record({ ms: fc.nat(40), status: fc.constantFrom(422, 500, 503) }),
      fc.constant({ ms: 700 }),
    )
    const scenario = fc.record({
      masks: fc.array(fc.nat(255), { maxLength: 8, size: 'max' }),
      retries: fc.nat(2),
      script: fc.func(fc.oneof({ arbitrary: defaults, weight: 10 }, fault)),
      runs: fc.array(
        fc.record({ at: fc.nat(150), cancelAfter: fc.option(fc.nat(200), { freq: 2 }) }),
        { minLength: 1, maxLength: 10, size: 'max' },
      ),
      options: fc.record({
        queueSize: fc.constantFrom(1, 100),
        batchSize: fc.constantFrom(1, 4),
        workers: fc.constantFrom(1, 2),
      }),
    })
    const seen = new Set()
    const property = fc.asyncProperty(
      scenario,
      async ({ masks, retries, script, runs, options }) => {
        const it = await rig(
          `models: {timeout-ms: 500, retry-attempts: ${retries}}\n${dagFrom(masks)}`,
          script,
          options,
        )
        for (const [index, { at, cancelAfter }] of runs.entries()) {
          it.clock.after(at, () => {
            const cancel = it.submit(`r${index}`)
            if (cancelAfter !== null) it.clock.after(cancelAfter, cancel)
          })
        }
        await it.clock.advance(100_000)

        deepStrictEqual(
          it.endings.map(({ id }) => id).sort(),
          runs.map((_, index) => `r${index}`).sort(),
        )
        strictEqual(it.leftOver(), 0)
        strictEqual(new Set(it.started.map(({ id }) => id)).size, it.started.length)
        const wasSlow = it.started.some(({ id }) => script(id).ms === 700)
        for (const { id, payload, failure, timing, startedBefore } of it.endings) {
          seen.add(failure?.status ?? failure?.code ?? 'done')
          const own = (list) => list.filter((start) => start.id.startsWith(`${id}:`))
          deepStrictEqual(own(it.started.slice(startedBefore)), [], 'nothing starts after the end')
          const { name, attempts } = timing.nodes?.find(({ state }) => state === 'failed') ?? {}
          if (payload) strictEqual(payload.data, rightAnswer(it.spec, id))
          else if (failure.code === 'QUEUE_FULL') deepStrictEqual(own(it.started), [])
          else if (failure.code === 'CANCELLED') ok(runs[id.slice(1)].cancelAfter !== null)
          else if (failure.status === 422)
            strictEqual(script(`${id}:${name}:${attempts}`).status, 422)
          else
            ok(
              attempts === 1 + retries &&
                (wasSlow || script(`${id}:${name}:${attempts}`).status >= 500),
            )
        }
      },
    )
    await t.resolves(fc.assert(property, { seed: 11, numRuns: scaled(80) }))
    t.strictSame(
      [...seen].sort(),
      [422, 'CANCELLED', 'NODE_FAILED', 'QUEUE_FULL', 'done'],
      'every ending was met',
    )
  },
)
