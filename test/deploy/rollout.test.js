import t from 'tap'
import { call, serve } from '../support/cli.js'
import { openApi } from '../support/control.js'
import { answering, keepCalling, stageOf, submit, untilOver } from '../support/deploying.js'
import { modelFolder } from '../support/files.js'

const refusing = "Object.assign(new Error('bad input'), { statusCode: 400 })"
const handlers = {
  live: `body === 'bad' ? ${refusing} : [1]`,
  good: `body === 'bad' ? ${refusing} : [2]`,
  broken: "new Error('no such column')",
  slow: 'delay(300, [2])',
  hung: 'new Promise(() => {})',
}
const files = Object.assign(
  {},
  ...Object.entries(handlers).map(([name, it]) =>
    modelFolder(name, { handler: answering(it), yaml: 'maxBatchDelay: 0' }),
  ),
)
const text = { headers: { 'content-type': 'text/plain' } }
/** On a busy machine, only a version that is slow on purpose should be too slow. */
const lenient = { requests: 20, maxLatencyRatio: 1000, maxSeconds: 600 }

async function rollOut(
  server,
  source,
  rollout,
  send = () => server.predict('m', 'x', text),
  more = {},
) {
  const stop = keepCalling(send)
  const { id } = (await submit(server, { name: 'm', source, rollout, ...more })).body
  const report = await untilOver(server, id)
  return { report, steps: stageOf(report, 'rollout').result.steps, counts: await stop() }
}

const serveLive = (t) => serve(t, [...openApi, '--models', 'm=live'], { files })

t.test(
  "a good version goes through shadow and canary to default, despite callers' own errors",
  async (t) => {
    const server = await serveLive(t)
    let sent = 0
    const send = () => server.predict('m', ++sent % 3 === 0 ? 'bad' : 'x', text)
    const { report, steps, counts } = await rollOut(server, 'good', lenient, send)
    t.equal(report.status, 'deployed')
    t.same(
      steps.map(({ kind, percent, faults }) => `${kind} ${percent} ${faults}`),
      ['shadow 100 0', 'canary 5 0', 'canary 25 0', 'canary 100 0'],
    )
    t.same(
      Object.keys(counts)
        .filter((it) => !it.startsWith('400'))
        .sort(),
      ['200 1.0', '200 2.0'],
    )
    await server.stop('SIGKILL')
    const again = await serve(t, [...openApi, '--models', 'm=live'], { cwd: server.cwd })
    t.same((await again.predict('m', 'x', text)).body, [2])
  },
)

t.test(
  'a broken, a slow and a hung version are rolled back, and no caller gets an error',
  async (t) => {
    const server = await serveLive(t)
    const cases = [
      ['broken', lenient, /^Shadow 100%: It failed .* no such column/],
      ['broken', { ...lenient, shadow: false }, /^Canary 5%: It failed/],
      ['slow', { requests: 5, maxSeconds: 600 }, /^Shadow 100%: .* took over/],
      [
        'slow',
        { requests: 5, shadow: 0, canary: [30], maxP90Ms: 200 },
        /^Canary 30%: .* took over/,
      ],
      ['slow', { requests: 5, shadow: 0, canary: [100] }, /^Canary 100%: .* took over/],
      [
        'hung',
        { shadow: 0, canary: [50], maxSeconds: 1, maxP90Ms: 200 },
        /^Canary 50%: 4 of its 4 /,
      ],
    ]
    for (const [source, rollout, error] of cases) {
      const { report, counts } = await rollOut(server, source, rollout)
      t.match(report, { status: 'failed', error }, source)
      const allowed =
        source === 'slow' && rollout.shadow === 0 ? ['200 1.0', '200 2.0'] : ['200 1.0']
      t.same(Object.keys(counts).sort(), allowed)
      t.equal((await server.manage('GET', '/models/m/all')).body.length, 1)
    }
  },
)

t.test("a list's answer is all of one version, when the candidate fails on it", async (t) => {
  const server = await serveLive(t)
  const answers = new Set()
  const send = async () => {
    const answer = await call(`${server.inference}/invocations`, {
      method: 'POST',
      body: '1\n2\n3\n',
      headers: { 'content-type': 'application/jsonlines' },
    })
    answers.add(`${answer.headers.get('x-model-version')} ${answer.text.replaceAll('\n', '')}`)
    return answer
  }
  t.equal(
    (await rollOut(server, 'broken', { ...lenient, shadow: 0 }, send)).report.status,
    'failed',
  )
  t.equal((await rollOut(server, 'good', lenient, send)).report.status, 'deployed')
  t.same([...answers].sort(), ['1.0 [1][1][1]', '2.0 [2][2][2]'])
})

t.test('a version can stop at a share, to be rated', async (t) => {
  const server = await serveLive(t)
  const traffic = { stickyHeader: 'x-user', retire: true }
  const { report, steps } = await rollOut(
    server,
    'good',
    { ...lenient, percent: '20%' },
    undefined,
    { traffic },
  )
  t.same(
    steps.map(({ percent }) => percent),
    [100, 5, 20],
  )
  t.has(report, { status: 'deployed', traffic: { percent: 20, battles: 0 } })
  t.has((await server.manage('GET', '/models/m/traffic')).body, {
    weights: { '1.0': 80, '2.0': 20 },
    stickyHeader: 'x-user',
    retire: { confidence: 0.95 },
  })
  for (let id = 0; id < 12; id++) {
    const body = {
      model: 'm',
      winner: { id: `a${id}`, version: '1.0' },
      loser: { id: `b${id}`, version: '2.0' },
    }
    await call(`${server.inference}/feedback`, { method: 'POST', body })
  }
  t.has(await untilOver(server, report.id), {
    status: 'inactive',
    traffic: { battles: 12, wins: 0 },
  })
})
