// A transform whose server fails for long, which it takes many attempts to tell.

import t from 'tap'
import { asLines, lineByLine, mockServer, numbers, workspace } from '../cli/transform/support.js'

t.jobs = 3

t.test('a server that goes down stops the run, and fails no record', async (t) => {
  const first = await mockServer(t, (body) => (body === '6' ? first.stop() : body))
  const second = await mockServer(t, (body) => body)
  const { run, outputs } = workspace(t, { a: asLines(numbers(10)) })
  const stopped = await run(`${first.url}/?key=secret`, ...lineByLine, '--retries', '1')
  t.equal(stopped.code, 1)
  t.match(
    stopped.stderr,
    /^error: No response from \S+\/: connect ECONNREFUSED.*after 5 records\. \[CALL_FAILED]\n$/,
  )
  t.strictSame(outputs(), { 'a.out.part': asLines(numbers(5)) })

  const resumed = await run(`${second.url}/?key=secret`, ...lineByLine)
  t.equal(resumed.code, 0)
  t.match(resumed.stderr, `so far are from ${first.url}`)
  t.strictSame(second.seen, numbers(10).slice(5))
  t.strictSame(outputs(), { 'a.out': asLines(numbers(10)) })
})

t.test('a server that begins to fail everything stops the run', async (t) => {
  const { url, seen } = await mockServer(t, (body) => (seen.length > 3 ? { status: 500 } : body))
  const { run } = workspace(t, { a: asLines(numbers(1000)) })
  const { code, stderr } = await run(url, ...lineByLine, '--retries', '0')
  t.equal(code, 1)
  t.match(stderr, /^error: \S+ returned 500 .* after 22 records\. \[CALL_FAILED]\n$/)
})

t.test('a run in which nothing passes stops, unless it is asked for twice', async (t) => {
  const { url } = await mockServer(t, (body) => (body === '150' ? body : { status: 400 }))
  const { run } = workspace(t, { a: asLines(numbers(150)) })
  t.match((await run(url, ...lineByLine)).stderr, /^error: The first 100 records all failed/)
  t.match((await run(url, ...lineByLine)).stderr, /^error: 149 of 150 records failed/)
})
