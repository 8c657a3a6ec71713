import t from 'tap'
import { metricValue, until, untilQueued } from '../../support/control.js'
import { serveStore } from './support.js'
import { toy } from './toy.js'

const context = 10_000_000
const design = {
  context,
  scripts: [
    ['~', 'on', 'and', 'on'],
    ['1', 'One', ' two'],
  ],
}
const one = (more) => `minWorkers: 1\n${more}`
const server = await serveStore(t, {
  ...toy('roomy', { ...design, yaml: one('handler: {prefill_tokens: 1}') }),
  ...toy('single', { ...design, yaml: one('batchSize: 1') }),
  ...toy('tight', { ...design, yaml: one('handler: {max_cached_tokens: 1000000}') }),
  ...toy('gathering', { ...design, yaml: one('batchSize: 4\nmaxBatchDelay: 10000000') }),
  ...toy('leaky', { ...design, leaks: true, yaml: one('') }),
})
const metric = async (name, model) =>
  metricValue(await server.scrape(), `ortserve_${name}`, { model_name: model })

/** A stream that would go on for a million tokens. Resolves once it has begun, with a way to leave. */
async function endless(model, prompt = '~') {
  const leaving = new AbortController()
  const url = `${server.inference}/predictions/${model}?stream=true&max_tokens=999999`
  const response = await fetch(url, { method: 'POST', body: prompt, signal: leaving.signal })
  const reader = response.body.getReader()
  return { leave: () => leaving.abort(), next: () => reader.read() }
}

t.test('a request joins a running batch, and leaves before it', async (t) => {
  const stream = await endless('roomy')
  t.match(await server.predict('roomy', '1'), { text: 'One two', batchSize: 2 })
  t.equal((await stream.next()).done, false)
  stream.leave()
  await until(async () => (await metric('cache_tokens', 'roomy')) === 0)
})

t.test('a long prompt is read in pieces, while others are answered', async (t) => {
  const leaving = new AbortController()
  const before = await metric('prompt_tokens_total', 'roomy')
  const read = async () => (await metric('prompt_tokens_total', 'roomy')) - before
  const length = 200_000
  const long = server.predict('roomy', 'a b '.repeat(length / 4), { signal: leaving.signal })
  await until(read)
  t.equal((await server.predict('roomy', '1')).text, 'One two')
  t.ok((await read()) < length)
  leaving.abort()
  await t.rejects(long)
  await until(async () => (await metric('cache_tokens', 'roomy')) === 0)
})

t.test('a client that leaves frees its place', async (t) => {
  const stream = await endless('single')
  const waiting = server.predict('single', '1')
  await untilQueued(server, 'single', 1)
  stream.leave()
  t.equal((await waiting).text, 'One two')
})

t.test('a request waits for room in the cache', async (t) => {
  const stream = await endless('tight')
  let isAnswered = false
  const waiting = server.predict('tight', '1').finally(() => {
    isAnswered = true
  })
  const tokens = await metric('generated_tokens_total', 'tight')
  await until(async () => (await metric('generated_tokens_total', 'tight')) > tokens + 300)
  t.notOk(isAnswered)
  t.equal(await metric('cache_budget_tokens', 'tight'), 1_000_000)
  stream.leave()
  t.equal((await waiting).text, 'One two')
  const { status, text } = await server.predict('tight', { prompt: '1', n: 2, max_tokens: 600_000 })
  t.match([status, text], [400, /need 1200002 tokens of cache.*max_cached_tokens/])
})

t.test('an idle worker waits for batchSize, or for maxBatchDelay', async (t) => {
  const first = [1, 2, 3].map(() => server.predict('gathering', '1'))
  await untilQueued(server, 'gathering', 3)
  const responses = await Promise.all([...first, server.predict('gathering', '1')])
  t.match(responses, Array(4).fill({ text: 'One two', batchSize: 4 }))
  t.equal(await metric('generated_tokens_total', 'gathering'), 12)
  t.equal(await metric('time_to_first_token_seconds_count', 'gathering'), 4)
  t.equal(await metric('tokens_per_second_count', 'gathering'), 4)
})

t.test('a graph that padding would mislead is found out at load', async (t) => {
  t.equal((await server.describe('roomy')).handlerSettings.padding, 'masked')
  const leaky = await server.describe('leaky')
  t.equal(leaky.handlerSettings.padding, 'exact')
  t.match(JSON.stringify(leaky), /a batch differed from single runs/)
  const stream = await endless('leaky')
  t.equal((await server.predict('leaky', 'say 1')).text, 'One two', 'and its requests take turns')
  stream.leave()
})
