// What the other tests rely on: strict comparisons, waits that end, and a runner that sees failures.
import { spawnSync } from 'node:child_process'
import { readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { charactersThatRan } from '../scripts/coverage.js'
import { until } from './support/control.js'
import { projectRoot, tempFolder } from './support/files.js'

t.test("no test uses tap's loose comparisons, which take 1 for '1' and 0 for false", async (t) => {
  const folder = join(projectRoot, 'test')
  const loose = readdirSync(folder, { recursive: true })
    .filter((path) => path.endsWith('.js'))
    .filter((path) =>
      /\bt\.(same|notSame|has|notHas)\b/.test(readFileSync(join(folder, path), 'utf8')),
    )
  t.strictSame(loose, [], 'use strictSame, strictNotSame, hasStrict or notHasStrict')
})

t.test('until() gives the value that passed, or says what it last saw', async (t) => {
  let count = 0
  t.equal(
    await until(
      () => ++count,
      (value) => value === 3,
    ),
    3,
  )
  await t.rejects(
    until(() => ({ state: 'loading' }), Array.isArray, 0),
    /^Waited 0 s for .*\nThe last value was { state: 'loading' }$/,
  )
})

t.test('the runner fails a file that fails, crashes or tests nothing', async (t) => {
  const folder = tempFolder(t, {
    'passes.test.js': "console.log('ok 1 - fine\\n1..1')",
    'fails.test.js': `import('${import.meta.resolve('tap')}').then(({ t }) => t.fail('wrong'))`,
    'crashes.test.js': "console.log('ok 1 - fine\\n1..1'); process.kill(process.pid, 'SIGKILL')",
    'empty.test.js': '',
  })
  const script = `import { runTests } from './scripts/run-tests.js'
    await runTests(process.argv[1], ['--jobs=1']).catch((error) => process.exit(error.exitCode))`
  const { status, stdout } = spawnSync(
    process.execPath,
    ['--input-type=module', '--eval', script, folder],
    { cwd: projectRoot, encoding: 'utf8' },
  )
  const results = [...stdout.matchAll(/^(ok|not ok) \d - .*?(\w+)\.test\.js/gm)]
  t.strictSame(
    results.map(([, result, name]) => `${name}: ${result}`),
    ['crashes: not ok', 'empty: not ok', 'fails: not ok', 'passes: ok'],
  )
  t.match(stdout, /^ {4}not ok 1 - wrong$/m, 'and shows what a failed file said')
  t.equal(status, 1)
})

t.test('coverage joins the records of a function, and keeps inner functions apart', async (t) => {
  const ran = (...records) => charactersThatRan(8, records).join('')
  t.equal(ran(), '00000000')
  t.equal(ran('0,8,1,2,6,0,3,4,1'), '11010011', 'an inner range overrides an outer one')
  t.equal(ran('0,8,1,2,6,0', '0,8,1,4,8,0'), '11110011', 'what ran in either process has run')
  t.equal(ran('2,4,0', '0,8,1,1,8,0', '0,8,0,1,6,1'), '11001100', 'a closure that was never called')
})
