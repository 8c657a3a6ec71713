import t from 'tap'
import { Batcher } from '../../../dist/src/serving/scheduling/batcher.js'
import { chooseNext } from '../../../dist/src/serving/scheduling/request-queue.js'
import { FakeClock } from '../../support/clock.js'

const runMs = 10
const ignore = () => {}

/** One worker that takes `runMs` for each request, on a fake clock. */
function rig(batchSize = 1, spread = false) {
  const clock = new FakeClock()
  const batches = []
  const batcher = new Batcher({
    clock,
    observer: { requestArrived: ignore, requestEnded: ignore, batchEnded: ignore },
    rejection: () => ({ code: 'UNAVAILABLE' }),
    limits: {
      batchSize,
      spread,
      maxBatchDelayMs: 0,
      queueSize: 100,
      queueBytes: 1e9,
      clientTimeoutMs: 0,
      responseTimeoutMs: 1e9,
    },
  })
  const run = async (requests, report) => {
    batches.push(requests.map(({ id }) => id).join(''))
    await new Promise((resolve) => clock.after(runMs * requests.length, resolve))
    for (const index of requests.keys()) report(index, { kind: 'done' })
    return { workerMs: runMs }
  }
  batcher.attach({ run }, ignore)
  return { clock, batcher, batches }
}

/** Offers ten times what the worker can do, for 1,000 runs. Gives the outcomes. */
async function overload(call, { clock, batcher } = rig()) {
  const outcomes = []
  for (let ms = 0; ms < 1000 * runMs; ms++) {
    const submit = (more) =>
      batcher.submit({ body: '', arrivedAt: clock.now(), ...more }, (it) => outcomes.push(it))
    call(submit, clock)
    await clock.advance(1)
  }
  return outcomes
}
const served = (outcomes) => outcomes.filter(({ kind }) => kind === 'done').length

t.test(
  'at ten times capacity, over nine runs in ten answer a client who still waits',
  async (t) => {
    for (const ms of [15, 50, 300, 5000]) {
      const withDeadline = await overload((submit) => submit({ timeoutMs: ms }))
      t.ok(served(withDeadline) > 900, `deadline ${ms}: ${served(withDeadline)}`)
      const hangingUp = await overload((submit, clock) => clock.after(ms, submit()))
      t.ok(served(hangingUp) > 900, `hanging up at ${ms}: ${served(hangingUp)}`)
    }
  },
)

t.test('a default batch shrinks until it ends in time, and grows back', async (t) => {
  for (const ms of [50, 250]) {
    const it = rig(32, true)
    const withDeadline = await overload((submit) => submit({ timeoutMs: ms }), it)
    t.ok(served(withDeadline) > 900, `deadline ${ms}: ${served(withDeadline)}`)
    const hangingUp = await overload((submit, clock) => clock.after(ms, submit()), rig(32, true))
    t.ok(served(hangingUp) > 900, `hanging up at ${ms}: ${served(hangingUp)}`)
    await overload((submit) => submit({ id: 'x' }), it)
    t.equal(it.batches.at(-1).length, 32)
  }
})

t.test('a client that drops all of its calls does not shrink the batches of others', async (t) => {
  const { clock, batcher, batches } = rig(32, true)
  const cancels = Array.from({ length: 64 }, () => batcher.submit({ id: 'x', body: '' }, ignore))
  await clock.advance(20)
  for (const cancel of cancels) cancel()
  const call = () => batcher.submit({ id: 'y', body: '' }, () => clock.after(1, call))
  for (let client = 0; client < 64; client++) call()
  for (let step = 0; step < 150; step++) await clock.advance(10)
  t.equal(batches.at(-1).length, 32)
})

t.test('a rejection estimates when half of the queue will have run', async (t) => {
  t.equal(
    (await overload((submit) => submit())).findLast((it) => it.failure).failure.retryAfterMs,
    500,
  )
})

t.test('a patient client among impatient ones is not starved', async (t) => {
  const it = rig()
  let response
  it.clock.after(1000, () =>
    it.batcher.submit({ body: '' }, (outcome, { queueMs }) => {
      response = { kind: outcome.kind, isSoon: queueMs < 200 }
    }),
  )
  await overload((submit, clock) => clock.after(50, submit()), it)
  t.strictSame(response, { kind: 'done', isSoon: true })
})

t.test(
  'those who can be on time go first, oldest first; then those with the most time left',
  async (t) => {
    const queue = [105, Number.POSITIVE_INFINITY, 115, 120, 900].map((wantedBy) => ({
      arrivedAt: 90,
      wantedBy,
    }))
    const outlook = { now: 100, runMs, clientWaitMs: Number.POSITIVE_INFINITY }
    t.strictSame(
      chooseNext(queue, 5, outlook).map((item) => queue.indexOf(item)),
      [1, 3, 4, 2, 0],
    )
  },
)

t.test('a request that was in a crashed worker runs alone', async (t) => {
  const { clock, batcher, batches } = rig(8)
  for (const id of 'abXcYZd') batcher.submit({ id, body: '', isSuspect: id < 'a' }, ignore)
  await clock.advance(100)
  t.strictSame(batches, ['ab', 'X', 'c', 'Y', 'Z', 'd'])
})
