// A run into a folder that holds outputs, or from one.
import { existsSync, renameSync, symlinkSync, utimesSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { writeFiles } from './support/files.js'
import { jsonLines, mockServer, workspace } from './transform-support.js'

t.jobs = 2
const split = ['--split', 'line', '--concurrency', '1']
const refused = '{"error":"No","status":400}'

/** Echoes each body after `prefix`, unless `statuses` has one for it. */
async function echoServer(t) {
  const state = { prefix: '', statuses: {} }
  const server = await mockServer(t, (body) =>
    body in state.statuses ? { status: state.statuses[body], body: 'No' } : state.prefix + body,
  )
  return { ...server, set: (prefix, statuses = {}) => Object.assign(state, { prefix, statuses }) }
}

t.test('a file that fails keeps its output, and the others are replaced', async (t) => {
  const { url, set } = await echoServer(t)
  const { run, outputs } = workspace(t, { 'a.txt': 'a', 'b.txt': 'b' })
  await run(url)
  set('new ', { a: 400 })
  t.equal((await run(url)).code, 1)
  t.strictSame(outputs(), {
    'a.txt.out': 'a',
    'b.txt.out': 'new b',
    'failed-records.jsonl': '{"file":"a.txt","status":400,"error":"No"}\n',
  })
})

t.test('lines replace an output only if no answer is lost by it', async (t) => {
  const { url, set } = await echoServer(t)
  const { run, outputs } = workspace(t, { rows: '1\n2\n3\n4\n' })
  set('', { 3: 400, 4: 400 })
  await run(url, ...split)
  const first = `1\n2\n${refused}\n${refused}\n`

  set('b', { 1: 400, 2: 401 })
  t.equal((await run(url, ...split)).code, 1)
  t.equal(outputs()['rows.out'], first, 'after a stop')
  set('b', { 1: 400 })
  t.match(await run(url, ...split), { code: 1, stderr: /rows\.out is kept, since records failed/ })
  t.hasStrict(outputs(), { 'rows.out': first, 'rows.out.part': `${refused}\nb2\nb3\nb4\n` })

  set('c', { 4: 400 })
  await run(url, ...split)
  const { 'failed-records.jsonl': report, ...answers } = outputs()
  t.strictSame(answers, { 'rows.out': `c1\nc2\nc3\n${refused}\n` })
  t.match(jsonLines(report), { length: 1, 0: { record: 4 } })
})

t.test("another input's output is not replaced, nor is its report", async (t) => {
  const { url, seen, set } = await echoServer(t)
  const files = { 'monday/rows': 'm', 'monday/bad': 'bad', 'tuesday/rows': 't', other: 'o' }
  const { cwd, run, outputs } = workspace(t, files)
  set('', { bad: 400 })
  symlinkSync('in/monday', join(cwd, 'latest'))
  await run(url, '--input', 'latest')
  const before = outputs()
  symlinkSync('in/tuesday', join(cwd, 'next'))
  renameSync(join(cwd, 'next'), join(cwd, 'latest'))
  t.match(await run(url, '--input', 'latest'), {
    code: 1,
    stderr: /^error: out.rows\.out holds the output of \S+monday.rows, not of latest.rows/,
  })
  t.equal((await run(url, '--input', 'in/other')).code, 0)
  t.strictSame(outputs(), { ...before, 'other.out': 'o' })
  t.strictSame(seen.toSorted(), ['bad', 'm', 'o'])
})

t.test('outputs under the input are left out, unless their folder is named', async (t) => {
  const { url, seen, set } = await echoServer(t)
  const { cwd, run, outputs } = workspace(t, { a: 'a', bad: 'bad', 'own.out': 'own' })
  set('first ', { bad: 400 })
  await run(url, '--output', 'in/first')
  symlinkSync('first/a.out', join(cwd, 'in/link'))
  writeFiles(cwd, { 'in/first/torn.out.part': 'torn' })
  set('')
  seen.length = 0
  t.match(await run(url, '--output', 'in/second'), { code: 0, stderr: /^Leaving out 5 files/ })
  t.strictSame(seen.toSorted(), ['a', 'bad', 'own'])
  await run(url, '--input', 'in/first')
  t.strictSame(outputs(), { 'a.out.out': 'first a', 'own.out.out.out': 'first own' })
})

t.test('an output that is on no list is neither lost nor sent', async (t) => {
  const { url, seen } = await echoServer(t)
  const unlisted = { 'first/a.out': 'earlier', 'first/b.out': 'b' }
  const { cwd, run, outputs } = workspace(t, { a: 'a', b: 'b', ...unlisted })
  t.match(await run(url), { code: 2, stderr: /first.a\.out looks like the output of a\./ })
  t.strictSame([seen, existsSync(join(cwd, 'out'))], [[], false])
  renameSync(join(cwd, 'in/first'), join(cwd, 'out'))
  t.match(await run(url), { code: 0, stderr: /so it is kept as out.a\.out\.~1~/ })
  t.strictSame(outputs(), { 'a.out': 'a', 'a.out.~1~': 'earlier', 'b.out': 'b' })
})

t.test('a run that the first release left unfinished is resumed', async (t) => {
  const { url, seen } = await echoServer(t)
  const { cwd, out, run, outputs } = workspace(t, { a: 'x\nbad\n', b: '1\n2\nstop\n4\n' })
  for (const name of ['a', 'b']) utimesSync(join(cwd, 'in', name), 1_700_000_000, 1_700_000_000)
  writeFiles(out, {
    'a.out': `x\n${refused}\n`,
    'b.out.part': '1\n2\n',
    '.ortserve-transform/failures.jsonl':
      '{"file":"a","record":2,"line":2,"status":400,"error":"No"}\n',
    '.ortserve-transform/progress.jsonl': `\
{"format":1,"origin":"http://127.0.0.1:33451","settings":{"URL":"8a5edab282632443219e051e4ade2d1d5bbc671c781051bf1437897cbdfea0f1","--input":"../in","--split":"line"}}
{"name":"a","size":6,"modifiedMs":1700000000000}
{"name":"a","size":6,"modifiedMs":1700000000000,"finished":{"records":2,"outputBytes":30}}
{"name":"b","size":11,"modifiedMs":1700000000000}
`,
  })
  t.match((await run(url, ...split)).stderr, /1 of 6 records failed/)
  t.strictSame(seen, ['stop', '4'])
  t.hasStrict(outputs(), { 'a.out': `x\n${refused}\n`, 'b.out': '1\n2\nstop\n4\n' })
  writeFiles(cwd, { 'other/a': 'other' })
  t.match((await run(url, '--input', 'other')).stderr, /a\.out holds the output of/)
})

t.test('but its output for a CSV file starts over, since that may hold JSON', async (t) => {
  const { url, set } = await echoServer(t)
  set('', { bad: 400 })
  const { cwd, out, run, outputs } = workspace(t, { 'b.csv': '1\nbad\nstop\n4\n' })
  utimesSync(join(cwd, 'in/b.csv'), 1_700_000_000, 1_700_000_000)
  writeFiles(out, {
    'b.csv.out.part': `1\n${refused}\n`,
    '.ortserve-transform/failures.jsonl':
      '{"file":"b.csv","record":2,"line":2,"status":400,"error":"No"}\n',
    '.ortserve-transform/progress.jsonl': `\
{"format":1,"origin":"http://127.0.0.1:33451","settings":{"URL":"8a5edab282632443219e051e4ade2d1d5bbc671c781051bf1437897cbdfea0f1","--input":"../in","--split":"line"}}
{"name":"b.csv","size":13,"modifiedMs":1700000000000}
`,
  })
  t.match((await run(url, ...split)).stderr, /b\.csv so far is not CSV.*1 of 4 records failed/s)
  t.equal(outputs()['b.csv.out'], '1\nerror,400,No\nstop\n4\n')
})
