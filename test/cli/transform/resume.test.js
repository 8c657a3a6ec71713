import { appendFileSync, existsSync, readdirSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { until } from '../../support/control.js'
import { asLines, lineByLine, mockServer, numbers, workspace } from './support.js'

t.jobs = 2

/** Starts a run against an echo server that holds back its response to `last`, once. */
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

t.test('a resumed run sends only what is missing, and drops what a crash tore', async (t) => {
  const files = { a: 'x\ny\n', b: asLines(numbers(9)) }
  const { url, seen, out, run, outputs, interrupt } = await runUntil(t, files, '6', lineByLine)
  t.match(await run(url, ...lineByLine), {
    code: 1,
    stderr: /^error: Another transform is writing/,
  })
  t.match(await interrupt('SIGINT'), {
    code: 1,
    stderr: 'error: Interrupted. Run the command again to resume after 7 records. [CANCELLED]\n',
  })
  appendFileSync(join(out, 'b.out.part'), 'half a li')
  appendFileSync(join(out, '.ortserve-transform/progress.jsonl'), '{"name":"b","si')
  appendFileSync(join(out, '.ortserve-transform/failures.jsonl'), '{"file":"b","record":6}\n{"fi')

  t.match(await run(url, ...lineByLine), { code: 0, stderr: 'Resuming after 7 records.\n' })
  t.strictSame(seen, ['6', '7', '8', '9'])
  t.strictSame(outputs(), { 'a.out': files.a, 'b.out': files.b })
  t.strictSame(readdirSync(out), ['.ortserve-outputs.jsonl', 'a.out', 'b.out'])
})

t.test('changed settings are rejected, and a changed file starts over', async (t) => {
  const files = { a: 'one', b: 'two', c: 'three\n', d: 'four' }
  const flags = ['--concurrency', '1']
  const { url, seen, cwd, run, outputs, interrupt } = await runUntil(t, files, 'three\n', flags)
  await interrupt('SIGKILL')
  t.match(await run(`${url}/other`, ...lineByLine), {
    code: 1,
    stderr: /^error: out holds an unfinished run with another URL and --split\. .* remove out/,
  })

  writeFileSync(join(cwd, 'in/a'), 'uno')
  t.match(await run(url, ...flags), { code: 0, stderr: /^a has changed since the last run/ })
  t.strictSame(seen, ['uno', 'three\n', 'four'])
  t.strictSame(outputs(), { 'a.out': 'uno', 'b.out': 'two', 'c.out': 'three\n', 'd.out': 'four' })
})

t.test('progress in a later format is rejected and left alone', async (t) => {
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
    lineByLine,
  )
  const part = join(out, 'a.csv.out.part')
  await until(() => existsSync(part) && readFileSync(part, 'utf8').endsWith('1\n'))
  await interrupt('SIGKILL')
  appendFileSync(part, '"cut\n')
  t.match(await run(url, ...lineByLine), { code: 0 })
  t.strictSame([seen, outputs()], [['stop', '"c\nd"'], { 'a.csv.out': rows }])
})
