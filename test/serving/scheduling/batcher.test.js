import fc from 'fast-check'
import t from 'tap'
import { Batcher, decideBatch } from '../../../dist/src/serving/scheduling/batcher.js'
import { FakeClock } from '../../support/clock.js'

const defaultLimits = {
  batchSize: 4,
  maxBatchDelayMs: 50,
  spread: false,
  queueSize: 100,
  queueBytes: 1e9,
  clientTimeoutMs: 0,
  responseTimeoutMs: 120_000,
}
const ignore = () => {}

/** A batcher whose workers answer, with the request's id, only when the test says so. */
function rig(overrides = {}, workers = 1) {
  const clock = new FakeClock()
  const limits = { ...defaultLimits, ...overrides }
  const observer = { requestArrived: ignore, requestEnded: ignore, batchEnded: ignore }
  const rejection = (_, detail) => ({ code: 'UNAVAILABLE', message: 'refused', detail })
  const batcher = new Batcher({ clock, observer, limits, rejection })
  const [runs, outcomes, hangs] = [[], [], []]
  const run = (requests, report) =>
    new Promise((resolve, reject) => {
      const ids = requests.map(({ id }) => id)
      const say = (index, kind) => report(index, { kind, payload: { data: ids[index] } })
      const finish = () => {
        for (const index of ids.keys()) say(index, 'done')
        resolve({ handlerMs: 0, workerMs: 0 })
      }
      runs.push({
        ids,
        at: clock.now(),
        say,
        finish,
        resolve,
        die: () => reject(new Error('boom')),
      })
    })
  const attach = () => batcher.attach({ run }, ({ message }) => hangs.push(message))
  const attachments = Array.from({ length: workers }, attach)
  const submit = (id, request) =>
    batcher.submit({ id, body: '', ...request }, (outcome, timing) =>
      outcomes.push({ id, ...outcome, timing }),
    )
  const submitAll = (ids) => [...ids].map((id) => submit(id))
  const batches = () => runs.map(({ ids }) => ids.join(''))
  const endings = () => outcomes.map(({ id, kind, failure }) => `${id}:${failure?.code ?? kind}`)
  return {
    clock,
    limits,
    batcher,
    runs,
    outcomes,
    hangs,
    attach,
    attachments,
    submit,
    submitAll,
    batches,
    endings,
  }
}

t.test('a full batch starts at once', async (t) => {
  const { submitAll, batches } = rig()
  submitAll('abcde')
  t.strictSame(batches(), ['abcd'])
})

t.test('the delay counts from the arrival of the oldest request', async (t) => {
  const { clock, submit, runs, batches, outcomes } = rig()
  submit('a')
  await clock.advance(30)
  submit('b')
  await clock.advance(19)
  t.strictSame(batches(), [])
  await clock.advance(1)
  t.strictSame(batches(), ['ab'])

  submit('c')
  await clock.advance(70)
  runs[0].finish()
  await clock.advance()
  t.strictSame(batches(), ['ab', 'c'], 'time spent behind a busy worker counts too')
  t.strictSame(outcomes[1].timing, { queueMs: 20, runMs: 70, batchSize: 2 })
})

t.test('with no delay, the requests that are already there run together', async (t) => {
  const { clock, submitAll, batches, runs } = rig({ batchSize: 32, maxBatchDelayMs: 0 })
  submitAll('abc')
  await clock.advance()
  t.strictSame(batches(), ['abc'])
  t.equal(runs[0].at, 0)
})

t.test('default batching shares the demand among the workers', async (t) => {
  const { clock, submitAll, batches } = rig({ batchSize: 32, maxBatchDelayMs: 0, spread: true }, 2)
  submitAll('abcde')
  await clock.advance()
  t.strictSame(batches(), ['abc', 'de'])
  const demand = { queued: 100, running: 0, workers: 2, waitedMs: 0 }
  t.strictSame(decideBatch({ batchSize: 32, maxBatchDelayMs: 0, spread: true }, demand), {
    take: 32,
  })
})

t.test(
  'the queue limit does not count what runs, or what a free worker is gathering',
  async (t) => {
    const { submitAll, batches, endings, outcomes } = rig({ queueSize: 1 })
    submitAll('abcdef')
    t.strictSame(batches(), ['abcd'])
    t.strictSame(endings(), ['f:QUEUE_FULL'])
    t.match(outcomes[0].failure.detail, /queue is full \(1\)/)
  },
)

t.test('a request whose client has left never starts, and frees its place', async (t) => {
  const { clock, submit, batches, endings } = rig()
  const leave = submit('a')
  await clock.advance(40)
  submit('b')
  leave()
  await clock.advance(49)
  t.strictSame(batches(), [], "the delay now counts from b's arrival")
  await clock.advance(1)
  t.strictSame(batches(), ['b'])
  t.strictSame(endings(), ['a:CANCELLED'])
})

t.test('a deadline is answered on time, in the queue and in a run', async (t) => {
  const { clock, submitAll, runs, batches, endings } = rig({ batchSize: 1, clientTimeoutMs: 1500 })
  submitAll('abc')
  await clock.advance(1000)
  runs[0].finish()
  await clock.advance(500)
  t.strictSame(endings(), ['a:done', 'b:MODEL_TIMEOUT', 'c:MODEL_TIMEOUT'])
  runs[1].finish()
  await clock.advance()
  t.strictSame(batches(), ['a', 'b'])
  t.equal(endings().length, 3, 'the late result is dropped')
})

t.test('an expired request does not start while its timer is late', async (t) => {
  const { clock, submit, attach, batches, endings } = rig({ batchSize: 1, clientTimeoutMs: 10 }, 0)
  submit('a')
  clock.stall(11)
  attach()
  t.strictSame(batches(), [])
  t.strictSame(endings(), ['a:MODEL_TIMEOUT'])
})

t.test('the response timeout restarts at each chunk, and then gives the worker up', async (t) => {
  const { clock, submitAll, runs, hangs, endings, batches } = rig({
    batchSize: 1,
    responseTimeoutMs: 100,
  })
  submitAll('ab')
  await clock.advance(99)
  t.equal(runs[0].say(0, 'chunk'), true)
  await clock.advance(99)
  t.strictSame(hangs, [])
  await clock.advance(1)
  t.match(hangs, [/responseTimeout \(0.1 s\)/])
  t.strictSame(endings(), ['a:chunk', 'a:WORKER_HUNG'])
  t.equal(runs[0].say(0, 'chunk'), false, 'nobody waits for more')
  runs[0].finish()
  await clock.advance()
  t.strictSame(batches(), ['a'], 'it gets no more work')
})

t.test('a worker that skips a request, or dies, leaves nobody waiting', async (t) => {
  const { clock, submitAll, runs, endings } = rig({ batchSize: 2 }, 2)
  submitAll('abcd')
  runs[0].say(1, 'done')
  runs[0].resolve({})
  runs[1].die()
  await clock.advance()
  t.strictSame(endings(), ['b:done', 'a:WORKER_DIED', 'c:WORKER_DIED', 'd:WORKER_DIED'])
})

t.test('detaching waits for the batch under way', async (t) => {
  const { clock, submitAll, runs, attachments, batches } = rig({ batchSize: 1 })
  submitAll('ab')
  let isDetached = false
  attachments[0].detach().then(() => {
    isDetached = true
  })
  await clock.advance(1000)
  t.notOk(isDetached)
  runs[0].finish()
  await clock.advance()
  t.ok(isDetached)
  t.strictSame(batches(), ['a'])
})

t.test('once it rejects new requests, the waiting ones run without delay', async (t) => {
  const { batcher, submit, batches, endings } = rig({ maxBatchDelayMs: 1e10 })
  submit('a')
  batcher.setRejection('closing')
  submit('b')
  t.strictSame(batches(), ['a'])
  t.strictSame(endings(), ['b:UNAVAILABLE'])
})

t.test('under any order of events, each request ends once, with its own response', async (t) => {
  const limits = fc.record({
    batchSize: fc.integer({ min: 1, max: 5 }),
    maxBatchDelayMs: fc.constantFrom(0, 20),
    queueSize: fc.integer({ min: 0, max: 6 }),
    clientTimeoutMs: fc.constantFrom(0, 45),
    responseTimeoutMs: fc.constantFrom(60, 1e10),
    spread: fc.boolean(),
  })
  const kinds = [
    'submit',
    'submit',
    'submit',
    'cancel',
    'wait',
    'finish',
    'finish',
    'die',
    'attach',
    'detach',
  ]
  const events = fc.array(fc.tuple(fc.constantFrom(...kinds), fc.nat(30)), {
    minLength: 10,
    maxLength: 60,
  })
  const property = fc.asyncProperty(limits, events, async (limits, events) => {
    const it = rig(limits)
    const cancels = []
    const pick = (list, n) => list[n % list.length]
    for (const [kind, n] of events) {
      const [endedBefore, runsBefore] = [new Set(it.outcomes.map(({ id }) => id)), it.runs.length]
      if (kind === 'submit') cancels.push(it.submit(`r${cancels.length}`))
      if (kind === 'cancel') pick(cancels, n)?.()
      if (kind === 'wait') await it.clock.advance(n)
      if (kind === 'finish' || kind === 'die') pick(it.runs.slice(-3), n)?.[kind]()
      if (kind === 'attach') it.attachments.push(it.attach())
      if (kind === 'detach') pick(it.attachments, n).detach()
      if (it.runs.slice(runsBefore).some(({ ids }) => ids.some((id) => endedBefore.has(id))))
        return false
    }
    for (const run of it.runs) run.finish()
    await it.clock.advance()
    it.attach()
    for (let round = 0; round <= cancels.length; round++) {
      await it.clock.advance(20)
      for (const run of it.runs) run.finish()
    }
    await it.clock.advance(20)
    const started = it.runs.flatMap(({ ids }) => ids)
    return (
      it.outcomes.length === cancels.length &&
      new Set(it.outcomes.map(({ id }) => id)).size === cancels.length &&
      it.outcomes.every(({ id, payload }) => payload === undefined || payload.data === id) &&
      new Set(started).size === started.length &&
      it.runs.every(({ ids }) => ids.length >= 1 && ids.length <= limits.batchSize) &&
      it.batcher.queued + it.batcher.running + it.clock.pendingTimers === 0
    )
  })
  await t.resolves(fc.assert(property, { seed: 1, numRuns: 400 }))
})
