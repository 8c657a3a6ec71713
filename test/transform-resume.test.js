import { appendFileSync, existsSync, readdirSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as delay } from 'node:timers/promises'
import fc from 'fast-check'
import t from 'tap'
import { until } from './support/control.js'
import { asLines, jsonLines, mockServer, numbers, workspace } from './transform-support.js'

t.jobs = 2
const oneByOne = ['--split', 'line', '--concurrency', '1']

/** Starts a run against an echo server that holds back its answer to `last`, once. */
async function runUntil(t, files, last, flags) {
  let arrive
  const arrived = new Promise((resolve) => {
    arrive = resolve
  })
  const server = await mockServer(t, (body) => {
    if (body !== last || arrive === undefined) return body
    arrive()
    arrive = undefined
  })
  const space = workspace(t, files)
  const { child, ended } = space.start(server.url, ...flags)
  await arrived
  const interrupt = (signal) => {
    child.kill(signal)
    server.seen.length = 0
    return ended
  }
  return { ...server, ...space, interrupt }
}

t.test('wherever it is killed, each record ends up once and in its place', async (t) => {
  const record = fc.record({ isBad: fc.nat(5).map((n) => n === 0), delayMs: fc.nat(4) })
  const property = fc.asyncProperty(
    fc.array(fc.array(record, { minLength: 20, maxLength: 60 }), { minLength: 2, maxLength: 3 }),
    fc.array(fc.integer({ min: 4, max: 24 }), { minLength: 2, maxLength: 2 }),
    fc.integer({ min: 1, max: 4 }),
    fc.integer({ min: 1, max: 3 }),
    async (files, lives, concurrency, group) => {
      const inputs = files.map((records, file) =>
        records.map(
          ({ isBad, delayMs }, line) => `${delayMs} ${file}.${line} ${isBad ? 'bad' : 'ok'}`,
        ),
      )
      let [running, requestsLeft] = []
      const { url } = await mockServer(t, async (body) => {
        if (--requestsLeft === 0) running.child.kill('SIGKILL')
        await delay(Number(body[0]))
        return body.includes('bad') ? { status: 400, body: 'No' } : body
      })
      const { start, outputs } = workspace(t, { ...inputs.map(asLines) })
      const flags = ['--concurrency', `${concurrency}`, '--records-per-request', `${group}`]
      for (requestsLeft of [...lives, -1]) {
        running = start(url, '--split', 'line', ...flags)
        await running.ended
      }

      const { 'failed-records.jsonl': report, ...answers } = outputs()
      const expected = (line) => (line.endsWith('bad') ? '{"error":"No","status":400}' : line)
      const wanted = inputs.map((lines, file) => [`${file}.out`, asLines(lines.map(expected))])
      t.strictSame(answers, Object.fromEntries(wanted))
      t.strictSame(
        jsonLines(report).map(({ file, line }) => inputs[file][line - 1]),
        inputs.flat().filter((line) => line.endsWith('bad')),
      )
    },
  )
  await fc.assert(property, { seed: 11, numRuns: 4 })
})

t.test('a resumed run sends only what is missing, and drops what a crash tore', async (t) => {
  const files = { a: 'x\ny\n', b: asLines(numbers(9)) }
  const { url, seen, out, run, outputs, interrupt } = await runUntil(t, files, '6', oneByOne)
  t.match(await run(url, ...oneByOne), { code: 1, stderr: /^error: Another transform is writing/ })
  t.match(await interrupt('SIGINT'), {
    code: 1,
    stderr: 'error: Interrupted. Run the command again to resume after 7 records. [CANCELLED]\n',
  })
  appendFileSync(join(out, 'b.out.part'), 'half a li')
  appendFileSync(join(out, '.ortserve-transform/progress.jsonl'), '{"name":"b","si')
  appendFileSync(join(out, '.ortserve-transform/failures.jsonl'), '{"file":"b","record":6}\n{"fi')

  t.match(await run(url, ...oneByOne), { code: 0, stderr: 'Resuming after 7 records.\n' })
  t.strictSame(seen, ['6', '7', '8', '9'])
  t.strictSame(outputs(), { 'a.out': files.a, 'b.out': files.b })
  t.strictSame(readdirSync(out), ['.ortserve-outputs.jsonl', 'a.out', 'b.out'])
})

t.test('changed settings are refused, and a changed file starts over', async (t) => {
  const files = { a: 'one', b: 'two', c: 'three\n', d: 'four' }
  const flags = ['--concurrency', '1']
  const { url, seen, cwd, run, outputs, interrupt } = await runUntil(t, files, 'three\n', flags)
  await interrupt('SIGKILL')
  t.match(await run(`${url}/other`, ...oneByOne), {
    code: 1,
    stderr: /^error: out holds an unfinished run with another URL and --split\. .* remove out/,
  })

  writeFileSync(join(cwd, 'in/a'), 'uno')
  t.match(await run(url, ...flags), { code: 0, stderr: /^a has changed since the last run/ })
  t.strictSame(seen, ['uno', 'three\n', 'four'])
  t.strictSame(outputs(), { 'a.out': 'uno', 'b.out': 'two', 'c.out': 'three\n', 'd.out': 'four' })
})

t.test('progress in a later format is refused and left alone', async (t) => {
  const { url } = await mockServer(t, (body) => body)
  const progress = '../out/.ortserve-transform/progress.jsonl'
  const { cwd, run } = workspace(t, { a: '1', [progress]: '{"format": 3}\n' })
  t.match(await run(url), { code: 1, stderr: /has format 3, and this ortserve reads format 2/ })
  t.ok(existsSync(join(cwd, 'in', progress)))
})

t.test('CSV resumes after whole records, however many lines they span', async (t) => {
  const rows = '"a\n""b""\n",1\nstop\n"c\nd"\n'
  const { url, seen, run, outputs, interrupt, out } = await runUntil(
    t,
    { 'a.csv': rows },
    'stop',
    oneByOne,
  )
  const part = join(out, 'a.csv.out.part')
  await until(() => existsSync(part) && readFileSync(part, 'utf8').endsWith('1\n'))
  await interrupt('SIGKILL')
  appendFileSync(part, '"cut\n')
  t.match(await run(url, ...oneByOne), { code: 0 })
  t.strictSame([seen, outputs()], [['stop', '"c\nd"'], { 'a.csv.out': rows }])
})
