// Runs tap test files side by side, each in a plain Node process. tap's own runner puts module
// loaders into every process, which costs each file over a second and which no test here needs.
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { readdirSync, readFileSync, statSync } from 'node:fs'
import { availableParallelism } from 'node:os'
import { join, posix, resolve, sep } from 'node:path'
import { createInterface } from 'node:readline'
import { parseArgs } from 'node:util'
import pLimit from 'p-limit'
import { parse } from 'yaml'
import { reportCoverage, startCoverage } from './coverage.js'
import { ProgramFailed, root } from './setup/project.js'

/** @type {{ exclude: string[], 'test-env': string[], timeout: number }} */
const taprc = parse(readFileSync(join(root, '.taprc'), 'utf8'))

/** These start first, or the run would end with one of them alone on one core. */
const slowFiles = [
  ...['install', 'deploy', 'replicas', 'generation', 'text-models'].map((it) => `interop/${it}`),
  ...['chaos', 'random-restarts', 'deploy-failures', 'in-python', 'endless-run'].map(
    (it) => `long/${it}`,
  ),
].map((name) => `test/${name}.test.js`)

/** Those of tap's flags that a test file reads from its environment, as `TAP_FAIL_SKIP` and so on. */
const fileFlags = /** @type {const} */ ({
  timeout: { type: 'string', default: String(taprc.timeout) },
  grep: { type: 'string' },
  only: { type: 'boolean' },
  bail: { type: 'boolean' },
  'fail-skip': { type: 'boolean' },
  'fail-todo': { type: 'boolean' },
  'fail-only': { type: 'boolean' },
})

/**
 * Runs the files and folders named in `args`, or else those in `folder`. Prints a line for each
 * file and all that a failed one said. With `--reporter=tap`, prints one TAP stream. With
 * `--coverage`, ends with a table of the lines that ran.
 * @param {string} folder
 * @param {string[]} args
 */
export async function runTests(folder, args) {
  const { values, positionals } = parseArgs({
    args,
    allowPositionals: true,
    options: {
      ...fileFlags,
      jobs: { type: 'string' },
      reporter: { type: 'string' },
      coverage: { type: 'boolean' },
    },
  })
  // One more than there are cores, since a test often waits on its server.
  const { jobs = Math.min(8, availableParallelism() + 1), reporter, coverage, ...flags } = values
  if (reporter !== undefined && reporter !== 'tap') throw new Error('The only reporter is "tap".')
  const files = (positionals.length > 0 ? positionals : [folder]).flatMap(testFilesIn)
  if (files.length === 0) throw new Error('There are no test files there.')
  files.sort((a, b) => Number(slowFiles.includes(b)) - Number(slowFiles.includes(a)))

  const env = { ...environmentWith(flags), ...(coverage && startCoverage()) }
  const isStreamed = reporter === 'tap' && Number(jobs) === 1
  const stopping = new AbortController()
  for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => stopping.abort())
  const counts = { files: 0, failed: 0, tests: 0 }
  if (reporter === 'tap') console.log(`TAP version 14\n1..${files.length}`)

  await pLimit(Number(jobs)).map(files, async (file) => {
    if (stopping.signal.aborted) return
    const startedAt = Date.now()
    /** @type {string[]} */
    const lines = []
    const print = isStreamed ? console.log : (/** @type {string} */ line) => lines.push(line)
    print(`# Subtest: ${file}`)
    const { ok, tests } = await runFile(file, env, stopping.signal, print)
    counts.files += 1
    counts.tests += tests
    if (!ok) counts.failed += 1
    if (!ok && flags.bail) stopping.abort()
    const result = `${ok ? 'ok' : 'not ok'} ${counts.files} - ${file} # time=${Date.now() - startedAt}ms`
    console.log([...(ok && reporter !== 'tap' ? [] : lines), result].join('\n'))
  })

  if (coverage) for (const line of reportCoverage()) console.log(`# ${line}`)
  const passed = counts.files - counts.failed
  console.log(`# ${passed} of ${files.length} files passed, with ${counts.tests} tests`)
  if (passed < files.length) throw new ProgramFailed(1)
}

/**
 * A folder's test files, without the suites inside it that `.taprc` excludes.
 * @param {string} path
 */
function testFilesIn(path) {
  if (!statSync(resolve(root, path)).isDirectory()) return [path]
  const folder = posix.join(...path.split(sep), '/')
  const otherSuites = taprc.exclude
    .map((pattern) => pattern.replace('**', ''))
    .filter((suite) => !folder.startsWith(suite))
  return readdirSync(resolve(root, path), { recursive: true, encoding: 'utf8' })
    .map((name) => posix.join(path, ...name.split(sep)))
    .filter((file) => file.endsWith('.test.js') && !otherSuites.some((it) => file.startsWith(it)))
    .sort()
}

/** @param {Record<string, string | boolean | undefined>} flags */
function environmentWith(flags) {
  const fromFlags = Object.entries(flags).map(([name, value]) => [
    `TAP_${name.toUpperCase().replaceAll('-', '_')}`,
    value === true ? '1' : value,
  ])
  const fromTaprc = taprc['test-env'].map((setting) => setting.split('='))
  return { ...process.env, ...Object.fromEntries([...fromTaprc, ...fromFlags]) }
}

/**
 * A file passes if it ends with code 0, which tap gives only when no test failed, and prints a plan.
 * @param {string} file
 * @param {NodeJS.ProcessEnv} env
 * @param {AbortSignal} signal
 * @param {(line: string) => void} print
 */
async function runFile(file, env, signal, print) {
  const child = spawn(process.execPath, [file], {
    cwd: root,
    env,
    stdio: ['ignore', 'pipe', 'inherit'],
    // tap times a file out by itself, unless its event loop is blocked.
    timeout: (Number(env.TAP_TIMEOUT) + 30) * 1000,
    killSignal: 'SIGKILL',
  })
  const stop = () => child.kill('SIGTERM')
  signal.addEventListener('abort', stop)
  let tests = 0
  let hasPlan = false
  createInterface({ input: child.stdout }).on('line', (line) => {
    if (line.startsWith('TAP version')) return
    if (line.startsWith('ok ')) tests += 1
    hasPlan ||= /^1\.\.[1-9]/.test(line)
    print(`    ${line}`)
  })
  const [code, endSignal] = await once(child, 'close')
  signal.removeEventListener('abort', stop)
  if (code !== 0) print(`    # The process ended with ${code ?? endSignal}.`)
  return { ok: code === 0 && hasPlan, tests }
}
