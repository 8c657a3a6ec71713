import t from 'tap'
import { metricValue } from '../../support/control.js'
import { answerBy, sendFeedback, untilOver } from '../../support/deploying.js'
import { lenient, row, serveLive } from './rollout-support.js'

const models = ['graph', 'kept', 'rated'].map((name) => `${name}=one.onnx`)
const { server, rollOut } = await serveLive(t, models)

t.test("a graph goes through shadow and canary to default, despite clients' errors", async (t) => {
  let sent = 0
  const send = () => server.predict('graph', ++sent % 3 === 0 ? { inputs: { z: [1] } } : row)
  const rollout = { ...lenient, canary: undefined }
  const { report, steps, counts, seen } = await rollOut('graph', 'two.onnx', rollout, send)
  t.equal(report.status, 'deployed')
  t.strictSame(steps, ['shadow 100 0', 'canary 5 0', 'canary 25 0', 'canary 100 0'])
  t.strictSame(
    seen.filter((it) => !it.startsWith('400')),
    ['200 1.0', '200 2.0'],
  )
  const labels = { model_name: 'graph', model_version: '2.0', outcome: 'ok' }
  const counted = metricValue(await server.scrape(), 'ortserve_requests_total', labels)
  t.equal(counted, counts['200 2.0'], 'copies are not counted')
})

t.test('a version that returns NaN is rolled back before a client sees it', async (t) => {
  const { report, seen } = await rollOut('kept', 'nan.onnx', lenient)
  t.match(report, { status: 'failed', error: /^Shadow 100%: It failed .* holds NaN/ })
  t.strictSame(seen, ['200 1.0'])
  t.equal((await server.manage('GET', '/models/kept/all')).body.length, 1)
})

t.test('a version can stop at a share, to be rated', async (t) => {
  const traffic = { stickyHeader: 'x-user', retire: true }
  const rollout = { ...lenient, canary: [15, 25, 100], percent: '20%' }
  const { report, steps } = await rollOut('rated', 'two.onnx', rollout, undefined, { traffic })
  t.strictSame(steps, ['shadow 100 0', 'canary 15 0', 'canary 20 0'])
  t.hasStrict(report, { status: 'deployed', traffic: { percent: 20, battles: 0 } })
  t.hasStrict((await server.manage('GET', '/models/rated/traffic')).body, {
    weights: { '1.0': 80, '2.0': 20 },
    stickyHeader: 'x-user',
    retire: { confidence: 0.95 },
  })
  const by = (version) => answerBy(server, 'rated', version, row)
  for (let battle = 0; battle < 12; battle++)
    await sendFeedback(server, 'rated', await by('1.0'), await by('2.0'))
  t.hasStrict(await untilOver(server, report.id), {
    status: 'inactive',
    traffic: { battles: 12, wins: 0 },
  })
})
