import { join } from 'node:path'
import fc from 'fast-check'
import t from 'tap'
import { SequenceHistory } from '../../../dist/src/serving/scheduling/sequence-history.js'
import { SequenceScheduler } from '../../../dist/src/serving/scheduling/sequence-scheduler.js'
import { SequenceFile } from '../../../dist/src/storage/sequence-file.js'
import { FakeClock } from '../../support/clock.js'
import { tempFolder } from '../../support/files.js'

const ignore = () => {}
const file = new SequenceFile(join(tempFolder(t), 'state/sequences'), console)
const noFile = { read: () => [], append: ignore }

/** A request's id is its sequence's letter and a number. Workers answer only when told to. */
function rig({ workers = 1, batchSize = 2, clientTimeoutMs = 0, ...settings } = {}) {
  const clock = new FakeClock()
  const counts = { arrived: 0, ended: 0 }
  const scheduler = new SequenceScheduler(
    {
      clock,
      observer: {
        requestArrived: () => counts.arrived++,
        requestEnded: () => counts.ended++,
        batchEnded: ignore,
      },
      limits: {
        batchSize,
        maxBatchDelayMs: 0,
        queueSize: 100,
        queueBytes: 1e9,
        clientTimeoutMs,
        responseTimeoutMs: 1e9,
      },
      rejection: (_, detail) => ({ code: 'UNAVAILABLE', message: 'refused', detail }),
    },
    {
      model: 'm',
      version: '1',
      settings: { maxIdleMs: 100, timeoutMs: 0, maxSequences: 1, queueSize: 1, ...settings },
      headers: { id: 'Id', start: 'start', end: 'end' },
      history: new SequenceHistory(noFile),
    },
  )
  const [runs, endings] = [[], []]
  const attach = (worker) => {
    const run = (requests, report) =>
      new Promise((resolve, reject) => {
        const finish = () => {
          for (const index of requests.keys()) report(index, { kind: 'done', payload: {} })
          resolve({ handlerMs: 0, workerMs: 0 })
        }
        runs.push({
          worker,
          ids: requests.map(({ id }) => id),
          finish,
          die: () => reject(new Error('boom')),
        })
      })
    return scheduler.attach({ run }, ignore)
  }
  const attachments = Array.from({ length: workers }, (_, worker) => attach(worker))
  const submit = (id) =>
    scheduler.submit({ id, headers: { id: id[0] }, body: '' }, ({ kind, failure }, timing) =>
      endings.push({ id, how: failure?.detail ?? failure?.code ?? kind, timing }),
    )
  const step = async (action = ignore, ms = 0) => {
    action()
    await clock.advance(ms)
    await clock.advance(0)
  }
  const send = (...ids) => step(() => ids.forEach(submit))
  const how = (id) => endings.find((it) => it.id === id)?.how
  return { clock, scheduler, counts, runs, endings, attach, attachments, submit, send, step, how }
}

t.test('a batch has one request of each sequence, and the limits reject the rest', async (t) => {
  const { runs, endings, send, step, how, scheduler } = rig()
  await send('a1', 'a2', 'a3', 'b1', 'c1')
  t.strictSame(
    runs.map(({ ids }) => ids),
    [['a1', 'b1']],
  )
  t.match([how('a3'), how('c1')], [/maxSequenceJobQueueSize/, /maxNumSequence/])
  t.strictSame([scheduler.queued, scheduler.running], [1, 2])
  await step(ignore, 7)
  await step(runs[0].finish, 3)
  await step(runs[1].finish)
  t.strictSame(endings.at(-1), {
    id: 'a2',
    how: 'done',
    timing: { queueMs: 7, runMs: 3, batchSize: 1 },
  })
})

t.test('a limit on sequences is QUEUE_FULL, and a model with no workers UNAVAILABLE', async (t) => {
  const { scheduler, send } = rig({ batchSize: 1 })
  const codes = []
  const submit = (id) =>
    scheduler.submit({ id, headers: { id }, body: '' }, ({ failure }) => codes.push(failure?.code))
  await send('a1', 'a2')
  for (const id of ['a', 'b']) submit(id)
  scheduler.setRejection('It has been unloaded.')
  submit('b')
  t.strictSame(codes, ['QUEUE_FULL', 'QUEUE_FULL', 'UNAVAILABLE'])
})

t.test('a sequence ends when it is idle, and when it is old', async (t) => {
  const { runs, send, step, how, clock } = rig({ batchSize: 1, timeoutMs: 1000 })
  await send('a1')
  await step(runs[0].finish, 99)
  await send('b1')
  await step(ignore, 1)
  await send('b2', 'b3')
  t.match(how('b1'), /1 open sequences/)
  await step(ignore, 1000)
  t.match(how('b3'), /sequenceTimeoutMSec/)
  await step(runs[1].finish)
  t.equal(how('b2'), 'done', 'what runs is still answered')
  t.equal(clock.pendingTimers, 0)
  await send('a2', 'b4')
  t.match([how('a2'), how('b4'), runs.length], [/sequenceMaxIdleMSec/, /sequenceTimeoutMSec/, 2])
})

t.test("a request that nobody waits for never starts, even from the worker's queue", async (t) => {
  const { runs, submit, send, step, how } = rig({
    batchSize: 1,
    maxSequences: 3,
    clientTimeoutMs: 50,
  })
  await send('a1', 'b1')
  const leave = submit('c1')
  await step()
  await step(leave, 50)
  await step(runs[0].finish)
  t.strictSame([how('b1'), how('c1'), runs.length], ['MODEL_TIMEOUT', 'CANCELLED', 1])
})

t.test('a lost worker ends its sequences, and one that leaves answers them first', async (t) => {
  const { runs, send, step, how, attachments } = rig({ workers: 2, batchSize: 1 })
  await send('a1', 'a2', 'b1', 'b2')
  await step(runs[0].die)
  t.match([how('a1'), how('a2')], [/log has the cause/, /worker is lost/])
  let hasLeft = false
  void attachments[1].detach().then(() => (hasLeft = true))
  await step(runs[1].finish)
  await send('b3')
  t.match([hasLeft, how('b3')], [false, /worker was stopped/])
  await step(runs[2].finish)
  t.strictSame([hasLeft, how('b2')], [true, 'done'])
})

t.test('a sequence that never reached a worker has no state to lose', async (t) => {
  const { runs, send, step, how, attach, scheduler } = rig({ workers: 0 })
  await send('a1')
  await step(() => scheduler.failQueued('No workers.'))
  attach(0)
  await send('a2')
  await step(runs[0].finish)
  t.strictSame([how('a1'), how('a2')], ['No workers.', 'done'])
})

t.test('the newest ids outlast the server, in a file of bounded size', async (t) => {
  const history = new SequenceHistory(file, 3)
  for (const id of 'abcdefg') history.add('m', id, { version: '1' })
  history.remove('m', 'f', '1')
  const next = new SequenceHistory(file, 3)
  t.strictSame(
    [...'abcdefg'].filter((id) => next.find('m', id, '1')),
    ['d', 'e', 'g'],
  )
  t.strictSame([next.find('m', 'g', '2'), next.find('n', 'g', '1')], [undefined, undefined])
  t.equal(file.read().length, 5)
})

t.test('whatever happens, each request ends once, in order and on one worker', async (t) => {
  const move = fc.record({
    kind: fc.constantFrom('send', 'send', 'finish', 'leave'),
    pick: fc.nat(3),
  })
  const holds = async (moves) => {
    const { runs, endings, counts, submit, step } = rig({ workers: 2, queueSize: 3 })
    const [cancels, sent] = [[], []]
    const finish = (pick) => {
      const open = runs.filter(({ isOver }) => !isOver)
      const run = open[pick % open.length]
      if (run) Object.assign(run, { isOver: true }).finish()
      return run
    }
    for (const { kind, pick } of moves) {
      if (kind === 'send') sent.push(`${'abcd'[pick]}${1000 + sent.length}`)
      await step(() => {
        if (kind === 'send') cancels.push(submit(sent.at(-1)))
        else if (kind === 'finish') finish(pick)
        else cancels.at(-1 - pick)?.()
      })
    }
    while (finish(0)) await step()
    const isKept = (letter) => {
      const own = runs
        .map(({ worker, ids }) => ({ worker, ids: ids.filter((id) => id[0] === letter) }))
        .filter(({ ids }) => ids.length > 0)
      const order = own.flatMap(({ ids }) => ids)
      return (
        own.every(({ worker, ids }) => worker === own[0].worker && ids.length === 1) &&
        `${order}` === `${order.toSorted()}`
      )
    }
    const isCounted = counts.arrived === sent.length && counts.ended === sent.length
    return (
      isCounted &&
      `${endings.map(({ id }) => id).sort()}` === `${sent.toSorted()}` &&
      [...'abcd'].every(isKept)
    )
  }
  await t.resolves(
    fc.assert(fc.asyncProperty(fc.array(move, { maxLength: 40, size: 'max' }), holds), {
      seed: 5,
      numRuns: 150,
    }),
  )
})
