// The rarer cases of a transform into a folder that holds outputs, or from one.
import { existsSync, renameSync, symlinkSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import {
  echoServer,
  errorLine,
  jsonLines,
  lineByLine,
  workspace,
} from '../cli/transform/support.js'
import { writeFiles } from '../support/files.js'

t.test('lines replace an output only if no response is lost by it', async (t) => {
  const { url, set } = await echoServer(t)
  const { run, outputs } = workspace(t, { rows: '1\n2\n3\n4\n' })
  set('', { 3: 400, 4: 400 })
  await run(url, ...lineByLine)
  const first = `1\n2\n${errorLine}\n${errorLine}\n`

  set('b', { 1: 400, 2: 401 })
  t.equal((await run(url, ...lineByLine)).code, 1)
  t.equal(outputs()['rows.out'], first, 'after a stop')
  set('b', { 1: 400 })
  t.match(await run(url, ...lineByLine), {
    code: 1,
    stderr: /rows\.out is kept, since records failed/,
  })
  t.hasStrict(outputs(), { 'rows.out': first, 'rows.out.part': `${errorLine}\nb2\nb3\nb4\n` })

  set('c', { 4: 400 })
  await run(url, ...lineByLine)
  const { 'failed-records.jsonl': report, ...answers } = outputs()
  t.strictSame(answers, { 'rows.out': `c1\nc2\nc3\n${errorLine}\n` })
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
