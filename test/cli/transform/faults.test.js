import { symlinkSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { retryDelayMs } from '../../../dist/src/cli/transform/sender.js'
import { asLines, jsonLines, mockServer, numbers, workspace } from './support.js'

t.jobs = 3
const split = ['--split', 'line']
const oneByOne = [...split, '--concurrency', '1']

t.test('any response becomes one line', async (t) => {
  const responses = {
    pretty: [
      '{\r\n  "id": 12345678901234567890,\n  "a b": NaN\n}\n',
      '{"id": 12345678901234567890,"a b": NaN}',
    ],
    ended: ['cat\n', 'cat'],
    poem: ['two\nlines', '"two\\nlines"'],
    empty: ['', ''],
    binary: [Buffer.from([0xff, 0x0a]), '{"b64":"/wo="}'],
  }
  const { url } = await mockServer(t, (body) => responses[body][0])
  const { run, outputs } = workspace(t, { a: asLines(Object.keys(responses)) })
  t.equal((await run(url, ...split)).code, 0)
  t.strictSame(outputs(), { 'a.out': asLines(Object.values(responses).map(([, line]) => line)) })
})

t.test('line ends and characters may straddle the chunks that are read', async (t) => {
  const { url } = await mockServer(t, (body) => (body === 'bad' ? { status: 400 } : body))
  const lines = ['a'.repeat(65_535), 'é😀'.repeat(50_000)]
  const content = `${lines.join('\r\n')}\r\nbad`
  const { run, outputs } = workspace(t, {
    a: content,
    b: Buffer.from(`\ufeff${content}`, 'utf16le'),
  })
  await run(url, ...split)
  const written = outputs()
  for (const name of ['a.out', 'b.out']) t.ok(written[name].startsWith(asLines(lines)), name)
  t.match(jsonLines(written['failed-records.jsonl']), [{ line: 3 }, { line: 3 }])
})

t.test('transient errors are tried again', async (t) => {
  const tried = new Set()
  const { url, seen } = await mockServer(t, (body, request) => {
    if (tried.has(body)) return body
    tried.add(body)
    if (body === 'reset') return void request.socket.destroy()
    return { status: Number(body), headers: body === '429' ? { 'retry-after': '0' } : {} }
  })
  const records = ['429', '500', '502', '503', '504', 'reset']
  const { run, outputs } = workspace(t, { a: asLines(records) })
  t.equal((await run(url, ...split)).code, 0)
  t.strictSame(outputs(), { 'a.out': asLines(records) })
  t.equal(seen.length, 2 * records.length)
})

t.test('waits double, and Retry-After lengthens them', async (t) => {
  const wait = (error, retries, hasResponded = true) =>
    retryDelayMs(error, { retries, maxRetries: 8, hasResponded }, 0)
  t.strictSame(
    [0, 1, 7, 8].map((used) => wait({ kind: 'broken' }, used)),
    [100, 200, 12_800, undefined],
  )
  t.equal(wait({ kind: 'busy', retryAfterMs: 5000 }, 0), 5000)
  t.equal(wait({ kind: 'unreachable' }, 5), 3200)
  t.equal(wait({ kind: 'unreachable' }, 5, false), undefined)
  t.equal(wait({ kind: 'rejected' }, 0), undefined)

  const headers = { 'retry-after': new Date(Date.now() + 3_600_000).toUTCString() }
  const { url, seen } = await mockServer(t, () => ({ status: 429, headers }))
  const { child, ended } = workspace(t, { a: '1' }).start(url)
  child.stderr.once('readable', () => child.kill('SIGINT'))
  t.equal(
    (await ended).stderr,
    'Waiting to try again: 429 Too Many Requests.\nerror: Interrupted. [CANCELLED]\n',
  )
  t.equal(seen.length, 1)
})

t.test('a record that always looks like an outage fails alone, even the first', async (t) => {
  const { url } = await mockServer(t, (body, request) => {
    if (body === 'reset') return void request.socket.destroy()
    return body.startsWith('ok') ? body : { status: Number(body), body: '{"detail": "No"}' }
  })
  const { run, outputs } = workspace(t, { a: asLines(['504', 'ok1', 'reset', '404', 'ok2']) })
  t.equal((await run(url, ...oneByOne, '--retries', '1')).code, 1)
  t.match(outputs()['a.out'].split('\n'), [
    /"No","status":504/,
    'ok1',
    /connection/,
    /404/,
    'ok2',
    '',
  ])
})

t.test('a file that cannot be read as lines fails, and the others pass', async (t) => {
  const { url } = await mockServer(t, (body) => body)
  const files = { 'a.gz': 'not packed', b: Buffer.from('no mark', 'utf16le'), d: 'fine' }
  const { cwd, run, outputs } = workspace(t, files)
  symlinkSync('nowhere', join(cwd, 'in/c'))
  symlinkSync('.', join(cwd, 'in/loop'))
  t.equal((await run(url, ...split)).code, 1)
  const { 'failed-records.jsonl': report, ...answers } = outputs()
  t.strictSame(answers, { 'd.out': 'fine\n' })
  t.match(jsonLines(report), [{ file: 'a.gz' }, { file: 'b', error: /NUL/ }, { file: 'c' }])
})

t.test('records share a request where the server offers it, and a bad one is found', async (t) => {
  const offer = {
    MaxConcurrentTransforms: 1,
    BatchStrategy: 'MULTI_RECORD',
    MaxPayloadInMB: 0.0002,
  }
  const types = new Set()
  const { url, seen } = await mockServer(t, (body, { url, headers }) => {
    if (url === '/execution-parameters') return JSON.stringify(offer)
    types.add(headers['content-type'])
    if (/^7$/m.test(body)) return { status: 500 }
    // A server that drops a line must not shift the responses after it.
    return body.replace(/^30\n(?=.)/m, '')
  })
  const { run, outputs } = workspace(t, { 'a.csv': asLines(numbers(99)), 'b.txt': '1\n2\n' })
  t.equal((await run(`${url}/invocations`, ...split)).code, 1)
  const failure = 'error,500,Internal Server Error'
  t.equal(outputs()['a.csv.out'], asLines(numbers(99).with(6, failure)))
  t.equal(seen[0], asLines(numbers(69)), 'as many as fit in the payload')
  t.ok(
    seen.includes('1') && seen.includes('2'),
    'plain text is not known to be split by the server',
  )
  t.strictSame([...types], ['text/csv', 'text/plain'])
})

t.test('flags set the group and its type, and indented JSON is not taken for lines', async (t) => {
  const { url, seen } = await mockServer(t, (body, { headers }) =>
    headers['content-type'] === 'x/y' ? `[\n"${body.trim().split('\n')}"\n]` : { status: 415 },
  )
  const { run, outputs } = workspace(t, { a: asLines(numbers(3)) })
  await run(url, ...split, '--records-per-request', '3', '--content-type', 'x/y')
  t.equal(seen[0], '1\n2\n3\n')
  t.strictSame(outputs(), { 'a.out': '["1"]\n["2"]\n["3"]\n' })
})
