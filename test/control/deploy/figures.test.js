import fc from 'fast-check'
import t from 'tap'
import {
  curveOf,
  levelOf,
  measure,
  spreadOf,
  standardErrorOf,
} from '../../../dist/src/base/telemetry/load-test.js'
import { rollbackReason } from '../../../dist/src/control/deploy/canary-analysis.js'
import {
  differenceOf,
  matchesLabel,
  problemIn,
  scoreIn,
} from '../../../dist/src/control/deploy/response-checks.js'
import { stressPercents } from '../../../dist/src/control/deploy/stages/load-tests.js'
import { withWin } from '../../../dist/src/serving/traffic/battles.js'
import { CanaryRun } from '../../../dist/src/serving/traffic/canary-run.js'
import { applyRule, standingsOf } from '../../../dist/src/serving/traffic/ratings.js'
import { ResponseLog } from '../../../dist/src/serving/traffic/response-log.js'
import { drawVersion } from '../../../dist/src/serving/traffic/router.js'
import { FakeClock } from '../../support/clock.js'
import { seeded } from '../../support/deploying.js'
import { contest } from './contest.js'

t.test('percentiles are interpolated linearly', async (t) => {
  const spread = spreadOf([3047.6, 2387.4, 2393.8, 2509.4, 2299.1], stressPercents)
  t.strictSame(Object.keys(spread).join(), 'mean,p5,p10,p20,p30,p40,p50,p60,p70,p80,p90,p95,p99')
  t.hasStrict(spread, { p5: 2316.76, p50: 2393.8, p90: 2832.32, p99: 3026.072, mean: 2527.46 })
  t.strictSame(spreadOf([], [50]), { mean: null, p50: null })
  fc.assert(
    fc.property(fc.array(fc.integer({ min: 0, max: 1e6 }), { minLength: 1 }), (times) => {
      const { mean: _, ...rest } = spreadOf(times, [0, ...stressPercents, 100])
      const figures = Object.values(rest)
      const isRising = figures.every((it, at) => at === 0 || it >= figures[at - 1])
      return isRising && rest.p0 === Math.min(...times) && rest.p100 === Math.max(...times)
    }),
    { seed: 9 },
  )
})

t.test('the standard error of 0.4896 of 5,000 is 0.00707', async (t) => {
  const scores = Array.from({ length: 5000 }, (_, at) => Number(at < 2448))
  t.equal(standardErrorOf(scores).toFixed(5), '0.00707')
})

t.test(
  'a closed loop on one worker of 10 ms gives 100 a second, and a latency that grows',
  async (t) => {
    const levels = []
    for (const concurrency of [1, 4]) {
      const clock = new FakeClock()
      let freeAt = 0
      const send = () =>
        new Promise((resolve) => {
          freeAt = Math.max(freeAt, clock.now()) + 10
          clock.after(freeAt - clock.now(), () => resolve())
        })
      const measured = measure(send, { concurrency, requests: 40 }, clock)
      for (let step = 0; step < 40; step++) await clock.advance(10)
      levels.push(levelOf(concurrency, await measured))
    }
    t.hasStrict(levels, [
      { requests: 40, failed: 0, throughput: 100, latencyMs: { p50: 10 } },
      { requests: 40, failed: 0, throughput: 100, latencyMs: { p50: 40 } },
    ])
    t.strictSame(curveOf(levels, 20).withinBudget, {
      budgetMs: 20,
      concurrency: 1,
      throughput: 100,
    })
    t.strictSame(curveOf(levels, 5).withinBudget, { budgetMs: 5, concurrency: null, throughput: 0 })
  },
)

t.test('the last version with traffic is never retired, however it loses', async (t) => {
  const { record } = contest({ strong: 9, weak: 1 }, 1000, seeded(1))
  const wins = [['weak', 'strong', 1e6]]
  t.strictSame(applyRule(record, wins, ['weak', 'strong'], 0).weights, [['strong', 1]])
})

t.test('ratings are on the Elo scale, and their intervals hold the truth', async (t) => {
  const two = standingsOf([
    ['a', 'b', 100_000],
    ['b', 'a', 10_000],
  ])
  t.hasStrict(two.get('a'), { battles: 110_000, wins: 100_000, winRatio: 0.9091, rating: 1200 })
  t.equal(two.get('b').rating, 800)
  t.ok(Number.isFinite(standingsOf([['a', 'b', 1e6]]).get('a').rating), 'even if it is unbeaten')
  const truth = { a: 1100, b: 1000, c: 900 }
  let held = 0
  for (let seed = 0; seed < 400; seed++) {
    const random = seeded(seed)
    let wins = []
    for (const [one, other] of Array(100)
      .fill([
        ['a', 'b'],
        ['b', 'c'],
      ])
      .flat()) {
      const hasWon = random() < 1 / (1 + 10 ** ((truth[other] - truth[one]) / 400))
      wins = hasWon ? withWin(wins, one, other) : withWin(wins, other, one)
    }
    const [low, high] = standingsOf(wins).get('a').ratingInterval
    if (low <= truth.a && truth.a <= high) held += 1
  }
  t.ok(held >= 368 && held <= 392, `${held} of 400`)
})

t.test(
  'keys are divided by the weights, and move only to a version whose weight grows',
  async (t) => {
    const keys = Array.from({ length: 20_000 }, (_, at) => `user-${at}`)
    const draw = (b) =>
      keys.map((key) =>
        drawVersion(
          [
            ['a', 60],
            ['b', b],
            ['c', 30],
            ['d', 0],
          ],
          key,
          () => true,
        ),
      )
    const [before, after] = [draw(10), draw(40)]
    for (const [version, share] of Object.entries({ a: 0.6, b: 0.1, c: 0.3, d: 0 }))
      t.ok(
        Math.abs(before.filter((it) => it === version).length / keys.length - share) < 0.012,
        version,
      )
    t.ok(after.every((version, at) => version === before[at] || version === 'b'))
  },
)

t.test('a rollout objects to faults and to slowness, but not to chance', async (t) => {
  const limits = { requests: 50, maxErrorRate: 0.05, maxLatencyRatio: 1.5 }
  const times = (count, ms) => Array(count).fill(ms)
  const fine = {
    requests: 50,
    errors: 0,
    unconfirmed: { failed: 0, invalid: 0 },
    live: { requests: 500, failed: 0, invalid: 100 },
    timesMs: times(50, 100),
    waitingMs: [],
    liveTimesMs: times(50, 100),
  }
  const judge = (change, isOver = true, more = {}) =>
    rollbackReason({ ...fine, ...change }, { ...limits, ...more }, isOver)
  t.equal(judge({}), undefined)
  t.equal(judge({ errors: 2 }), undefined)
  t.match(judge({ errors: 3, requests: 3 }, false), /failed 3 of 3/)
  t.equal(judge({ errors: 1, requests: 1 }, false), undefined)
  t.equal(judge({ unconfirmed: { failed: 0, invalid: 15 } }), undefined)
  t.match(judge({ unconfirmed: { failed: 0, invalid: 25 } }), /25 of 50 .* live version 100 of 500/)
  t.match(judge({ unconfirmed: { failed: 3, invalid: 0 } }), /3 of 50 .* live version 0 of 500/)
  t.equal(judge({ timesMs: [...times(45, 100), ...times(5, 900)] }), undefined)
  t.match(
    judge({ timesMs: [...times(35, 100), ...times(15, 900)] }),
    /15 of its 50 .* p90 of 100 ms/,
  )
  t.equal(judge({ timesMs: times(3, 900) }, false), undefined)
  t.match(judge({ requests: 0, timesMs: [], waitingMs: times(3, 900) }), /3 of its 3/)
  t.match(judge({}, true, { maxP90Ms: 50 }), /maxP90Ms/)
})

t.test('a response is of no use if it is empty, or its numbers are not finite', async (t) => {
  const problemOf = (data) => problemIn({ contentType: 'text/plain', data }, false)
  const useless = {
    NaN: [
      '{"y":[[1,"NaN"]]}',
      '{\n  "y": NaN\n}',
      'nan',
      '[nan nan]',
      '1,NaN\n',
      '{"a":1}{"a":"NaN"}',
    ],
    ' Infinity': ['[1,"Infinity"]', 'inf'],
    '-Infinity': ['["-Infinity","-Infinity"]'],
    empty: ['', ' \n', 'null', '{"y":[null,null]}'],
  }
  for (const [problem, texts] of Object.entries(useless))
    for (const text of texts) t.match(problemOf(text), problem, text)
  const fine = [
    '[]',
    '0',
    '{"NaN": 0.9}',
    '[-0.1,"-Infinity"]',
    'NaN is no number',
    '["Nan", null]',
  ]
  for (const text of fine) t.equal(problemOf(text), undefined, text)
})

t.test('a rollback repeats only the requests that no worker has taken', async (t) => {
  const clock = new FakeClock()
  const [live, servable] = ['1.0', '2.0'].map((version) => ({ version, handlerKind: 'own' }))
  const lease = { servable, acquire: () => lease, release() {} }
  const trial = new CanaryRun(lease, problemIn, clock)
  const heard = []
  const request = (isTaken) => {
    const send = (to, { listener, onStart }) => {
      if (to === live) listener({ kind: 'done', payload: { data: '1' } })
      else if (isTaken) onStart()
      return () => listener({ kind: 'failed', failure: { code: 'CANCELLED' } })
    }
    trial.serve({ live, send }, ({ failure }, _, version) => heard.push([version, failure?.code]))
  }
  trial.begin({ kind: 'canary', percent: 100 })
  for (const isTaken of [...Array(5).fill(false), true, false]) request(isTaken)
  heard.length = 0
  trial.takeBack()
  t.strictSame(heard.splice(0), [['1.0', undefined]])
  await clock.advance(10_000)
  t.strictSame(heard, [['2.0', 'WORKER_HUNG']])
})

t.test('a request that has reached a reward model with effects is not sent again', async (t) => {
  const [live, servable] = ['1.0', '2.0'].map((version) => ({ version, handlerKind: 'built-in' }))
  const lease = {
    servable: Object.assign(servable, { capacity: 1 }),
    acquire: () => lease,
    release() {},
  }
  const trial = new CanaryRun(lease, problemIn, new FakeClock())
  const versionsAsked = (kind, hasEffects) => {
    const asked = []
    const send = (to, { listener, onStart, onEffects }) => {
      asked.push(to.version)
      onStart()
      if (hasEffects) onEffects()
      listener(
        to === live
          ? { kind: 'done', payload: { data: '1' } }
          : { kind: 'failed', failure: { message: 'No' } },
      )
    }
    trial.begin({ kind, percent: 100 })
    trial.serve({ live, send }, () => {})
    return asked.join()
  }
  for (let timed = 0; timed < 5; timed++) t.equal(versionsAsked('shadow', true), '1.0')
  t.equal(versionsAsked('shadow', false), '1.0,2.0')
  t.equal(versionsAsked('canary', false), '2.0,1.0')
  t.equal(versionsAsked('canary', true), '2.0')
})

t.test("a model's latest 200,000 responses are known, and no more are kept", async (t) => {
  const shelves = {}
  const get = ({ collection: shelf, key }) => shelves[shelf]?.[key]
  const set = ({ collection: shelf, key }, value) =>
    Object.assign(shelves, { [shelf]: { ...shelves[shelf], [key]: value } })
  const ledger = {
    get,
    list: (shelf) => Object.values(shelves[shelf]),
    transact: (_, change) => change({ get, set }),
  }
  const response = (id) => ({ version: '1.0', id: `${id}` })
  for (const [from, to] of [
    [0, 1500],
    [1500, 200_500],
  ]) {
    const log = new ResponseLog({ store: ledger, mayWrite: () => true, clock: new FakeClock() })
    for (let id = from; id < to; id++) log.add('m', response(id))
    await log.close()
  }
  const ids = await new ResponseLog({ store: ledger }).identify(
    'm',
    [999, 1000, 200_499].map(response),
  )
  t.strictSame([ids, ledger.list('answers/m').length], [[undefined, '1000', '200499'], 200])
})

t.test('answers are compared, matched with labels, and read for a score', async (t) => {
  t.equal(differenceOf({ y: [[3, 4]] }, { y: [[3, 4.5]] }), 0.1)
  t.equal(differenceOf({ cat: 1 }, { dog: 1 }), Math.SQRT2)
  t.equal(differenceOf('abcd', 'abcx'), 0.25)
  t.equal(differenceOf({ y: [1] }, { y: ['NaN'] }), 1)
  const right = [
    [{ cat: 0.2, dog: 0.8 }, 'dog'],
    [{ 3: 0.9 }, 3],
    [{ outputs: { y: [[0, 2, 1]] } }, 1],
    [{ predictions: [7] }, 7],
    ['yes\n', 'yes'],
    [{ text: 'hi', usage: {} }, 'hi'],
    [{ label: 'a', score: 1 }, 'a'],
    [{ y: [[1, 2]] }, [1, 2]],
    [{ label: 3, score: 9.5 }, 3],
    [{ outputs: { label: [2], probabilities: [[0.1, 0.2, 0.7]] } }, '2'],
    [1.5, '1.50'],
  ]
  for (const [response, label] of right) {
    t.ok(matchesLabel(response, label), JSON.stringify(response))
    t.notOk(matchesLabel(response, 'other'))
  }
  t.strictSame(
    [[0.5], { LABEL_0: 0.5 }, { outputs: { y: [[0.5]] } }].map((it) => scoreIn(it)),
    [0.5, 0.5, 0.5],
  )
  t.strictSame(
    [scoreIn({ good: 0.7, bad: 0.3 }, 'good'), scoreIn({ good: 0.7, bad: 0.3 })],
    [0.7, undefined],
  )
})
