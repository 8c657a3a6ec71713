import t from 'tap'
import { call, serve } from '../../support/cli.js'
import { openApi } from '../../support/control.js'
import { answerBy } from '../../support/deploying.js'
import { grpcClient, requestFor } from '../../support/grpc-client.js'
import {
  judge,
  judgeNew,
  pairOf,
  report,
  responsesOf,
  serveVersions,
  setTraffic,
  statuses,
  versions,
} from './traffic-support.js'

const asText = { 'content-type': 'text/plain' }

t.test('weights divide the traffic, survive a crash, and go with set-default', async (t) => {
  const first = await serveVersions(t, Object.keys(versions))
  t.strictSame(await responsesOf(first, 1), ['one 1.0'])
  const set = await setTraffic(first, '{\n\t"weights": {\n\t\t"2.0": 3, "trois é": 1}\n}')
  t.strictSame(
    set.body.versions.map(({ status, percent }) => [status, percent]),
    [
      ['inactive', 0],
      ['deployed', 75],
      ['deployed', 25],
    ],
  )
  await first.stop('SIGKILL')

  const server = await serve(t, openApi, { cwd: first.cwd })
  t.strictSame(new Set(await responsesOf(server, 80)), new Set(['two 2.0', 'three trois é']))
  t.equal((await server.predict('m/1.0', 'x')).text, 'one', 'a client can still name a version')
  await server.manage('DELETE', '/models/m/2.0')
  t.strictSame((await report(server)).weights, { 'trois é': 1 })
  await server.manage('PUT', '/models/m/1.0/set-default')
  t.strictSame(new Set(await responsesOf(server, 10)), new Set(['one 1.0']))
})

t.test("a client's key keeps it on one version, over HTTP, gRPC and jobs", async (t) => {
  const server = await serveVersions(t)
  await setTraffic(server, { weights: { '1.0': 1, '2.0': 1 }, stickyHeader: 'X-User' })
  const user = (at) => ({ 'x-user': `u${at}` })
  const plain = await responsesOf(server, 20, user)
  t.equal(new Set(plain).size, 2)
  t.strictSame(await responsesOf(server, 20, user), plain)
  t.strictSame(
    await responsesOf(server, 20, (at) => ({ ...user(at), 'idempotency-key': `k${at}` })),
    plain,
  )
  t.strictSame(
    await responsesOf(server, 20, (at) => ({ 'idempotency-key': `k${at}` })),
    plain,
    'a repeat is the same job',
  )
  const grpc = grpcClient(t, server)
  for (const [at, expected] of plain.entries()) {
    const { texts, trailers } = await grpc.Predictions(requestFor('m', 'x'), { metadata: user(at) })
    t.equal(`${texts[0]} ${trailers['x-model-version']}`, expected)
  }
})

t.test(
  'bad weights and bad feedback are rejected with the cause, and change nothing',
  async (t) => {
    const server = await serveVersions(t)
    const rejections = [
      [{ weights: { '3.0': 1 } }, 404, /3.0 does not exist/],
      [{ weights: { '1.0': -1 } }, 400, /weights.1.0 must be a number from 0/],
      [{ weights: { '1.0': 0 } }, 400, /must give some version more than 0/],
      [{ weights: [90, 10] }, 400, /must be a map of versions/],
      [{ weight: {} }, 400, /Did you mean weights/],
      [{ retire: { confidence: 95 } }, 400, /retire.confidence must be a number from 0.5/],
      ['{"weights": {', 400, /not valid YAML or JSON/],
      ['', 400, /changes nothing/],
    ]
    for (const [body, status, text] of rejections)
      t.match(await setTraffic(server, body), { status, text })
    t.equal(
      (await server.manage('PUT', '/models/other/traffic', { body: { weights: {} } })).status,
      404,
    )
    t.match(await judgeNew(server, '1.0', '9'), { status: 404 })
    const half = { model: 'm', winner: { id: 'a', version: '1.0' } }
    t.match(await call(`${server.inference}/feedback`, { method: 'POST', body: half }), {
      status: 400,
      text: /loser.id is missing/,
    })
    t.match(await report(server), {
      weights: {},
      versions: [{ battles: 0, rating: null }, { battles: 0 }],
    })
  },
)

t.test('a response counts only if it was given, and once against each other version', async (t) => {
  const server = await serveVersions(t, Object.keys(versions))
  await setTraffic(server, { weights: { '1.0': 1, '2.0': 1 }, retire: true })
  const counts = async (...pair) => (await judge(server, pair)).body.recorded
  const side = (version, id) => ({ version, id })
  const sideOf = (version, { headers }) => side(version, headers.get('x-request-id'))
  const fresh = (version) => answerBy(server, 'm', version)
  await server.manage('POST', '/models?url=one&model_name=other&initial_workers=1')
  await server.manage('POST', '/models?url=two&model_name=other&initial_workers=1')

  for (let at = 0; at < 30; at++)
    t.equal(await counts(side('2.0', `a${at}`), side('1.0', `b${at}`)), false)
  const [winner, loser] = await pairOf(server, '2.0', '1.0')
  t.strictSame((await judge(server, [winner, side('1.0', 'none')])).body, {
    recorded: false,
    reason: 'Version 1.0 has no recent response with the x-request-id none.',
  })
  const notGiven = {
    "another version's": side('1.0', (await fresh('2.0')).id),
    "another model's": await answerBy(server, 'other', '1.0'),
    'a failure': sideOf('1.0', await server.predict('m/1.0', 'bad', { headers: asText })),
  }
  for (const [name, it] of Object.entries(notGiven)) t.equal(await counts(winner, it), false, name)

  t.equal(await counts(winner, loser), true)
  for (let at = 0; at < 30; at++) t.equal(await counts(await fresh('2.0'), loser), false)
  t.equal(await counts(winner, await fresh('1.0')), false)
  t.equal(await counts(loser, await fresh('2.0')), false)
  t.equal(await counts(await fresh('trois é'), loser), true)

  const named = await answerBy(server, 'm', '2.0', 'x', { headers: { 'x-request-id': 'my own' } })
  const { trailers } = await grpcClient(t, server).Predictions(requestFor('m', 'x'))
  const overGrpc = side(trailers['x-model-version'], trailers['x-request-id'])
  t.equal(await counts(await fresh('trois é'), named), true)
  t.equal(await counts(await fresh('trois é'), overGrpc), true)

  const asJob = () => answerBy(server, 'm', '1.0', 'x', { headers: { 'idempotency-key': 'k' } })
  const [once, again] = [await asJob(), await asJob()]
  t.equal(await counts(await fresh('2.0'), again), true)
  t.equal(await counts(await fresh('2.0'), once), false, "a job's response is one, however fetched")
  t.equal(await statuses(server), 'deployed,deployed,inactive')
  t.equal((await report(server)).versions[2].battles, 3)
})
