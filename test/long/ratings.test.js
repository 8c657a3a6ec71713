// Comparisons and retirement across restarts.

import { existsSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import {
  files,
  judge,
  judgeNew,
  pairOf,
  report,
  responsesOf,
  serveVersions,
  setTraffic,
  statuses,
} from '../control/deploy/traffic-support.js'
import { serve } from '../support/cli.js'
import { openApi, until } from '../support/control.js'

t.test('a server that keeps no state writes nothing before its first battle', async (t) => {
  const server = await serve(t, ['one', 'two', '--disable-token-auth'], { files })
  await pairOf(server, '2.0', '1.0')
  await server.stop()
  t.notOk(existsSync(join(server.cwd, '.ortserve/ledger')))
  const again = await serve(t, ['one', 'two', '--disable-token-auth'], { cwd: server.cwd })
  t.strictSame((await judgeNew(again, '2.0', '1.0')).body, { recorded: true })
})

t.test('a pair counts once, also when it is sent at once and after a restart', async (t) => {
  const first = await serveVersions(t)
  const pair = await pairOf(first, '2.0', '1.0')
  const responses = await Promise.all(Array.from({ length: 8 }, () => judge(first, pair)))
  t.equal(responses.filter(({ body }) => body.recorded).length, 1)
  t.hasStrict((await judgeNew(first, '1.0', '1.0')).body, { recorded: false })
  const unjudged = await pairOf(first, '2.0', '1.0')
  await first.stop()
  const server = await serve(t, openApi, { cwd: first.cwd })
  t.hasStrict((await judge(server, pair)).body, { recorded: false })
  t.strictSame((await judge(server, unjudged)).body, { recorded: true })
  t.equal((await judge(server, pair.toReversed())).status, 409)
  for (let battle = 0; battle < 29; battle++) await judgeNew(server, '2.0', '1.0')
  const [one, two] = (await report(server)).versions
  t.hasStrict(
    one,
    { battles: 31, wins: 0, winRatio: 0, status: 'deployed' },
    'with no rule, none is retired',
  )
  t.ok(two.ratingInterval[0] > 1000 && one.ratingInterval[1] < 1000)
})

t.test('the rule takes a loser through inactive to torndown, across a restart', async (t) => {
  const first = await serveVersions(t)
  await setTraffic(first, { weights: { '1.0': 1, '2.0': 1 }, retire: true })
  const late = await Promise.all(Array.from({ length: 80 }, () => pairOf(first, '1.0', '2.0')))
  for (let pair = 0; pair < 12; pair++) await judgeNew(first, '2.0', '1.0')
  t.equal(await statuses(first), 'inactive,deployed')
  t.strictSame(new Set(await responsesOf(first, 20)), new Set(['two 2.0']))

  await setTraffic(first, { weights: { '1.0': 1, '2.0': 1 }, retire: { tearDownAfter: 0.5 } })
  t.equal(await statuses(first), 'deployed,deployed', 'a weight brings it back')
  await judgeNew(first, '2.0', '1.0')
  await first.stop('SIGKILL')
  const server = await serve(t, openApi, { cwd: first.cwd })
  await until(async () => (await statuses(server)) === 'deployed,torndown')
  t.equal((await server.describe('m')).modelVersion, '2.0', 'the default has moved')
  await Promise.all(late.map((pair) => judge(server, pair)))
  t.match((await report(server)).versions, [
    { version: '2.0', status: 'deployed' },
    { version: '1.0', status: 'torndown', battles: 93, retired: { reason: /lost 13 of 13/ } },
  ])
})
