import t from 'tap'
import { serve } from '../../support/cli.js'
import { metricValue, until } from '../../support/control.js'
import { modelFolder } from '../../support/files.js'
import { handlerTools, notes, release, untilNoted } from '../../support/workflows.js'
import { withCalls } from './support.js'

/** Notes each text, and holds its batch until the gate that the text's letter names is open. */
const handler = `${handlerTools}
  export default {
    async handle(requests) {
      for (const { body } of requests) note(body)
      await gate(requests[0].body[0])
      return requests.map(({ body }) => body.endsWith('!') ? refusal(422, 'Too loud.') : [body.length])
    },
  }`
const yaml = 'minWorkers: 1\nmaxWorkers: 1\nbatchSize: 4\nmaxBatchDelay: 0\njobQueueSize: 2'
const server = withCalls(await serve(t, ['m'], { files: modelFolder('m', { handler, yaml }) }))
const texts = (letter, count) => Array.from({ length: count }, (_, at) => `${letter}${at}`)
const embed = (input, init) => server.post('/v1/embeddings', { input }, init)
const pending = async () =>
  metricValue(await server.scrape(), 'ortserve_requests_pending', { model_name: 'm' })
const noted = (letter) => notes(server).filter((line) => line.startsWith(letter))

t.test('a list that is far longer than the queue runs, and lets another client in', async (t) => {
  const list = embed(texts('a', 200))
  await untilNoted(server, 'a3')
  t.equal(await pending(), 4, 'one round of batches is under way')
  const other = embed('a stranger')
  await until(async () => (await pending()) === 5)
  release(server, 'a')
  t.strictSame([(await other).status, (await list).body.data.length], [200, 200])
  t.equal(noted('a').indexOf('a stranger'), 4, 'it waited for that round alone')
})

t.test('two lists share the workers', async (t) => {
  const long = embed(texts('b', 200))
  await untilNoted(server, 'b3')
  const short = embed(texts('bb', 6))
  await until(async () => (await pending()) === 6)
  release(server, 'b')
  await Promise.all([long, short])
  t.ok(noted('b').indexOf('bb5') < 24)
})

t.test('the rest is dropped once an item fails, or the client leaves', async (t) => {
  release(server, 'c')
  const { status, body } = await embed(['c', 'c!', ...texts('c', 200)])
  t.strictSame([status, body.error.message], [422, 'input[1]: Too loud.'])

  const leaving = new AbortController()
  const left = embed(texts('d', 200), { signal: leaving.signal }).catch(() => {})
  await untilNoted(server, 'd3')
  leaving.abort()
  await left
  await until(async () => (await pending()) === 0)
  release(server, 'd')
  await embed('c last')
  t.ok(noted('c').length < 12)
  t.equal(noted('d').length, 4)
})

t.test('a full queue rejects a list, and a deadline ends one', async (t) => {
  const first = embed(texts('e', 4))
  await untilNoted(server, 'e3')
  t.equal((await embed(texts('e', 50), { headers: { 'x-timeout-ms': '20' } })).status, 504)
  const waiting = [embed('e one'), embed('e two')]
  await until(async () => (await pending()) === 6)
  const rejected = await embed(texts('e', 50))
  t.strictSame([rejected.status, rejected.headers.has('retry-after')], [503, true])
  release(server, 'e')
  t.strictSame(
    (await Promise.all([first, ...waiting])).map(({ status }) => status),
    [200, 200, 200],
  )
})

t.test('a server that stops finishes an accepted list', async (t) => {
  const list = embed(texts('f', 50))
  await untilNoted(server, 'f3')
  const stopped = server.stop()
  await server.logged(/^Stopping/)
  release(server, 'f')
  t.strictSame([(await list).body.data.length, (await stopped).code], [50, 0])
})
