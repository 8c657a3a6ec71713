// A run into a folder that holds outputs.
import { utimesSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { writeFiles } from '../../support/files.js'
import { echoServer, errorLine, lineByLine, workspace } from './support.js'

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

t.test('a run that the first release left unfinished is resumed', async (t) => {
  const { url, seen } = await echoServer(t)
  const { cwd, out, run, outputs } = workspace(t, { a: 'x\nbad\n', b: '1\n2\nstop\n4\n' })
  for (const name of ['a', 'b']) utimesSync(join(cwd, 'in', name), 1_700_000_000, 1_700_000_000)
  writeFiles(out, {
    'a.out': `x\n${errorLine}\n`,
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
  t.match((await run(url, ...lineByLine)).stderr, /1 of 6 records failed/)
  t.strictSame(seen, ['stop', '4'])
  t.hasStrict(outputs(), { 'a.out': `x\n${errorLine}\n`, 'b.out': '1\n2\nstop\n4\n' })
  writeFiles(cwd, { 'other/a': 'other' })
  t.match((await run(url, '--input', 'other')).stderr, /a\.out holds the output of/)
})

t.test('but its output for a CSV file starts over, since that may hold JSON', async (t) => {
  const { url, set } = await echoServer(t)
  set('', { bad: 400 })
  const { cwd, out, run, outputs } = workspace(t, { 'b.csv': '1\nbad\nstop\n4\n' })
  utimesSync(join(cwd, 'in/b.csv'), 1_700_000_000, 1_700_000_000)
  writeFiles(out, {
    'b.csv.out.part': `1\n${errorLine}\n`,
    '.ortserve-transform/failures.jsonl':
      '{"file":"b.csv","record":2,"line":2,"status":400,"error":"No"}\n',
    '.ortserve-transform/progress.jsonl': `\
{"format":1,"origin":"http://127.0.0.1:33451","settings":{"URL":"8a5edab282632443219e051e4ade2d1d5bbc671c781051bf1437897cbdfea0f1","--input":"../in","--split":"line"}}
{"name":"b.csv","size":13,"modifiedMs":1700000000000}
`,
  })
  t.match(
    (await run(url, ...lineByLine)).stderr,
    /b\.csv so far is not CSV.*1 of 4 records failed/s,
  )
  t.equal(outputs()['b.csv.out'], '1\nerror,400,No\nstop\n4\n')
})
